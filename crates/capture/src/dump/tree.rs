//! A process's descendants.

use rustc_hash::FxHashSet;
use sys::proc::{Dir, all_pids};

/// The children of all the process's threads. Those of a wrapper's stand-in are its job's processes: the watcher and
/// the keeper between them are no part of any job.
pub fn children(process: &Dir) -> Vec<u32> {
    sys::launch::keeper_behind(process).map_or_else(|| own_children(process), kept_by)
}

/// A keeper's children: the job, and then the processes that it has orphaned.
pub fn kept_by(keeper: u32) -> Vec<u32> {
    let mut children = Dir::of(keeper).map(|keeper| own_children(&keeper)).unwrap_or_default();
    children
        .sort_by_cached_key(|&pid| Dir::of(pid).and_then(|dir| dir.stat()).map_or(u64::MAX, |it| it.started_at_ticks));
    children
}

fn own_children(process: &Dir) -> Vec<u32> {
    if process.thread(process.id).is_ok_and(|leader| leader.children().is_none()) {
        // A kernel without CONFIG_PROC_CHILDREN.
        let is_child = |pid: &u32| Dir::of(*pid).and_then(|dir| dir.stat()).is_ok_and(|stat| stat.parent == process.id);
        return all_pids().unwrap_or_default().into_iter().filter(is_child).collect();
    }
    let tids = process.numbers_in("task").unwrap_or_default();
    let mut children: Vec<_> =
        tids.into_iter().filter_map(|tid| process.thread(tid).ok()?.children()).flatten().collect();
    children.sort_unstable();
    children
}

/// Each before its own descendants. Our own process and those under it are left out.
pub fn descendants(pid: u32) -> Vec<u32> {
    let mut seen = FxHashSet::from_iter([pid, std::process::id()]);
    let (mut found, mut pending) = (Vec::new(), vec![pid]);
    while let Some(pid) = pending.pop() {
        found.push(pid);
        let children = Dir::of(pid).map(|dir| children(&dir)).unwrap_or_default();
        pending.extend(children.into_iter().rev().filter(|&child| seen.insert(child)));
    }
    found.split_off(1)
}
