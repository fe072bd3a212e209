//! The threads with their needs: who can never move, and whom to follow from each.

use std::ops::Range;

use model::{Snapshot, Via};
use rustc_hash::FxHashMap;

use super::{Activity, Id, Kind, Need, Node, Urgency};

pub(super) struct Graph<'a> {
    pub snapshot: &'a Snapshot,
    pub nodes: Vec<Node<'a>>,
    /// Each process's nodes.
    pub members: Vec<Range<Id>>,
    by_tid: FxHashMap<(&'a str, u32), Id>,
}

impl<'a> Graph<'a> {
    pub fn new(snapshot: &'a Snapshot, nodes: Vec<Node<'a>>) -> Self {
        let mut end = 0;
        let members = snapshot.processes.iter().map(|process| {
            end += process.threads.len();
            end - process.threads.len()..end
        });
        let by_tid = nodes.iter().enumerate().map(|(id, node)| ((&*node.process.host, node.thread.tid), id)).collect();
        Self { snapshot, members: members.collect(), nodes, by_tid }
    }

    /// A thread on the same host as another.
    pub fn thread(&self, near: Id, tid: u32) -> Option<Id> {
        self.by_tid.get(&(&*self.nodes[near].process.host, tid)).copied()
    }

    /// The threads of the same process.
    pub fn siblings(&self, id: Id) -> Range<Id> {
        self.members[self.nodes[id].process_index].clone()
    }

    /// The thread that stands for a process: its first that has not exited.
    pub fn principal(&self, member: Id) -> Id {
        self.siblings(member).find(|&id| !matches!(self.nodes[id].thread.state, 'Z' | 'X')).unwrap_or(member)
    }

    pub fn is_anything_moving(&self) -> bool {
        self.snapshot.processes.iter().any(|process| process.watch.is_some_and(|watch| watch.turnover))
            || self.snapshot.processes.iter().any(super::gpu::has_moved)
            || self
                .nodes
                .iter()
                .any(|node| node.can_show_progress() && node.activity.is_progress(node.process, node.thread))
    }

    pub fn is_anything_busy(&self) -> bool {
        self.nodes.iter().any(Node::is_busy)
    }

    /// Spreads the ability to move, from the threads that have it to all that they could wake.
    pub fn mark_unwakeable(&mut self) {
        // After the threads come the processes, and last the job, each of which can move if any member can.
        let process = |id: Id| self.nodes.len() + self.nodes[id].process_index;
        let job = self.nodes.len() + self.members.len();
        let mut wakes = vec![Vec::new(); job + 1];
        let mut moving = Vec::new();
        for (id, node) in self.nodes.iter().enumerate() {
            if matches!(node.thread.state, 'Z' | 'X') {
                continue;
            }
            wakes[id].extend([process(id), job]);
            match node.need.as_ref().filter(|need| !need.is_open && !node.has_timeout()) {
                None => moving.push(id),
                Some(need) if need.kind == Kind::Collective => moving.push(id),
                Some(need) if node.native_via() == Some(Via::SharedCondition) && need.targets.is_empty() => {
                    if self.members.len() == 1 { moving.push(id) } else { wakes[job].push(id) }
                }
                Some(need) if need.targets.is_empty() => wakes[process(id)].push(id),
                Some(need) => {
                    let wakers =
                        need.targets.iter().map(|&target| if need.is_by_process { process(target) } else { target });
                    wakers.for_each(|waker| wakes[waker].push(id));
                }
            }
        }
        let mut can_move = vec![false; job + 1];
        while let Some(id) = moving.pop() {
            if !std::mem::replace(&mut can_move[id], true) {
                moving.append(&mut wakes[id]);
            }
        }
        for (node, can_move) in self.nodes.iter_mut().zip(can_move) {
            node.is_unwakeable = !can_move && node.need.is_some();
        }
    }

    pub fn choose_targets(&mut self) {
        let next: Vec<_> = (0..self.nodes.len()).map(|id| self.target(id)).collect();
        self.nodes.iter_mut().zip(next).for_each(|(node, next)| node.next = next);
    }

    fn target(&self, id: Id) -> Option<Id> {
        let node = &self.nodes[id];
        let need = node.need.as_ref()?;
        if need.kind == Kind::Collective {
            return need.targets.first().copied();
        }
        // A pipe that several could write to does not say which of them should.
        let is_ambiguous = need.kind.urgency() == Urgency::Work && (need.is_open || need.targets.len() > 1);
        if is_ambiguous && !node.is_unwakeable {
            return None;
        }
        // That a process holds both ends of a pipe says nothing of who is to use them.
        let is_own = |target: Id| need.is_by_process && self.nodes[target].process_index == node.process_index;
        let is_self_locked = need.kind == Kind::Native(Via::FileLock) && self.siblings(id).len() == 1;
        let targets = need.targets.iter().copied().filter(|&target| !is_own(target) || is_self_locked);
        targets.rev().max_by_key(|&target| self.suspicion(target))
    }

    /// Among several that could end a wait, one that works may yet do so, and else the one in most trouble is asked.
    pub fn suspicion(&self, id: Id) -> (bool, bool, Option<Urgency>) {
        let node = &self.nodes[id];
        let is_at_fault = matches!(node.thread.state, 'D' | 'T' | 't') || node.activity == Activity::Spinning;
        (node.activity == Activity::Working, is_at_fault, node.need.as_ref().map(|need| need.kind.urgency()))
    }
}

impl Node<'_> {
    /// A rank spins in a collective, and NVIDIA's threads poll, whether or not the job moves.
    fn can_show_progress(&self) -> bool {
        let polls =
            |module: &str| ["libcuda", "libnccl", "librccl", "libtorch"].iter().any(|start| module.starts_with(start));
        self.collective.is_none() && !self.thread.gpu_runtime.as_deref().is_some_and(polls)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.activity == Activity::Working && self.can_show_progress()
    }

    pub fn native_via(&self) -> Option<Via> {
        Some(self.thread.wait.as_ref()?.on.as_ref()?.via)
    }

    pub fn syscall(&self) -> &str {
        self.thread.wait.as_ref().and_then(|wait| wait.syscall.as_deref()).unwrap_or_default()
    }

    /// Whether its wait ends by itself. That for the GIL only begins again.
    pub(super) fn has_timeout(&self) -> bool {
        self.thread.timeout_ms().is_some() && !matches!(self.need, Some(Need { kind: Kind::Gil, .. }))
    }
}
