//! The pipes, sockets, locks and children that the threads of one process wait on.

use model::{Blocker, Holder, Process, Via};
use rustc_hash::FxHashMap;
use sys::proc::{Dir, Syscall};
use syscalls::Sysno;

use super::calls::{self, Direction};
use super::holders::{End, serves};
use super::objects::{Objects, inode_in};
use super::process::LiveProcess;
use super::reading::Reading;
use super::tree;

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
