//! Ranks, or threads at a barrier: they take equally long, so their time goes to whoever is last.

use std::collections::BTreeMap;
use std::rc::Rc;

use facts::Meaning;
use model::profile::{StackId, ThreadId};
use rustc_hash::FxHashMap;

use super::bottleneck::Cause;
use super::cast::{Cast, Part, summed};
use super::cost::{Behind, Cost, Item, Lateness, rescale, total};
use super::lateness::Seen;
use super::moments::Moments;
use super::states::State;

const MEETS: f64 = 0.02;
/// Even ranks differ by this much, by caches and by the order in which they are woken.
const LEAST_LEAD: f64 = 0.12;
const LEAST_CHANGING: f64 = 0.15;
/// Of threads that were started for different things and meet at one barrier.
const MOST_KINDS: usize = 64;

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
    let waits = |id: &ThreadId| cast.member(*id).share(State::Barrier) >= MEETS;
    let waiters_beside = |id: ThreadId| cast.threads[cast.family(id)].iter().copied().filter(waits);
    // The last to come never waits, so it is known by running what the others run.
    let is_last = |&id: &ThreadId| cast.is_main(id) && waiters_beside(id).any(|other| cast.runs_entry_of(id, other));
    let Some(first) = group.iter().copied().find(waits).or_else(|| group.iter().copied().find(is_last)) else {
        return Vec::new();
    };
    let mut kinds = vec![first];
    for id in cast.tree(cast.family(first)).into_iter().flat_map(|it| &cast.threads[it]).copied().filter(waits) {
        if kinds.len() < MOST_KINDS && !kinds.iter().any(|&known| cast.are_alike(id, known)) {
            kinds.push(id);
        }
    }
    let is_fellow = |id| kinds.iter().any(|&it| id == it || cast.are_alike(id, it) || cast.runs_entry_of(id, it));
    cast.all().filter(|&id| id == first || (cast.member(id).is_programs() && is_fellow(id))).collect()
}

/// `costs` are the members' own.
pub fn cost(cast: &Cast, moments: &Moments, team: &[ThreadId], costs: &[Rc<Cost>]) -> Cost {
    let members = team.len();
    let share = |cost: &Cost, test: &dyn Fn(State) -> bool| total(cost.iter().filter(|item| test(item.state)));
    let waiting: Vec<f64> = costs.iter().map(|cost| share(cost, &State::is_meeting)).collect();
    let last = (0..members).min_by(|&a, &b| waiting[a].total_cmp(&waiting[b])).unwrap_or(0);
    let others: Cost = mean(costs.iter().enumerate().filter(|(index, _)| *index != last).map(|(_, cost)| cost));
    let lead = share(&others, &State::is_meeting) - waiting[last];
    let is_own = |state: State| !state.is_meeting() && state != State::Queued;
    // On a crowded machine the same work may take any time, so it is the work that has to differ.
    let own = share(&costs[last], &is_own);
    let works_more = own - share(&others, &is_own) >= (LEAST_LEAD * own).max(cast.noise(own.min(0.5)));
    let seen = Seen::of(cast, moments, team);
    let changing = seen.late.iter().map(|part| part.weight).sum::<f64>();

    let mut cost;
    if lead >= LEAST_LEAD && works_more && lead >= 0.6 * changing {
        let cause = Cause::SteadyRank { ranks: members, extra_per_step: None };
        let parts = excess(cast, &costs[last], &others);
        cost = others;
        blame(&mut cost, lead, Lateness { cause, parts });
    } else if changing >= LEAST_CHANGING.max(cast.noise(0.5)) {
        let late = summed(seen.late.iter().map(|part| (part.thread, part.weight)));
        let often = late.iter().take_while(|it| it.1 >= late[0].1 / 4.0);
        let cause =
            Cause::ChangingRank { ranks: members, late: often.filter_map(|it| cast.process(it.0).rank).collect() };
        let (mut meetings, mut own): (Cost, Cost) =
            mean(costs.iter()).into_iter().partition(|it| it.state.is_meeting());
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
    let part = (share / total(cost.iter().filter(|item| item.state.is_meeting())).max(f64::MIN_POSITIVE)).min(1.0);
    for index in 0..cost.len() {
        if cost[index].state.is_meeting() {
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
        let is_in = |stack| member.post == Some(Meaning::Helper) || cast.state(stack).is_meeting();
        let parts = member.parts.iter().filter(|part| is_in(part.stack) && !cast.states.of(part.stack).is_blocked);
        parts.map(|part| part.weight).sum::<f64>()
    };
    let hosts: rustc_hash::FxHashSet<_> = team.iter().map(|&id| &cast.process(id).host).collect();
    let working = threads.map(awake).sum::<f64>() / hosts.len() as f64;
    let open = total(cost.iter().filter(|item| is_open(item)));
    let network = ((together - working) / open.max(f64::MIN_POSITIVE)).clamp(0.0, 1.0);
    for index in 0..cost.len() {
        if is_open(&cost[index]) {
            // A barrier that all are at is short of someone who is not known to be of the team.
            let behind = if cost[index].state == State::Collective { Behind::Communication } else { Behind::Nobody };
            cost.push(Item { behind, ..cost[index].scaled(network) });
            cost[index] = Item::new(cost[index].part, State::Computes).scaled(1.0 - network);
        }
    }
    cost
}

/// The straggler's time, less what the others spend in the same calls.
fn excess(cast: &Cast, straggler: &Cost, others: &Cost) -> Vec<Part> {
    let key = |item: &Item| cast.states.of(item.part.stack).path();
    let by_path = |cost: &Cost| -> FxHashMap<StackId, f64> {
        summed(cost.iter().filter(|item| !item.state.is_meeting()).map(|item| (key(item), item.part.weight)))
            .into_iter()
            .collect()
    };
    let (ours, theirs) = (by_path(straggler), by_path(others));
    let part = |item: &Item| {
        let usual = theirs.get(&key(item)).unwrap_or(&0.0) / ours.get(&key(item))?.max(f64::MIN_POSITIVE);
        (usual < 1.0 && !item.state.is_meeting()).then(|| item.scaled(1.0 - usual).part)
    };
    straggler.iter().filter_map(part).collect()
}
