//! Follows the job's time from its leading threads to those that they wait for.

use std::rc::Rc;

use facts::Meaning;
use model::profile::{StackId, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cast::{Cast, ENGAGED, Part, summed};
use super::cost::{Behind, Cost, Item, rescale};
use super::moments::Moments;
use super::states::State;
use super::suppliers::Finder;
use super::team;

const DEEPEST: usize = 24;
/// A thread that does less than this between its waits only coordinates the others.
const COORDINATES: f64 = 0.02;
/// One that waits longer for the GIL would do more if it could. A loop that sleeps for 10 ms waits a third of its time.
const KEPT_FROM_GIL: f64 = 0.4;
/// The others must do this much for a first thread that sleeps or listens to count as standing by.
const CARRIES_JOB: f64 = 0.05;
/// A thread that waits this much for another is the one by whose pace the two go.
const STARVED: f64 = 0.2;
/// A thread that lived for less of the time was started for a piece of work.
const SHORT_LIFE: f64 = 0.8;

pub struct Flow<'a> {
    cast: &'a Cast<'a>,
    moments: &'a Moments,
    finder: Finder<'a>,
    known: FxHashMap<ThreadId, Rc<Cost>>,
    /// The threads whose time is being followed.
    path: Vec<ThreadId>,
}

impl<'a> Flow<'a> {
    pub fn of_job(cast: &'a Cast<'a>, moments: &'a Moments) -> Cost {
        let mut flow = Self { cast, moments, finder: Finder::new(cast), known: FxHashMap::default(), path: Vec::new() };
        match team::ranks(cast) {
            ranks if ranks.len() > 1 && team::meet(cast, &ranks) => flow.of_team(&ranks),
            ranks if ranks.len() > 1 => flow.of_group(ranks),
            _ => flow.of_group(flow.leads(&cast.roots)),
        }
    }

    /// How much a thread counts among several that are waited for together.
    fn heft(&self, id: ThreadId) -> f64 {
        let (cast, member) = (self.cast, self.cast.member(id));
        let work = |id| if cast.member(id).is_engaged() { cast.member(id).work() } else { 0.0 };
        match () {
            _ if member.seconds < SHORT_LIFE * cast.span && member.is_programs() => 1.0,
            _ if !cast.is_main(id) => work(id),
            _ => cast
                .tree(cast.family(id))
                .iter()
                .flat_map(|&it| &cast.threads[it])
                .map(|&it| work(it))
                .fold(0.0, f64::max),
        }
    }

    /// Those that do something, or else all of them.
    fn likeliest(&self, mut group: Vec<ThreadId>) -> Vec<ThreadId> {
        group.retain(|id| !self.path.contains(id));
        let engaged: Vec<_> = group.iter().copied().filter(|&id| self.heft(id) >= ENGAGED).collect();
        group.retain(|&id| self.cast.member(id).is_programs());
        if engaged.is_empty() { group } else { engaged }
    }

    fn leads(&self, families: &[usize]) -> Vec<ThreadId> {
        self.likeliest(families.iter().filter_map(|&family| self.cast.lead(family)).collect())
    }

    /// The other threads of the process, and the leads of its children.
    fn dependants(&self, id: ThreadId) -> Vec<ThreadId> {
        let (cast, family) = (self.cast, self.cast.family(id));
        let leads = cast.children[family].iter().filter_map(|&child| cast.lead(child));
        self.likeliest(cast.threads[family].iter().copied().chain(leads).collect())
    }

    /// Whose finishing the thread waits for.
    fn awaited(&self, id: ThreadId, stack: StackId) -> Vec<ThreadId> {
        let (cast, family) = (self.cast, self.cast.family(id));
        let named = cast.awaiting(stack).and_then(|awaiting| cast.thread_beside(id, awaiting.thread?));
        let group = match (cast.state(stack), named) {
            (State::Reap, _) => return self.leads(&cast.children[family]),
            (State::Results, _) => {
                let all = cast.tree(family).into_iter().flat_map(|it| &cast.threads[it]).copied();
                let has_task = |&it: &ThreadId| cast.member(it).share(State::Idle) < 1.0 - ENGAGED;
                let workers = all.filter(|&it| cast.member(it).post == Some(Meaning::Worker)).filter(has_task);
                self.likeliest(workers.collect())
            }
            // Threads that were started together are joined one after another.
            (_, Some(named)) => {
                let alike = cast.threads[family].iter().copied().filter(|&it| it == named || cast.are_alike(it, named));
                let (alike, others) = (self.likeliest(alike.collect()), self.dependants(id));
                let most = |group: &[ThreadId]| group.iter().map(|&it| self.heft(it)).fold(0.0, f64::max);
                if most(&alike) < ENGAGED && most(&others) >= CARRIES_JOB { others } else { alike }
            }
            _ => Vec::new(),
        };
        if group.is_empty() { self.dependants(id) } else { group }
    }

    fn of_thread(&mut self, id: ThreadId) -> Rc<Cost> {
        if let Some(known) = self.known.get(&id) {
            return known.clone();
        }
        self.path.push(id);
        let (cast, member) = (self.cast, self.cast.member(id));
        // Any thread queues for a processor and for the GIL when it wakes.
        let own_work = member.work() - member.share(State::Queued) - member.share(State::Gil);
        let coordinates = !member.is_lively || (own_work < COORDINATES && member.share(State::Gil) < KEPT_FROM_GIL);
        let mut carriers = if coordinates && cast.is_main(id) { self.dependants(id) } else { Vec::new() };
        if carriers.iter().all(|&it| self.heft(it) < CARRIES_JOB) {
            carriers.clear();
        }

        let (mut cost, mut passed) = (Cost::new(), Vec::new());
        for &part in &member.parts {
            let digest = cast.states.of(part.stack);
            let group = match digest.state {
                State::Join | State::Reap | State::Results => Some(self.awaited(id, part.stack)),
                State::Signal | State::Sleeps | State::Idle | State::Unknown | State::Gil if !carriers.is_empty() => {
                    Some(carriers.clone())
                }
                State::Server | State::Lock if !member.is_lively && !carriers.is_empty() => Some(carriers.clone()),
                State::Signal if coordinates => {
                    let wakers = self.finder.of(id, part.stack).threads.clone();
                    Some(self.likeliest(wakers)).filter(|group| !group.is_empty())
                }
                _ => None,
            };
            match group {
                Some(group) if group.is_empty() || self.path.len() > DEEPEST => {
                    cost.push(Item::new(part, State::Unknown))
                }
                Some(group) => passed.push(((group, digest.state == State::Results), part.weight)),
                None => self.add_own(&mut cost, part),
            }
        }
        for ((group, are_workers), share) in summed(passed) {
            let mut theirs = self.of_group(group);
            // A result is never late because of a worker that has no task.
            if are_workers && theirs.iter().any(|item| item.state != State::Idle) {
                theirs.retain(|item| item.state != State::Idle);
            }
            rescale(&mut theirs, share);
            cost.append(&mut theirs);
        }
        self.path.pop();
        self.known.entry(id).or_insert(Rc::new(cost)).clone()
    }

    fn add_own(&mut self, cost: &mut Cost, part: Part) {
        let (cast, digest) = (self.cast, self.cast.states.of(part.stack));
        let state = digest.state;
        if digest.is_loading && digest.post.is_none() && !matches!(state, State::Queued | State::Gil | State::Collects)
        {
            return cost.push(Item { behind: Behind::OwnLoading, ..Item::new(part, State::Batch) });
        } else if !state.depends() && state != State::Server {
            return cost.push(Item::new(part, state));
        }
        let suppliers = self.finder.of(part.thread, part.stack);
        // It is starved for as long as its suppliers are busy. For the rest of the time there is nothing to supply.
        let waiting = cast.member(part.thread).share(state);
        let is_certain = suppliers.is_outside || matches!(state, State::Batch | State::Room | State::Server);
        let starved = if is_certain { 1.0 } else { (suppliers.busy / waiting).min(1.0) };
        let is_timed = cast.awaiting(part.stack).is_some_and(|awaiting| awaiting.is_timed);
        let otherwise = match state {
            State::Signal if suppliers.threads.is_empty() && is_timed => State::Sleeps,
            State::Signal if suppliers.threads.is_empty() => State::Unknown,
            _ => State::Idle,
        };
        cost.push(Item { behind: Behind::Suppliers(suppliers), ..Item::new(part, state) }.scaled(starved));
        cost.push(Item::new(part, otherwise).scaled(1.0 - starved));
    }

    fn of_team(&mut self, team: &[ThreadId]) -> Cost {
        let costs: Vec<_> = team.iter().map(|&id| self.of_thread(id)).collect();
        team::cost(self.cast, self.moments, team, &costs)
    }

    /// The time of threads that go on side by side.
    fn of_group(&mut self, group: Vec<ThreadId>) -> Cost {
        let (cast, mut cost) = (self.cast, Cost::new());
        let mut team = team::around(cast, &group);
        team.retain(|id| !self.path.contains(id));
        let alone = match team.len() {
            0 | 1 => group,
            members => {
                cost = self.of_team(&team);
                rescale(&mut cost, members as f64 * cast.span);
                let team = FxHashSet::from_iter(team);
                group.into_iter().filter(|id| !team.contains(id)).collect()
            }
        };
        let costs: Vec<_> = alone.iter().map(|&id| self.of_thread(id)).collect();
        let upstream = self.upstream(&alone, &costs);
        for (&id, theirs) in alone.iter().zip(&costs).filter(|(id, _)| !upstream.contains(id)) {
            let weight = cast.member(id).seconds * self.heft(id).max(ENGAGED);
            cost.extend(theirs.iter().map(|item| item.scaled(weight)));
        }
        rescale(&mut cost, 1.0);
        cost
    }

    /// The members that others of the group are starved by. Their time is already counted in those waits.
    fn upstream(&self, group: &[ThreadId], costs: &[Rc<Cost>]) -> FxHashSet<ThreadId> {
        let starvation = |cost: &Cost| {
            let waits =
                cost.iter().filter(|item| matches!(&item.behind, Behind::Suppliers(it) if !it.threads.is_empty()));
            waits.map(|item| item.part.weight).sum::<f64>()
        };
        let mut suppliers = FxHashSet::default();
        for item in costs.iter().filter(|cost| starvation(cost) >= STARVED).flat_map(|cost| cost.iter()) {
            if let Behind::Suppliers(behind) = &item.behind {
                suppliers.extend(
                    behind.threads.iter().flat_map(|&id| [Some(id), self.cast.lead(self.cast.family(id))]).flatten(),
                );
            }
        }
        let is_upstream = |(id, cost): &(&ThreadId, &Rc<Cost>)| suppliers.contains(*id) && starvation(cost) < STARVED;
        group.iter().zip(costs).filter(is_upstream).map(|(id, _)| *id).collect()
    }
}
