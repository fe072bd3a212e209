//! The actors with their needs: who can never move, and whom to follow from each.

use std::ops::Range;
use std::rc::Rc;

use facts::{Actor, Facts, Family, Id, Kind, Nature, Pool, Reach, Retries, Roles, Urgency};
use model::{Process, Snapshot, Thread};

use super::meeting::{Part, Standing};
use crate::motion::{Activity, Advance, Summary, advance_of_process, summarise};

const ACTORS_AT_ONCE: usize = 1 << 14;

pub struct Node<'a> {
    pub actor: Actor<'a>,
    /// Absent after a single look.
    pub summary: Option<Summary>,
    pub activity: Activity,
    pub need: Option<Need>,
    /// It waits for other ranks.
    pub part: Option<Box<Part>>,
    /// What is wrong with its own part among the ranks, or why nothing was read of it.
    pub fault: Option<Standing>,
    /// It is the likeliest to have caused the cycle of ranks that it is in.
    pub is_prime_suspect: bool,
    /// The target to follow.
    pub next: Option<Id>,
    /// Nobody who could end its wait can ever move.
    pub is_unwakeable: bool,
    /// It is the main thread of a rank's own process, as opposed to a worker's.
    pub is_rank: bool,
}

/// A wait that lasted through the whole watch.
#[derive(Clone, Debug)]
pub struct Need {
    pub nature: Nature,
    pub via: &'static str,
    /// Those who can end it. Where any thread of a process can, the likeliest stands for them.
    pub targets: Rc<[Id]>,
    pub needs_all: bool,
    pub is_inferred: bool,
    /// Any thread in the targets' processes can end it.
    pub is_by_process: bool,
    /// Something that was not read can end it too.
    pub is_open: bool,
}

/// Ranks that were started together.
#[derive(Clone, Debug, Default)]
pub struct JobSummary {
    pub size: usize,
    /// The node of each rank that was read.
    pub principals: Vec<Id>,
    pub is_busy: bool,
}

pub struct Graph<'a> {
    pub snapshot: &'a Snapshot,
    pub roles: Roles,
    pub nodes: Vec<Node<'a>>,
    pub families: Vec<Family>,
    pub pools: Vec<Pool<'a>>,
    pub jobs: Vec<JobSummary>,
}

impl<'a> Node<'a> {
    pub(super) fn new(actor: Actor<'a>, summary: Option<Summary>) -> Self {
        let activity = Activity::of(&actor, summary.as_ref());
        let (need, part, fault, next) = Default::default();
        Self {
            actor,
            summary,
            activity,
            need,
            part,
            fault,
            next,
            is_prime_suspect: false,
            is_unwakeable: false,
            is_rank: false,
        }
    }

    pub fn advance(&self) -> Advance {
        // A rank may spin or poll in a collective whether or not the job moves.
        if self.part.is_some() { Advance::None } else { self.activity.advance(&self.actor, self.summary.as_ref()) }
    }

    pub fn is_busy(&self) -> bool {
        self.activity == Activity::Working && self.advance() == Advance::Clear
    }

    pub fn rank(&self) -> Option<u32> {
        if let Kind::Missing(rank) = self.actor.kind { Some(rank) } else { self.actor.process.rank }
    }

    /// Whether its wait ends by itself.
    pub fn has_timeout(&self) -> bool {
        let only_asks_again = self.actor.wait.as_ref().is_some_and(|wait| wait.retries == Retries::Forever);
        if self.actor.is_task() {
            return self.actor.wait.as_ref().is_some_and(|wait| wait.has_timeout);
        }
        self.actor.kind == Kind::Thread
            && self.actor.thread.timeout_ms().is_some()
            && !(only_asks_again && self.need.is_some())
    }
}

impl<'a> Graph<'a> {
    pub(super) fn new(facts: Facts<'a>) -> Self {
        let Facts { snapshot, roles, mut actors, families, pools, .. } = facts;
        let lexicon = roles.lexicon;
        let summarise_all = |threads: &[Option<(&Process, &Thread)>]| {
            let roles = Roles::new(lexicon);
            threads.iter().map(|it| it.and_then(|(process, thread)| summarise(&roles, process, thread))).collect()
        };
        // A large job has a million, so the actors' memory is given back as they become nodes.
        let mut nodes = Vec::with_capacity(actors.len());
        actors.reverse();
        while !actors.is_empty() {
            let start = actors.len().saturating_sub(ACTORS_AT_ONCE);
            let threads = actors[start..].iter().map(|it| (it.kind == Kind::Thread).then_some((it.process, it.thread)));
            let summaries = model::in_shares(&Vec::from_iter(threads), ACTORS_AT_ONCE / 8, summarise_all);
            nodes.extend(actors.drain(start..).zip(summaries).rev().map(|(actor, summary)| Node::new(actor, summary)));
            actors.shrink_to_fit();
        }
        Self { nodes, snapshot, roles, families, pools, jobs: Vec::new() }
    }

    /// The threads of the same process.
    pub fn siblings(&self, id: Id) -> Range<Id> {
        self.families[self.nodes[id].actor.family].threads.clone()
    }

    /// Those, and the ones that its runtime schedules on them.
    pub fn members(&self, family: usize) -> impl Iterator<Item = Id> + use<> {
        self.families[family].threads.clone().chain(self.families[family].routines.clone())
    }

    /// Who stands for a process: the one that leads it, or else its first thread that has not exited.
    pub fn principal(&self, member: Id) -> Id {
        let lives = |id: &Id| !self.nodes[*id].actor.has_exited();
        let lead = self.members(self.nodes[member].actor.family).filter(lives).find(|&id| self.nodes[id].actor.is_lead);
        lead.or_else(|| self.siblings(member).find(lives)).unwrap_or(member)
    }

    /// Whatever limited the reading, or the facts.
    pub fn notices(&self) -> impl Iterator<Item = &String> {
        let of_facts = self.families.iter().flat_map(|family| &family.notices);
        of_facts.chain(self.snapshot.processes.iter().flat_map(|process| &process.notices))
    }

    /// The most that anything in the job shows.
    pub fn advance(&self) -> Advance {
        let processes = self.snapshot.processes.iter().zip(&self.families).filter(|(process, _)| !process.is_outside);
        let of_processes = processes.map(|(process, family)| advance_of_process(process, family));
        of_processes
            .chain(self.nodes.iter().filter(|node| !node.actor.process.is_outside).map(Node::advance))
            .max()
            .unwrap_or(Advance::None)
    }

    /// Spreads the ability to move, from those that have it to all that they could wake.
    pub(super) fn mark_unwakeable(&mut self) {
        // After the actors come the processes, and last the job, each of which can move if any of its threads can.
        let process = |id: Id| self.nodes.len() + self.nodes[id].actor.family;
        let job = self.nodes.len() + self.families.len();
        let (mut wakes, mut lacking, mut moving) = (vec![Vec::new(); job + 1], vec![1; job + 1], Vec::new());
        // And after the job, the few threads of a process that can reach what others cannot.
        let mut few = rustc_hash::FxHashMap::default();
        for (id, node) in self.nodes.iter().enumerate().filter(|(_, node)| !node.actor.has_exited()) {
            let reach = node.actor.wait.as_ref().map(|wait| wait.reach);
            match node.need.as_ref().filter(|need| !need.is_open && !node.has_timeout() && node.part.is_none()) {
                None => moving.push(id),
                Some(need) if need.targets.is_empty() => match reach {
                    Some(Reach::Job) if self.families.len() == 1 => moving.push(id),
                    Some(Reach::Job) => wakes[job].push(id),
                    Some(Reach::Nobody) => {}
                    Some(Reach::Few) => few.entry(node.actor.family).or_insert_with(Vec::new).push(id),
                    _ => wakes[process(id)].push(id),
                },
                Some(need) => {
                    lacking[id] = if need.needs_all { need.targets.len() } else { 1 };
                    let wakers = need.targets.iter().map(|&it| if need.is_by_process { process(it) } else { it });
                    wakers.for_each(|waker| wakes[waker].push(id));
                }
            }
        }
        for (family, waiters) in few {
            let (group, may_wake) = (wakes.len(), |id: &&Id| self.nodes[**id].actor.purpose == facts::Purpose::Program);
            self.families[family].few.iter().filter(may_wake).for_each(|&id| wakes[id].push(group));
            wakes.push(waiters);
            lacking.push(1);
        }
        while let Some(id) = moving.pop() {
            if lacking[id] == 1 {
                moving.append(&mut wakes[id]);
                if self.nodes.get(id).is_some_and(|node| node.actor.kind == Kind::Thread) {
                    moving.extend([process(id), job]);
                }
            }
            lacking[id] = lacking[id].saturating_sub(1);
        }
        for (node, lacking) in self.nodes.iter_mut().zip(lacking) {
            node.is_unwakeable = lacking > 0 && node.need.is_some();
        }
    }

    /// Waits between ranks have theirs already.
    pub(super) fn choose_targets(&mut self) {
        let choose = |(id, node): (Id, &Node)| if node.part.is_some() { node.next } else { self.target(id) };
        let mut next: Vec<_> = self.nodes.iter().enumerate().map(choose).collect();
        // Whoever waits for a thread whose tasks can never move is to be told of the main one.
        let is_main_task = |node: &Node| node.actor.is_task() && node.actor.is_lead;
        let mains = self.nodes.iter().enumerate().filter(|(_, it)| is_main_task(it) && it.is_unwakeable);
        let mains: Vec<_> = mains.collect();
        let awaited: rustc_hash::FxHashSet<_> =
            next.iter().take_while(|_| !mains.is_empty()).flatten().copied().collect();
        for (task, node) in mains {
            let runner = self.siblings(task).find(|&id| self.nodes[id].actor.thread.tid == node.actor.thread.tid);
            if let Some(runner) = runner.filter(|&id| self.nodes[id].is_unwakeable && awaited.contains(&id)) {
                next[runner] = Some(task);
            }
        }
        self.nodes.iter_mut().zip(next).for_each(|(node, next)| node.next = next);
    }

    fn target(&self, id: Id) -> Option<Id> {
        let node = &self.nodes[id];
        let need = node.need.as_ref()?;
        if need.needs_all {
            return need.targets.iter().copied().find(|&target| self.nodes[target].is_unwakeable);
        }
        // A pipe that several could write to does not say which of them should.
        let is_ambiguous = need.nature.urgency() == Urgency::Work && (need.is_open || need.targets.len() > 1);
        if is_ambiguous && !node.is_unwakeable {
            return None;
        }
        // That a process holds both ends of a pipe says nothing of who is to use them.
        let is_own = |target: Id| need.is_by_process && self.nodes[target].actor.family == node.actor.family;
        let is_self_locked = need.nature == Nature::Lock && self.siblings(id).len() == 1;
        let targets = need.targets.iter().copied().filter(|&target| !is_own(target) || is_self_locked);
        targets.rev().max_by_key(|&target| self.suspicion(target))
    }

    /// Among several that could end a wait, one that works may yet do so, and else the one in most trouble is asked.
    pub(super) fn suspicion(&self, id: Id) -> (bool, bool, Option<Urgency>) {
        let node = &self.nodes[id];
        let is_at_fault =
            node.actor.is_stopped() || node.actor.thread.state == 'D' || node.activity == Activity::Spinning;
        (node.activity == Activity::Working, is_at_fault, node.need.as_ref().map(|need| need.nature.urgency()))
    }

    /// How much it matters that this actor waits for its target.
    pub(super) fn demand(&self, id: Id) -> Option<Urgency> {
        let (node, actor) = (&self.nodes[id], &self.nodes[id].actor);
        let (need, target) = (node.need.as_ref()?, &self.nodes[node.next?].actor);
        match need.nature {
            nature if nature.urgency() < Urgency::Prompt && actor.purpose == facts::Purpose::Wrapper => None,
            // A child that reads from its parent waits for work. Any other main thread waits for a result.
            Nature::Input if actor.is_main() && actor.process.parent != target.process.pid => Some(Urgency::Completion),
            nature => Some(nature.urgency()),
        }
    }
}
