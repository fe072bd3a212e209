//! Who is behind a wait for data, for room or for a signal.

use std::rc::Rc;

use facts::Meaning;
use model::profile::{On, StackId, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cast::{Cast, Part, summed};
use super::states::State;

/// A thread that waits for others for this much of its time only passes their work on.
const RELAY: f64 = 0.6;
const LONGEST_CHAIN: usize = 6;
/// Of a thread's wakes, the part that others must have run just before for them to count as its wakers.
const WOKEN: f64 = 0.3;

#[derive(Default)]
pub struct Suppliers {
    pub threads: Vec<ThreadId>,
    /// Their time with something in hand, in threads.
    pub busy: f64,
    pub is_inferred: bool,
    /// The other end is in no sampled process.
    pub is_outside: bool,
}

/// A supplier that sleeps is as slow as one that works.
fn is_supplying(state: State) -> bool {
    !state.depends() && !matches!(state, State::Idle | State::Unknown)
}

pub fn busy_parts<'a>(cast: &'a Cast, id: ThreadId) -> impl Iterator<Item = Part> + 'a {
    let member = cast.member(id);
    let parts = member.parts.iter().filter(|part| is_supplying(cast.state(part.stack)));
    parts.map(|part| Part { weight: part.weight * member.seconds / cast.span, ..*part })
}

/// The threads that ran just before this one woke.
pub fn wakers(cast: &Cast, id: ThreadId) -> Vec<ThreadId> {
    let member = cast.member(id);
    let mut votes: Vec<_> = member.wakers.iter().filter(|(waker, _)| cast.member(**waker).is_programs()).collect();
    votes.sort_by_key(|vote| *vote.0);
    let chosen = |least: f64, chance: &dyn Fn(ThreadId) -> f64| {
        let lift =
            |&(&waker, count): &(&ThreadId, &f64)| (waker, count / member.anonymous_wakes.max(1.0) - chance(waker));
        let lifts = summed(votes.iter().map(lift).filter(|lift| lift.1 > 0.0));
        let best = lifts.first().filter(|_| lifts.iter().map(|lift| lift.1).sum::<f64>() >= least)?.1;
        Some(lifts.into_iter().filter(|lift| lift.1 >= best / 4.0).map(|lift| lift.0).collect())
    };
    // A thread that is always busy runs before every wake, so one that runs just then is the likelier.
    let busy = |waker| cast.member(waker).awake;
    chosen(0.5, &busy).or_else(|| chosen(WOKEN, &|_| 0.0)).unwrap_or_default()
}

pub struct Finder<'a> {
    cast: &'a Cast<'a>,
    engaged: Vec<ThreadId>,
    known: FxHashMap<(ThreadId, StackId), Rc<Suppliers>>,
}

impl<'a> Finder<'a> {
    pub fn new(cast: &'a Cast<'a>) -> Self {
        let engaged = cast.all().filter(|&id| cast.member(id).is_engaged()).collect();
        Self { cast, engaged, known: FxHashMap::default() }
    }

    /// Follows the wait, through the threads that only pass work on, to those that do it.
    pub fn of(&mut self, id: ThreadId, stack: StackId) -> Rc<Suppliers> {
        if let Some(known) = self.known.get(&(id, stack)) {
            return known.clone();
        }
        let cast = self.cast;
        let mut found = self.nearest(id, stack);
        let (mut level, mut seen) = (std::mem::take(&mut found.threads), FxHashSet::from_iter([id]));
        for _ in 0..LONGEST_CHAIN {
            let mut next = Vec::new();
            for supplier in level.into_iter().filter(|&supplier| seen.insert(supplier)) {
                let waits = || cast.member(supplier).parts.iter().filter(|part| cast.state(part.stack).depends());
                let is_relay = waits().map(|part| part.weight).sum::<f64>() >= RELAY;
                if let Some(further) = waits().next().filter(|_| is_relay).map(|it| self.nearest(supplier, it.stack)) {
                    found.is_inferred |= further.is_inferred && !further.threads.is_empty();
                    next.extend(further.threads);
                }
                let busy: f64 = busy_parts(cast, supplier).map(|part| part.weight).sum();
                found.threads.extend((busy > 0.0).then_some(supplier));
                found.busy += busy;
            }
            level = next;
        }
        self.known.entry((id, stack)).or_insert(Rc::new(found)).clone()
    }

    fn nearest(&self, id: ThreadId, stack: StackId) -> Suppliers {
        let (cast, state) = (self.cast, self.cast.state(stack));
        let (family, awaiting) = (cast.family(id), cast.awaiting(stack));
        let read = |threads| Suppliers { threads, ..Suppliers::default() };
        let inferred = |threads| Suppliers { is_inferred: true, ..read(threads) };
        let in_children = || cast.children[family].iter().flat_map(|&child| &cast.threads[child]).copied();
        // Those that wait in the same place are the thread's fellows, and supply it with nothing.
        let path = cast.states.of(stack).path();
        let is_fellow = |other: ThreadId| {
            let is_there = |part: &Part| cast.state(part.stack) == state && cast.states.of(part.stack).path() == path;
            other == id || (path != StackId::EMPTY && cast.member(other).parts.iter().take(8).any(is_there))
        };
        match (state, awaiting) {
            (State::Batch, _) => {
                read(in_children().filter(|&it| cast.member(it).post == Some(Meaning::LoaderWorker)).collect())
            }
            (State::Reap, _) => read(cast.children[family].iter().flat_map(|&child| self.workers_of(child)).collect()),
            (_, Some(awaiting)) if matches!(awaiting.on, On::Data | On::Room | On::Server) => {
                let families = awaiting.processes.iter().filter_map(|&pid| cast.process_beside(id, pid));
                let threads = families.flat_map(|other| self.workers_of(other)).filter(|&it| !is_fellow(it));
                let is_outside = awaiting.processes.is_empty();
                Suppliers { is_outside, is_inferred: awaiting.is_inferred, ..read(threads.collect()) }
            }
            _ if !cast.member(id).is_lively && matches!(state, State::Data | State::Signal) => Suppliers::default(),
            _ => {
                let mut wakers = wakers(cast, id);
                wakers.retain(|&waker| !is_fellow(waker));
                // Its process's threads were seen not to end its waits.
                let is_alone = cast.member(id).anonymous_wakes > 0.0 && state == State::Signal;
                if !wakers.is_empty() || is_alone {
                    return inferred(wakers);
                }
                let is_near = |it: &ThreadId| cast.process(*it).host == cast.process(id).host && !is_fellow(*it);
                let (own, others): (Vec<_>, _) =
                    self.engaged.iter().copied().filter(is_near).partition(|&it| cast.family(it) == family);
                inferred(if own.is_empty() && state != State::Signal { others } else { own })
            }
        }
    }

    fn workers_of(&self, family: usize) -> Vec<ThreadId> {
        let cast = self.cast;
        let engaged: Vec<_> = cast.threads[family].iter().copied().filter(|&id| cast.member(id).is_engaged()).collect();
        let lead = cast.lead(family).filter(|&id| engaged.is_empty() && cast.member(id).is_programs());
        engaged.into_iter().chain(lead).collect()
    }
}
