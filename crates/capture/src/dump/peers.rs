//! The waits that lead to other processes: pipes, local sockets, children and shared locks.

use std::time::{Duration, Instant};

use model::python::Owner;
use model::{Blocker, Holder, Process, Thread, Via};
use rustc_hash::FxHashMap;
use sys::proc::{Dir, all_pids};

use super::calls::Direction;
use super::holders::{End, Holders};
use super::outcome::Outcome;
use super::tree;

const MOST_RELATIVES: usize = 64;
const MOST_SERVERS: usize = 8;
const SEARCH_FOR_SERVERS: Duration = Duration::from_millis(500);

/// Fills in the holders that lie in other processes. The other end of a full pipe is looked for in the parents and
/// siblings of `roots` too, because a pipeline's stages are not each other's descendants. A server that owes an answer
/// is looked for there, and then in every process.
pub fn join(outcomes: &mut [Outcome], roots: &[u32], deadline: Instant) {
    let pids: Vec<_> = outcomes.iter().map(|outcome| outcome.process.pid).collect();
    let wanted = || {
        outcomes.iter().flat_map(|Outcome { process, ends, .. }| {
            let waiter = move |index: usize| (process, &process.threads[index]);
            ends.wanted.iter().flat_map(move |(index, ends)| ends.iter().map(move |end| (end, waiter(*index))))
        })
    };
    let in_job = pids.clone();
    let mut holders = Holders::find(move || in_job, wanted().map(|(end, _)| end), deadline);
    let is_unread = |&(end, (process, thread)): &(&End, (&Process, &Thread))| {
        let is_full = blocker(thread).is_some_and(|on| matches!(on.via, Via::PipeWrite | Via::SocketWrite));
        (is_full || is_owed_answer(process, thread)) && holders.of(end).is_empty()
    };
    let parents = outcomes.iter().filter(|outcome| roots.contains(&outcome.process.pid)).map(|o| o.process.parent);
    let parents: Vec<_> = parents.filter(|&parent| parent > 1).collect();
    holders.add(Holders::find(
        move || relatives(&parents, &pids),
        wanted().filter(is_unread).map(|(end, _)| end),
        deadline,
    ));
    let unanswered = wanted().filter(|&(end, (process, it))| is_owed_answer(process, it) && holders.of(end).is_empty());
    let others = || all_pids().unwrap_or_default().into_iter().filter(|&pid| pid != std::process::id()).collect();
    let servers =
        Holders::find(others, unanswered.map(|(end, _)| end), deadline.min(Instant::now() + SEARCH_FOR_SERVERS));
    // One that is not found in time is as good as one on another host.
    if servers.shortfall().is_none() {
        holders.add(servers);
    }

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
                blocker.has_only_bells &= !found.is_empty() && !is_open_to_all;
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

fn blocker(thread: &Thread) -> Option<&Blocker> {
    thread.wait.as_ref()?.on.as_ref()
}

fn has_not_run(thread: &Thread) -> bool {
    thread.track.as_ref().is_some_and(|track| !track.has_run())
}

/// A background thread of a process that gets on may well keep a request open for ever.
fn is_owed_answer(process: &Process, thread: &Thread) -> bool {
    let has_asked = |on: &Blocker| on.on_server && on.connection.as_ref().is_some_and(|it| it.awaits_reply());
    blocker(thread).is_some_and(has_asked) && has_not_run(thread) && process.threads.first().is_some_and(has_not_run)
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
    let binds = |_: &Process, thread: &Thread, on: &Blocker| {
        let is_binding = matches!(on.via, Via::Mutex | Via::RwLock | Via::FileLock | Via::PipeWrite | Via::SocketWrite);
        is_binding && (has_not_run(thread) || on.is_retried)
    };
    unread_holders(outcomes, binds)
}

/// Those that owe it an answer.
pub fn servers(outcomes: &[Outcome]) -> Vec<u32> {
    let servers = unread_holders(outcomes, |process, thread, _| !process.is_outside && is_owed_answer(process, thread));
    servers.into_iter().take(MOST_SERVERS).collect()
}

fn unread_holders(outcomes: &[Outcome], is_wanted: impl Fn(&Process, &Thread, &Blocker) -> bool) -> Vec<u32> {
    let threads = || outcomes.iter().flat_map(|it| it.process.threads.iter().map(move |thread| (&it.process, thread)));
    let blockers = threads().filter_map(|(process, it)| blocker(it).filter(|on| is_wanted(process, it, on)));
    let known: rustc_hash::FxHashSet<_> = threads().map(|(_, thread)| thread.tid).collect();
    let mut ids: Vec<_> = blockers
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
