//! Ranks, or threads at a barrier: they take equally long, so their time goes to whoever is last.

use std::collections::BTreeMap;
use std::rc::Rc;

use facts::Meaning;
use model::profile::{StackId, ThreadId};
use rustc_hash::FxHashMap;

use super::bottleneck::Cause;
use super::cast::{Cast, Part, summed};
use super::cost::{Behind, Cost, Item, Lateness, rescale, total};
use super::moments::Moments;
use super::states::State;

const MEETS: f64 = 0.02;
/// Even ranks differ by this much, by caches and by the order in which they are woken.
const LEAST_LEAD: f64 = 0.12;
const LEAST_CHANGING: f64 = 0.15;
/// Samples are placed to within a period, so a shorter lateness may only be theirs.
const SHORTEST_RUN: usize = 3;
const MOST_LOOKUPS: usize = 4_000_000;

fn is_meeting(state: State) -> bool {
    matches!(state, State::Collective | State::Barrier | State::Device)
}

fn meeting_share(cast: &Cast, id: ThreadId) -> f64 {
    [State::Collective, State::Barrier, State::Device].iter().map(|&state| cast.member(id).share(state)).sum()
}

/// The thread that leads each rank. A process that takes part in collectives is a rank, with or without a number.
pub fn ranks(cast: &Cast) -> Vec<ThreadId> {
    let (mut numbered, mut unnumbered) = (BTreeMap::new(), Vec::new());
    for (family, process) in cast.profile.processes.iter().enumerate() {
        let Some(lead) = cast.lead(family) else { continue };
        let threads = || cast.threads[family].iter().copied();
        let waits = |&id: &ThreadId| cast.member(id).share(State::Collective);
        let callers = threads().filter(|id| cast.member(*id).is_programs() && waits(id) >= MEETS);
        // The first thread may only wait for the one that trains.
        let caller = callers.max_by(|a, b| (*a == lead).cmp(&(*b == lead)).then(waits(a).total_cmp(&waits(b))));
        let takes_part = caller.is_some() || threads().any(|id| cast.member(id).post == Some(Meaning::Helper));
        let id = caller.unwrap_or(lead);
        // Wrappers and workers bear the rank too. A wrapper only waits for its child.
        let is_wrapper = cast.member(lead).share(State::Reap) > 0.9 || !cast.member(lead).is_programs();
        let claim = (takes_part, !is_wrapper, cast.member(lead).post.is_none(), std::cmp::Reverse(id));
        match process.rank {
            Some(rank) => _ = numbered.entry(rank).and_modify(|best| *best = claim.max(*best)).or_insert(claim),
            None => unnumbered.extend(takes_part.then_some(id)),
        }
    }
    numbered.into_values().map(|claim| claim.3.0).chain(unnumbered).collect()
}

pub fn meet(cast: &Cast, ranks: &[ThreadId]) -> bool {
    ranks.iter().any(|&id| meeting_share(cast, id) >= MEETS)
}

/// Those of the group that meet at a barrier, and whom they meet.
pub fn around(cast: &Cast, group: &[ThreadId]) -> Vec<ThreadId> {
    let waits = |id: ThreadId, state| cast.member(id).share(state) >= MEETS;
    let Some(&first) = group.iter().find(|&&id| waits(id, State::Barrier)) else { return Vec::new() };
    let is_fellow = |id: ThreadId| {
        cast.are_alike(id, first) || (cast.family(id) == cast.family(first) && waits(id, State::Barrier))
    };
    cast.all().filter(|&id| id == first || (cast.member(id).is_programs() && is_fellow(id))).collect()
}

/// `costs` are the members' own.
pub fn cost(cast: &Cast, moments: &Moments, team: &[ThreadId], costs: &[Rc<Cost>]) -> Cost {
    let members = team.len();
    let share = |cost: &Cost, test: &dyn Fn(State) -> bool| total(cost.iter().filter(|item| test(item.state)));
    let waiting: Vec<f64> = costs.iter().map(|cost| share(cost, &is_meeting)).collect();
    let last = (0..members).min_by(|&a, &b| waiting[a].total_cmp(&waiting[b])).unwrap_or(0);
    let others: Cost = mean(costs.iter().enumerate().filter(|(index, _)| *index != last).map(|(_, cost)| cost));
    let lead = share(&others, &is_meeting) - waiting[last];
    let is_own = |state| !is_meeting(state) && state != State::Queued;
    let extra = share(&costs[last], &is_own) - share(&others, &is_own);
    let seen = Seen::of(cast, moments, team);
    let changing = seen.late.iter().map(|part| part.weight).sum::<f64>() - seen.queued;

    let mut cost;
    if lead >= LEAST_LEAD && extra >= (lead / 4.0).max(cast.noise(0.5)) && lead >= 0.6 * changing {
        let cause = Cause::SteadyRank { ranks: members, extra_per_step: None };
        let parts = excess(cast, &costs[last], &others);
        cost = others;
        blame(&mut cost, lead, Lateness { cause, parts });
    } else if changing >= LEAST_CHANGING.max(cast.noise(0.5)) {
        let late = summed(seen.late.iter().map(|part| (part.thread, part.weight)));
        let often = late.iter().take_while(|it| it.1 >= late[0].1 / 4.0);
        let cause =
            Cause::ChangingRank { ranks: members, late: often.filter_map(|it| cast.process(it.0).rank).collect() };
        let (mut meetings, mut own): (Cost, Cost) = mean(costs.iter()).into_iter().partition(|it| is_meeting(it.state));
        let together = seen.together.min(1.0 - changing);
        rescale(&mut meetings, changing + together);
        rescale(&mut own, 1.0 - changing - together);
        cost = [meetings, own].concat();
        blame(&mut cost, changing, Lateness { cause, parts: seen.late });
    } else {
        // One that is last only for want of a processor shows that in its own time.
        cost = if lead >= LEAST_LEAD { Cost::clone(&costs[last]) } else { mean(costs.iter()) };
    }
    settle(cast, team, cost, seen.together)
}

fn mean<'a>(costs: impl Iterator<Item = &'a Rc<Cost>>) -> Cost {
    let mut all: Cost = costs.flat_map(|cost| cost.iter().cloned()).collect();
    rescale(&mut all, 1.0);
    all
}

/// Puts this much of the meetings down to the latecomers.
fn blame(cost: &mut Cost, share: f64, lateness: Lateness) {
    let behind = Behind::Latecomers(Rc::new(lateness));
    let part = (share / total(cost.iter().filter(|item| is_meeting(item.state))).max(f64::MIN_POSITIVE)).min(1.0);
    for index in 0..cost.len() {
        if is_meeting(cost[index].state) {
            cost.push(Item { behind: behind.clone(), ..cost[index].scaled(part) });
            cost[index].part.weight *= 1.0 - part;
        }
    }
}

/// The rest of the meetings is communication: the network's time while nobody works on it, and otherwise computing.
fn settle(cast: &Cast, team: &[ThreadId], mut cost: Cost, together: f64) -> Cost {
    let is_open =
        |item: &Item| matches!((item.state, &item.behind), (State::Collective | State::Barrier, Behind::Nobody));
    let threads = team.iter().flat_map(|&id| &cast.threads[cast.family(id)]).map(|&id| cast.member(id));
    let awake = |member: &super::cast::Member| {
        let is_in = |stack| member.post == Some(Meaning::Helper) || is_meeting(cast.state(stack));
        let parts = member.parts.iter().filter(|part| is_in(part.stack) && !cast.states.of(part.stack).is_blocked);
        parts.map(|part| part.weight).sum::<f64>()
    };
    let hosts: rustc_hash::FxHashSet<_> = team.iter().map(|&id| &cast.process(id).host).collect();
    let working = threads.map(awake).sum::<f64>() / hosts.len() as f64;
    let open = total(cost.iter().filter(|item| is_open(item)));
    let network = ((together - working) / open.max(f64::MIN_POSITIVE)).clamp(0.0, 1.0);
    for index in 0..cost.len() {
        if is_open(&cost[index]) {
            let network = if cost[index].state == State::Collective { network } else { 0.0 };
            cost.push(Item { behind: Behind::Communication, ..cost[index].scaled(network) });
            cost[index] = Item::new(cost[index].part, State::Computes).scaled(1.0 - network);
        }
    }
    cost
}

/// The straggler's time, less what the others spend in the same calls.
fn excess(cast: &Cast, straggler: &Cost, others: &Cost) -> Vec<Part> {
    let key = |item: &Item| cast.states.of(item.part.stack).path();
    let by_path = |cost: &Cost| -> FxHashMap<StackId, f64> {
        summed(cost.iter().filter(|item| !is_meeting(item.state)).map(|item| (key(item), item.part.weight)))
            .into_iter()
            .collect()
    };
    let (ours, theirs) = (by_path(straggler), by_path(others));
    let part = |item: &Item| {
        let usual = theirs.get(&key(item)).unwrap_or(&0.0) / ours.get(&key(item))?.max(f64::MIN_POSITIVE);
        (usual < 1.0 && !is_meeting(item.state)).then(|| item.scaled(1.0 - usual).part)
    };
    straggler.iter().filter_map(part).collect()
}

/// What shows when the members are compared moment by moment. The weights are shares of the time.
#[derive(Default)]
struct Seen {
    /// What members did while others waited for them.
    late: Vec<Part>,
    /// As much lateness as comes of queueing for a processor before anyone waits.
    queued: f64,
    /// All were in the meeting.
    together: f64,
}

impl Seen {
    fn of(cast: &Cast, moments: &Moments, team: &[ThreadId]) -> Self {
        let mut seen = Self::default();
        let lives = || team.iter().map(|&id| moments.of(id)).map(|spans| Some(spans.first()?.start..spans.last()?.end));
        let Some(lives) = lives().collect::<Option<Vec<_>>>() else { return seen };
        let start = lives.iter().map(|life| life.start).fold(f64::MIN, f64::max);
        let end = lives.iter().map(|life| life.end).fold(f64::MAX, f64::min);
        let ticks = (((end - start) / cast.period) as usize).min(MOST_LOOKUPS / team.len());
        let (members, tick) = (team.len() as f64, 1.0 / ticks.max(1) as f64);
        let (mut runs, mut all_in) = (vec![Vec::<Part>::new(); team.len()], 0);
        // One step past the end closes the runs.
        for index in 0..=ticks {
            let time = start + (index as f64 + 0.5) * cast.period;
            let stacks: Vec<_> = team.iter().map(|&id| moments.at(id, time).filter(|_| index < ticks)).collect();
            let count = |test: &dyn Fn(State) -> bool| {
                stacks.iter().flatten().filter(|&&it| test(cast.state(it))).count() as f64
            };
            let waiting = count(&is_meeting);
            if waiting == 0.0 {
                seen.queued += tick * count(&|state| state == State::Queued) * (members - 1.0) / members;
            }
            if waiting == members {
                all_in += 1;
            } else if let ticks @ SHORTEST_RUN.. = std::mem::take(&mut all_in) {
                seen.together += tick * ticks as f64;
            }
            for ((&thread, stack), run) in team.iter().zip(stacks.iter().copied()).zip(&mut runs) {
                match stack.filter(|&stack| waiting > 0.0 && !is_meeting(cast.state(stack))) {
                    Some(stack) => {
                        run.push(Part { thread, stack, weight: tick * waiting / (members - 1.0) / (members - waiting) })
                    }
                    None if run.len() >= SHORTEST_RUN => seen.late.append(run),
                    None => run.clear(),
                }
            }
        }
        // A latecomer that mostly queues is no straggler.
        let queueing: f64 =
            seen.late.iter().filter(|it| cast.state(it.stack) == State::Queued).map(|it| it.weight).sum();
        if queueing > 0.75 * seen.late.iter().map(|part| part.weight).sum::<f64>() {
            seen.late.clear();
        }
        seen
    }
}
