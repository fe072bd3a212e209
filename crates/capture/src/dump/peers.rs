//! The waits that lead to other processes: pipes, local sockets, children and shared locks.

use std::time::Instant;

use model::python::Owner;
use model::{Holder, Via};
use rustc_hash::FxHashMap;
use sys::proc::Dir;

use super::calls::Direction;
use super::holders::{End, Holders};
use super::outcome::Outcome;
use super::tree;

const MOST_RELATIVES: usize = 64;

/// Fills in the holders that lie in other processes. The other end of a full pipe is looked for in the parents and
/// siblings of `roots` too, because a pipeline's stages are not each other's descendants.
pub fn join(outcomes: &mut [Outcome], roots: &[u32], deadline: Instant) {
    let pids: Vec<_> = outcomes.iter().map(|outcome| outcome.process.pid).collect();
    let wanted = || {
        outcomes.iter().flat_map(|Outcome { process, ends, .. }| {
            let via = |index: usize| Some(process.threads[index].wait.as_ref()?.on.as_ref()?.via);
            ends.wanted.iter().flat_map(move |(index, ends)| ends.iter().map(move |end| (end, via(*index))))
        })
    };
    let in_job = pids.clone();
    let mut holders = Holders::find(move || in_job, wanted().map(|(end, _)| end), deadline);
    let is_unread =
        |(end, via): &(&End, _)| matches!(via, Some(Via::PipeWrite | Via::SocketWrite)) && holders.of(end).is_empty();
    let parents = outcomes.iter().filter(|outcome| roots.contains(&outcome.process.pid)).map(|o| o.process.parent);
    let parents: Vec<_> = parents.filter(|&parent| parent > 1).collect();
    holders.add(Holders::find(
        move || relatives(&parents, &pids),
        wanted().filter(is_unread).map(|(end, _)| end),
        deadline,
    ));

    for Outcome { process, ends, shortfall } in outcomes.iter_mut() {
        if !ends.wanted.is_empty() && shortfall.is_none() {
            *shortfall = holders.shortfall();
        }
        for (index, wanted) in std::mem::take(&mut ends.wanted) {
            let Some(blocker) = process.threads[index].wait.as_mut().and_then(|wait| wait.on.as_mut()) else {
                continue;
            };
            for end in &wanted {
                let found = holders.of(end);
                // A program keeps both ends of a named pipe open so that anyone may come and go.
                let is_open_to_all =
                    end.link.starts_with('/') && end.direction != Direction::Neither && found.contains(&process.pid);
                blocker.holders.extend(found.iter().copied().map(Holder::Process));
                blocker.holders.extend(
                    (found.is_empty() || is_open_to_all || holders.shortfall().is_some()).then_some(Holder::Outside),
                );
            }
            blocker.holders.sort_unstable();
            blocker.holders.dedup();
        }
    }
    translate_ids(outcomes);
}

fn relatives(parents: &[u32], job: &[u32]) -> Vec<u32> {
    let family =
        |&parent: &u32| Dir::of(parent).map(|dir| tree::children(&dir)).unwrap_or_default().into_iter().chain([parent]);
    let others = parents.iter().flat_map(family).filter(|pid| !job.contains(pid) && *pid != std::process::id());
    others.take(MOST_RELATIVES).collect()
}

/// Ids that were read from a process's memory are those of its own pid namespace.
fn translate_ids(outcomes: &mut [Outcome]) {
    let mut namespaces = FxHashMap::<String, FxHashMap<u32, u32>>::default();
    for (namespace, ids) in outcomes.iter().filter_map(|outcome| outcome.ends.nested.clone()) {
        namespaces.entry(namespace).or_default().extend(ids);
    }
    for Outcome { process, ends, .. } in outcomes {
        let ids = ends.nested.as_ref().and_then(|(namespace, _)| namespaces.get(namespace));
        let outer = |id: u32| ids.map_or(Some(id), |ids| ids.get(&id).copied());
        let own: Vec<_> = process.threads.iter().map(|thread| thread.tid).collect();
        for thread in &mut process.threads {
            if let Some(blocker) = thread.wait.as_mut().and_then(|wait| wait.on.as_mut())
                && let [Holder::Thread(tid)] = blocker.holders[..]
                && !own.contains(&tid)
            {
                let holder = |tid| if Dir::of(tid).is_ok() { Holder::Thread(tid) } else { Holder::Exited(tid) };
                blocker.holders = outer(tid).map(holder).into_iter().collect();
            }
            if let Some(wait) = thread.python.as_mut().and_then(|python| python.wait.as_mut())
                && let Some(Owner::Process(pid)) = wait.owner
            {
                wait.owner = outer(pid).map(Owner::Process);
            }
        }
        for pool in process.python.iter_mut().flat_map(|python| &mut python.pools) {
            pool.processes = pool.processes.iter().filter_map(|&pid| outer(pid)).collect();
        }
    }
}

/// The processes outside the job that hold a lock, or the reading end of a full pipe, that the job waits for.
pub fn outsiders(outcomes: &[Outcome]) -> Vec<u32> {
    let threads = || outcomes.iter().flat_map(|outcome| &outcome.process.threads);
    let stuck = threads().filter(|thread| thread.track.as_ref().is_some_and(|track| !track.has_run()));
    let blockers = stuck.filter_map(|thread| thread.wait.as_ref()?.on.as_ref());
    let binding = blockers
        .filter(|on| matches!(on.via, Via::Mutex | Via::RwLock | Via::FileLock | Via::PipeWrite | Via::SocketWrite));
    let known: rustc_hash::FxHashSet<_> = threads().map(|thread| thread.tid).collect();
    let mut ids: Vec<_> = binding
        .flat_map(|blocker| &blocker.holders)
        .filter_map(|holder| match *holder {
            Holder::Thread(id) | Holder::Process(id) if !known.contains(&id) => Some(id),
            _ => None,
        })
        .collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}
