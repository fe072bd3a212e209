//! From each waiting rank to the member that is most worth following.
//!
//! An operation needs all its members, so any absent one holds it up. The search starts from those that wait for no
//! rank, and works back to everyone whom they hold up. Whoever is left waits in a cycle, or for one.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::LazyLock;

use facts::{Actor, Id, Kind, Members, Nature, Operation, Shape};
use model::{Name, Thread};
use rustc_hash::{FxHashMap, FxHashSet};

use super::jobs::{Job, Rank};
use super::positions::{lasting, timing};
use super::roll::{Caller, Roll};
use crate::motion::{Activity, Advance};
use crate::why::graph::{Graph, Need, Node};
use crate::why::meeting::{Absence, Meeting, Standing};

/// Of the members of one operation that were not read, this many get a node.
const MOST_MISSING: usize = 16;
/// Members over all operations. A real job has a few for each rank, and a made-up one could have a million.
const MOST_CALLED: usize = 30_000_000;
/// A rank in a longer sleep is at fault, even if another is absent too, and busy.
const LONG_SLEEP_MS: u64 = 50_000;

static NO_THREAD: LazyLock<Thread> = LazyLock::new(Thread::default);

/// What makes two ranks' operations the same one.
type Key = (Option<(Name, Option<Members>)>, Option<Name>, Option<u64>, Option<u32>, bool);

struct Entry {
    meeting: Rc<Meeting>,
    targets: Rc<[Id]>,
    is_outdated: bool,
    waiters: Vec<Id>,
    next: Option<Id>,
}

struct Web<'j> {
    job: &'j Job,
    entries: Vec<Entry>,
    known: FxHashMap<Key, usize>,
    missing: FxHashMap<u32, Id>,
    /// For each node, the operations from which it is absent.
    holds_up: FxHashMap<Id, Vec<usize>>,
    /// The operation that each node waits in.
    waits_in: FxHashMap<Id, usize>,
    reached: FxHashSet<Id>,
    called: usize,
}

pub fn connect(graph: &mut Graph, job: &Job) {
    let (entries, known, missing, holds_up, waits_in, reached, called) = Default::default();
    let mut web = Web { job, entries, known, missing, holds_up, waits_in, reached, called };
    for (rank, waiter) in job.ranks.values().filter_map(|rank| Some((rank, rank.waiter?))) {
        let operation = graph.nodes[waiter].part.as_ref().map(|part| part.operation.clone());
        if let Some(at) = operation.and_then(|operation| web.entry(graph, rank, &operation)) {
            web.join(waiter, at);
        }
    }
    let waits = |web: &Web, id: Id| web.waits_in.get(&id).is_some_and(|&at| !web.entries[at].targets.is_empty());
    let mut roots: Vec<_> =
        web.holds_up.keys().copied().filter(|&id| graph.nodes[id].fault.is_some() || !waits(&web, id)).collect();
    roots.sort_by_key(|&id| (Reverse(precedence(graph, id)), id));
    let (unread, read): (Vec<_>, Vec<_>) =
        roots.into_iter().partition(|&id| graph.nodes[id].fault == Some(Standing::NotRead));
    web.reached.extend(read.iter().chain(&unread));
    read.chunk_by(|&a, &b| precedence(graph, a) == precedence(graph, b)).for_each(|roots| web.spread(roots));
    web.try_later_operations(graph);
    web.spread(&unread);
    web.enter_cycles(graph);
    web.write(graph);
}

/// Among several absent members, one that cannot come is followed first. Next is one that works, since the others may
/// wait for it in some way that we do not see.
fn precedence(graph: &Graph, id: Id) -> (bool, bool, (bool, bool, Option<facts::Urgency>)) {
    let node = &graph.nodes[id];
    let sleeps_long = node.activity == Activity::Still && node.actor.sleep_ms() >= Some(LONG_SLEEP_MS);
    (
        node.fault.is_some() || node.actor.is_stopped() || sleeps_long,
        node.advance() == Advance::Clear,
        graph.suspicion(id),
    )
}

impl Web<'_> {
    fn entry(&mut self, graph: &mut Graph, rank: &Rank, operation: &Rc<Operation>) -> Option<usize> {
        let is_transfer = !operation.legs().is_empty();
        let number = operation.sequence.filter(|_| operation.is_collective());
        let key = (
            operation.group.as_ref().map(|group| (group.name.clone(), group.members.clone())),
            operation.backend.clone().filter(|_| number.is_some()),
            number,
            is_transfer.then_some(rank.number),
            operation.shape == Shape::Device,
        );
        if let Some(&at) = self.known.get(&key) {
            return Some(at);
        }
        let members = operation.group.as_ref().and_then(|group| group.members.as_ref());
        self.called += if is_transfer { 1 } else { members.map_or(self.job.size as usize, Members::len) };
        (self.called <= MOST_CALLED).then_some(())?;

        let caller = Caller { graph, job: self.job };
        let roll = match caller.log(rank) {
            _ if is_transfer => caller.call_transfer(rank, operation),
            Some(log) if number.is_some() => caller.call_collective(operation, log),
            _ => caller.call_by_stacks(operation),
        };
        let entry = self.enter(graph, rank, roll);
        self.entries.push(entry);
        Some(*self.known.entry(key).or_insert(self.entries.len() - 1))
    }

    fn enter(&mut self, graph: &mut Graph, rank: &Rank, roll: Roll) -> Entry {
        let Roll { operation, entered, mut absences, mut missing, is_tie, mut is_inferred, is_outdated, .. } = roll;
        if is_outdated {
            absences.clear();
        } else if roll.are_at_fault {
            absences.iter().for_each(|absence| graph.nodes[absence.node].fault = Some(absence.standing));
        }
        // A rank that may be on another host is suspected only if nobody else is.
        if is_outdated || !(self.job.is_whole || absences.is_empty()) {
            missing.clear();
        }
        let standing = match operation.shape {
            _ if !self.job.is_whole => Standing::NotRead,
            Shape::Setup { is_first: true } if !self.job.has_lost_child => Standing::NeverStarted,
            _ => Standing::Exited,
        };
        for &number in missing.iter().take(MOST_MISSING) {
            let node = *self.missing.entry(number).or_insert_with(|| {
                let near = &graph.nodes[rank.principal].actor;
                let actor =
                    Actor { kind: Kind::Missing(number), ..Actor::thread(near.process, near.family, &NO_THREAD) };
                graph.nodes.push(Node { fault: Some(standing), is_rank: true, ..Node::new(actor, None) });
                graph.nodes.len() - 1
            });
            absences.push(Absence { rank: number, node, standing });
            is_inferred = true;
        }
        let targets = absences.iter().map(|absence| absence.node).collect();
        let meeting = Rc::new(Meeting { operation, entered, absences, missing, is_tie, is_inferred });
        Entry { meeting, targets, is_outdated, waiters: Vec::new(), next: None }
    }

    fn join(&mut self, waiter: Id, at: usize) {
        let entry = &mut self.entries[at];
        if entry.waiters.is_empty() {
            entry.targets.iter().for_each(|&target| self.holds_up.entry(target).or_default().push(at));
        }
        entry.waiters.push(waiter);
        self.waits_in.insert(waiter, at);
    }

    /// Breadth first, so that each waiter takes its shortest way to one of these.
    fn spread(&mut self, starts: &[Id]) {
        let mut pending: VecDeque<_> = starts.iter().copied().collect();
        while let Some(id) = pending.pop_front() {
            for &at in self.holds_up.get(&id).into_iter().flatten() {
                let entry = &mut self.entries[at];
                if entry.next.is_none() {
                    entry.next = Some(id);
                    pending.extend(
                        entry
                            .waiters
                            .iter()
                            .filter(|&&waiter| self.waits_in[&waiter] == at && self.reached.insert(waiter)),
                    );
                }
            }
        }
    }

    /// A rank's oldest operation may be a receive that was posted early, or lead only to a rank that was not read.
    /// If a later one lacks a rank that waits for nobody, that is the better explanation.
    fn try_later_operations(&mut self, graph: &mut Graph) {
        let mut lacks = FxHashMap::default();
        for (rank, waiter) in self.job.ranks.values().filter_map(|rank| Some((rank, rank.waiter?))) {
            if self.reached.contains(&waiter)
                || self.waits_in.get(&waiter).is_none_or(|&at| self.entries[at].targets.is_empty())
            {
                continue;
            }
            let log = graph.families[rank.home].log.as_deref();
            let later: Vec<_> = log.into_iter().flat_map(lasting).filter(|it| it.is_collective()).cloned().collect();
            for operation in later {
                let Some(at) = self.entry(graph, rank, &operation) else { break };
                let is_root = |id: &Id| match graph.nodes[*id].fault {
                    Some(fault) => fault != Standing::NotRead,
                    None => !self.waits_in.contains_key(id),
                };
                let lacking = lacks.entry(at).or_insert_with(|| self.entries[at].targets.iter().copied().find(is_root));
                let Some(root) = *lacking else { continue };
                self.join(waiter, at);
                self.entries[at].next.get_or_insert(root);
                self.reached.insert(waiter);
                let timing = timing(&operation, graph.families[rank.home].log.as_deref(), &graph.nodes[rank.principal]);
                graph.nodes[waiter]
                    .part
                    .iter_mut()
                    .for_each(|part| (part.operation, part.timing) = (operation.clone(), timing));
                self.spread(&[waiter]);
                break;
            }
        }
    }

    /// Makes each cycle go through the rank that is most likely to have caused it: one that is absent from what most
    /// members called, or that called what most did not.
    fn enter_cycles(&mut self, graph: &mut Graph) {
        let mut blame = FxHashMap::<Id, (i64, usize)>::default();
        for entry in self.entries.iter().filter(|entry| entry.next.is_none() && !entry.waiters.is_empty()) {
            let Meeting { entered, absences, .. } = &*entry.meeting;
            let majority = (1000 * entered / (entered + absences.len()).max(1)) as i64 - 500;
            let mut raise = |id, score: i64| {
                let known = blame.entry(id).or_insert((score, 0));
                *known = (score.max(known.0), known.1 + entry.waiters.len());
            };
            for &Absence { node, standing, .. } in absences {
                // It is no fault to stand behind one's own earlier call, so that only settles a tie.
                raise(node, if standing == Standing::Queued { (majority - 500) / 100 } else { 20 + majority });
            }
            if majority < 0 && absences.iter().any(|absence| absence.standing != Standing::Queued) {
                entry.waiters.iter().for_each(|&waiter| raise(waiter, -majority));
            }
        }
        let mut suspects: Vec<_> = blame.into_iter().collect();
        suspects.sort_by_key(|&(id, blame)| (Reverse(blame), id));
        for (id, _) in suspects {
            if self.reached.insert(id) {
                self.spread(&[id]);
                graph.nodes[id].is_prime_suspect = true;
            }
        }
    }

    fn write(self, graph: &mut Graph) {
        for (&id, &at) in &self.waits_in {
            let (entry, node) = (&self.entries[at], &mut graph.nodes[id]);
            let Some(part) = node.part.as_mut().filter(|_| !entry.is_outdated) else { continue };
            part.meeting = Some(entry.meeting.clone());
            let Some(next) = entry.next.filter(|_| node.fault.is_none()) else { continue };
            let nature = match node.actor.kind {
                Kind::Queue if !part.operation.is_collective() => Nature::Completion,
                // A thread that is set aside to take messages waits for work.
                Kind::Thread
                    if part.operation.is_receive() && !part.operation.is_collective() && !node.actor.is_main() =>
                {
                    Nature::Input
                }
                _ => Nature::Delivery,
            };
            node.next = Some(next);
            node.need = Some(Need {
                via: "collective",
                targets: entry.targets.clone(),
                needs_all: true,
                is_inferred: entry.meeting.is_inferred,
                is_by_process: false,
                is_open: false,
                nature,
            });
        }
    }
}
