//! Which processes of a snapshot descend from which.

use model::{Process, Snapshot};
use rustc_hash::FxHashMap;

const DEEPEST: usize = 64;

/// Processes are known by their place in the snapshot.
pub struct Kin<'a> {
    processes: &'a [Process],
    by_pid: FxHashMap<(&'a str, u32), usize>,
    /// By the pid that each has for itself, which those of two containers may share.
    by_own_pid: FxHashMap<(&'a str, u32), Vec<usize>>,
}

impl<'a> Kin<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut kin =
            Self { processes: &snapshot.processes, by_pid: FxHashMap::default(), by_own_pid: FxHashMap::default() };
        for (at, process) in snapshot.processes.iter().enumerate() {
            kin.by_pid.insert((&process.host, process.pid), at);
            kin.by_own_pid.entry((&process.host, process.inner_pid.unwrap_or(process.pid))).or_default().push(at);
        }
        kin
    }

    pub fn parent(&self, child: usize) -> Option<usize> {
        let child = &self.processes[child];
        self.by_pid.get(&(&*child.host, child.parent)).copied()
    }

    /// Itself first.
    pub fn ancestry(&self, start: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(start), |&at| self.parent(at)).take(DEEPEST)
    }

    /// The descendant that `ancestor` knows by this pid.
    pub fn descendant(&self, ancestor: usize, own_pid: u32) -> Option<usize> {
        let candidates = self.by_own_pid.get(&(&*self.processes[ancestor].host, own_pid))?;
        candidates.iter().copied().find(|&candidate| self.ancestry(candidate).any(|at| at == ancestor))
    }
}
