//! The waits that lead to other processes: pipes, local sockets, children and shared locks.

use std::time::Instant;

use model::python::Owner;
use model::{Blocker, Holder, Process, Via};
use rustc_hash::FxHashMap;
use sys::proc::{Dir, Syscall};
use syscalls::Sysno;

use super::calls::{self, Direction};
use super::holders::{End, Holders};
use super::objects::{Objects, inode_in};
use super::process::{LiveProcess, Outcome};
use super::reading::Reading;
use super::tree;

const MOST_RELATIVES: usize = 64;

/// What is needed of one process to join it with the others.
#[derive(Default)]
pub struct Ends {
    /// By the thread's place in the process.
    wanted: Vec<(usize, Vec<End>)>,
    /// In a nested pid namespace: which one, and the id that we see for each of the process's own.
    nested: Option<(String, FxHashMap<u32, u32>)>,
}

impl Ends {
    pub fn ids_only(live: &LiveProcess, readings: &[Reading]) -> Self {
        let tids: Vec<_> = readings.iter().map(|reading| reading.tid).collect();
        let namespace = live.is_nested.then(|| live.live.dir.link("ns/pid").ok()).flatten();
        Self { wanted: Vec::new(), nested: namespace.map(|namespace| (namespace, live.ids(&tids).0)) }
    }

    /// Also gives each thread that waits on a pipe, a socket or a child its blocker.
    pub fn of(live: &LiveProcess, process: &mut Process, readings: &[Reading]) -> Self {
        let mut ends = Self::ids_only(live, readings);
        let objects = Objects::new(&live.live.dir, &live.reader.shared.sockets);
        for (index, (thread, reading)) in process.threads.iter_mut().zip(readings).enumerate() {
            let (Some(wait), Some(call)) = (&mut thread.wait, &reading.syscall) else { continue };
            match &wait.on {
                Some(Blocker { via: Via::FileLock, name: Some(link), holders, .. }) if holders.is_empty() => {
                    ends.wanted.push((index, vec![End { link: link.clone(), direction: Direction::Neither }]));
                }
                Some(_) => {}
                None => {
                    wait.on = children(live, reading, call).or_else(|| {
                        let (blocker, wanted) = channels(live, &objects, reading, call)?;
                        ends.wanted.push((index, wanted));
                        Some(blocker)
                    });
                }
            }
        }
        ends
    }
}

fn children(live: &LiveProcess, reading: &Reading, call: &Syscall) -> Option<Blocker> {
    let (process, [first, second, ..]) = (&live.reader.process, call.arguments);
    let (mut children, wanted) = match calls::number(call)? {
        Sysno::wait4 => (tree::children(process), u32::try_from(first as i32).ok().filter(|&pid| pid > 0)),
        Sysno::waitid => (tree::children(process), (first as u32 == libc::P_PID).then_some(second as u32)),
        // The parent of a vfork sleeps until its newest child calls exec.
        Sysno::vfork | Sysno::clone | Sysno::clone3 if reading.state == 'D' => {
            (vec![process.thread(reading.tid).ok()?.children()?.pop()?], None)
        }
        _ => return None,
    };
    let own_id =
        |pid: u32| live.is_nested.then(|| Dir::of(pid).ok()?.status().ok()?.inner_id()).flatten().unwrap_or(pid);
    children.retain(|&pid| wanted.is_none_or(|wanted| own_id(pid) == wanted));
    let holder = |pid| if pid == std::process::id() { Holder::Outside } else { Holder::Process(pid) };
    Some(Blocker { holders: children.into_iter().map(holder).collect(), ..Blocker::new(Via::Child) })
}

fn channels(live: &LiveProcess, objects: &Objects, reading: &Reading, call: &Syscall) -> Option<(Blocker, Vec<End>)> {
    let process = &live.live.dir;
    let descriptors = objects.descriptors(call, &live.reader.space);
    let is_poll = calls::is_poll(call);
    // Without descriptors it is a way to sleep. An epoll instance may have more than was read.
    if descriptors.is_empty() && !calls::is_epoll(call) {
        return None;
    }
    let is_in_pipe =
        || live.reader.process.thread(reading.tid).and_then(|t| t.wait_channel()).is_ok_and(|at| at.contains("pipe"));
    let mut blocker = Blocker::new(Via::Poll);
    let (mut wanted, mut on_server, mut on_others) = (Vec::new(), false, false);
    for &(fd, direction) in &descriptors {
        let link = process.link(&format!("fd/{fd}")).unwrap_or_default();
        let opposite = if direction == Direction::In { Direction::Out } else { Direction::In };
        let socket = inode_in(&link, "socket");
        let is_client = socket.and_then(|inode| objects.is_client(inode));
        on_server |= is_client == Some(true);
        on_others |= is_client == Some(false) || link.starts_with('/');
        let (vias, end) = match socket {
            _ if direction == Direction::Neither => return None,
            Some(inode) => {
                ([Via::SocketRead, Via::SocketWrite], objects.peer(inode).map(|peer| format!("socket:[{peer}]")))
            }
            None if link.starts_with("pipe:") || (!is_poll && is_in_pipe()) => {
                ([Via::PipeRead, Via::PipeWrite], Some(link))
            }
            None if is_poll => ([Via::Poll; 2], None),
            None => return None,
        };
        if !is_poll {
            blocker.via = vias[usize::from(direction == Direction::Out)];
        }
        match end {
            Some(link) => wanted.push(End { link, direction: opposite }),
            None => blocker.holders = vec![Holder::Outside],
        }
    }
    if descriptors.is_empty() || calls::is_cut(&descriptors) {
        blocker.holders = vec![Holder::Outside];
    } else {
        blocker.on_server = on_server && !on_others;
    }
    Some((blocker, wanted))
}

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
