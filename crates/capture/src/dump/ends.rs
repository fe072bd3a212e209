//! The pipes, sockets, locks and children that the threads of one process wait on.

use model::{Blocker, Connection, Holder, Process, Thread, Via};
use rustc_hash::{FxHashMap, FxHashSet};
use sys::proc::{Dir, Syscall};

use super::calls::Sysno;
use super::calls::{self, Direction};
use super::holders::{End, serves};
use super::objects::{Objects, inode_in};
use super::process::LiveProcess;
use super::reading::Reading;
use super::{in_hand, lock_files, tree};

/// Nobody backs off for longer between two tries.
const LONGEST_BACK_OFF_MS: u64 = 120_000;
/// How many places in which a process's threads sleep are searched for a lock file.
const MOST_SLEEPS: usize = 4;

/// With more descriptors than this, noting them all would slow the watch.
const MOST_NOTED: usize = 1024;

/// What is needed of one process to join it with the others.
#[derive(Default)]
pub struct Ends {
    /// By the thread's place in the process.
    pub wanted: Vec<(usize, Vec<End>)>,
    /// Its own ends of pipes and sockets, if they were noted in case it should exit.
    pub held: Option<Vec<End>>,
    /// In a nested pid namespace: which one, and the id that we see for each of the process's own.
    pub nested: Option<(String, FxHashMap<u32, u32>)>,
}

impl Ends {
    pub fn ids_only(live: &LiveProcess, readings: &[Reading]) -> Self {
        let tids: Vec<_> = readings.iter().map(|reading| reading.tid).collect();
        let namespace = live.is_nested.then(|| live.live.dir.link("ns/pid").ok()).flatten();
        Self { wanted: Vec::new(), held: None, nested: namespace.map(|namespace| (namespace, live.ids(&tids).0)) }
    }

    /// Also gives each thread that waits on a pipe, a socket or a child its blocker.
    pub fn of(live: &LiveProcess, process: &mut Process, readings: &[Reading]) -> Self {
        let mut ends = Self::ids_only(live, readings);
        let objects = Objects::new(&live.live.dir, &live.reader.shared.sockets);
        add_lock_files(live, process, readings);
        add_sockets_in_hand(live, &mut process.threads, readings);
        for (index, (thread, reading)) in process.threads.iter_mut().zip(readings).enumerate() {
            let (Some(wait), Some(call)) = (&mut thread.wait, &reading.syscall) else { continue };
            match &wait.on {
                Some(Blocker { via: Via::FileLock, name: Some(link), holders, .. }) if holders.is_empty() => {
                    ends.wanted.push((index, vec![End { link: link.clone(), direction: Direction::Neither }]));
                }
                Some(_) => {}
                None => {
                    wait.on = children(live, reading, call).or_else(|| {
                        let (blocker, wanted, sockets) = channels(live, &objects, reading, call)?;
                        ends.wanted.push((index, wanted));
                        thread.sockets = sockets.into_iter().chain(std::mem::take(&mut thread.sockets)).collect();
                        Some(blocker)
                    });
                }
            }
        }
        ends
    }
}

pub fn held_by(process: &Dir) -> Option<Vec<End>> {
    let mut held = Vec::new();
    for fd in process.numbers_in("fd").ok().filter(|all| all.len() <= MOST_NOTED)? {
        let link = process.link(&format!("fd/{fd}")).unwrap_or_default();
        if link.starts_with("pipe:") || link.starts_with("socket:") {
            let directions = [Direction::In, Direction::Out].into_iter().filter(|&it| serves(process, fd, it));
            held.extend(directions.map(|direction| End { link: link.clone(), direction }));
        }
    }
    Some(held)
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

/// Threads that sleep in one place try for the same lock.
fn add_lock_files(live: &LiveProcess, process: &mut Process, readings: &[Reading]) {
    let (space, mut found) = (&live.reader.space, FxHashMap::default());
    let (pid, own_pid) = (process.pid, process.inner_pid.unwrap_or(process.pid));
    for (thread, reading) in process.threads.iter_mut().zip(readings) {
        let is_retry = thread.timeout_ms().is_some_and(|ms| ms <= LONGEST_BACK_OFF_MS)
            && reading.syscall.is_some_and(|it| calls::is_sleep(&it) && calls::descriptors(&it, space).is_empty())
            && (reading.python.is_known() || thread.track.as_ref().is_some_and(|track| track.has_run()));
        let Some(wait) = thread.wait.as_mut().filter(|_| is_retry) else { continue };
        let search = || {
            let texts = match live.reader.python.as_ref().filter(|_| reading.python.is_known()) {
                Some(python) => python.objects(space, |python| in_hand::texts(python, reading.python.frames())),
                None => lock_files::texts_on_stack(space, reading),
            };
            lock_files::retried(&live.live.dir, pid, own_pid, texts)
        };
        if found.len() < MOST_SLEEPS || found.contains_key(&thread.frames.as_ptr()) {
            wait.on = found.entry(thread.frames.as_ptr()).or_insert_with(search).clone();
        }
    }
}

/// They tell which thread of a server a client waits for.
fn add_sockets_in_hand(live: &LiveProcess, threads: &mut [Thread], readings: &[Reading]) {
    let Some(python) = live.reader.python.as_ref().filter(|_| threads.len() > 1) else { return };
    python.objects(&live.reader.space, |python| {
        for (thread, reading) in python.module("socket").map(|_| threads).into_iter().flatten().zip(readings) {
            let descriptors: FxHashSet<_> = in_hand::sockets(python, reading.python.frames()).into_iter().collect();
            let inode = |fd| inode_in(&live.live.dir.link(&format!("fd/{fd}")).ok()?, "socket");
            thread.sockets = descriptors.into_iter().filter_map(inode).collect();
        }
    });
}

/// The blocker, the ends to look for, and the inodes of the sockets that the call waits on.
type Channels = (Blocker, Vec<End>, Vec<u64>);

fn channels(live: &LiveProcess, objects: &Objects, reading: &Reading, call: &Syscall) -> Option<Channels> {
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
    let (mut sockets, mut awaited, mut only_bells) = (Vec::new(), Vec::new(), true);
    for &(fd, direction) in &descriptors {
        let link = process.link(&format!("fd/{fd}")).unwrap_or_default();
        // A poll may ask of one end of a pipe both ways, to learn when the other is closed.
        let is_writing_end = is_poll && link.starts_with("pipe:") && !serves(process, fd, Direction::In);
        let direction = if is_writing_end { Direction::Out } else { direction };
        if let Some(pid) = (link.contains("pidfd") && is_poll).then(|| process_behind(process, fd)).flatten() {
            awaited.push(Holder::Process(pid));
            continue;
        }
        let opposite = if direction == Direction::In { Direction::Out } else { Direction::In };
        let socket = inode_in(&link, "socket");
        let is_client = socket.and_then(|inode| objects.is_client(inode));
        on_server |= is_client == Some(true);
        on_others |= is_client == Some(false) || link.starts_with('/');
        let is_bell = ["anon_inode:[eventfd]", "anon_inode:[io_uring]"].contains(&&*link);
        let (vias, end) = match socket {
            _ if direction == Direction::Neither => return None,
            Some(inode) => {
                let peer = objects.peer(inode);
                let listener = objects.listener_behind(inode).filter(|_| peer.is_none());
                if descriptors.len() == 1 && is_client.is_some() {
                    let (is_unaccepted, traffic) = (listener.is_some(), objects.traffic(inode));
                    blocker.connection = Some(Connection { peer, is_unaccepted, traffic }.into());
                }
                sockets.push(inode);
                ([Via::SocketRead, Via::SocketWrite], peer.or(listener).map(|peer| format!("socket:[{peer}]")))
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
            None => (blocker.holders, only_bells) = (vec![Holder::Outside], only_bells && is_bell),
        }
    }
    if descriptors.is_empty() || calls::is_cut(&descriptors) {
        blocker.holders = vec![Holder::Outside];
    } else {
        blocker.on_server = on_server && !on_others;
        blocker.has_only_bells = only_bells && !blocker.holders.is_empty() && !on_server && !on_others;
    }
    blocker.holders.append(&mut awaited);
    Some((blocker, wanted, sockets))
}

/// The living process that a pidfd stands for.
fn process_behind(process: &Dir, fd: u32) -> Option<u32> {
    let details = process.first_page(&format!("fdinfo/{fd}")).ok()?;
    details.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok()).filter(|&pid| pid > 0)
}
