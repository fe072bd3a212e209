//! What is at the other end of the pipes and sockets that a sampled thread waits on.

use std::os::unix::fs::PermissionsExt;

use model::profile::{Awaiting, On};
use rustc_hash::FxHashMap;
use sys::perf::sampling::now;
use sys::proc::{Dir, Syscall};

use super::budget::Budget;
use crate::dump::calls::{self, Direction};
use crate::dump::objects::inode_in;
use crate::dump::sockets::Namespaces;
use crate::space::Live;

/// Processes come and go, and an inode's number is used again.
const KNOWN_FOR_NS: u64 = 2_000_000_000;
const MOST_KNOWN: usize = 1 << 14;
const MOST_POLLED: usize = 32;
const LONGEST_SEARCH_NS: u64 = 20_000_000;

pub struct Channels {
    budget: Budget,
    namespaces: Namespaces,
    /// By pid, link and direction, each with when it was read.
    known: FxHashMap<(u32, String, Direction), (u64, Awaiting)>,
    /// By pid and stack pointer, the last answer. Connections may come faster than their tables can be read.
    by_place: FxHashMap<(u32, u64), Awaiting>,
}

/// One thread's wait.
pub struct Call<'a> {
    pub pid: u32,
    pub live: &'a Live,
    pub syscall: &'a Syscall,
    pub sp: u64,
    /// The kernel says that it waits on a pipe, which a named one's path does not.
    pub is_in_pipe: bool,
}

impl Channels {
    pub fn new() -> Self {
        let (namespaces, known, by_place) = Default::default();
        Self { budget: Budget::new(100, 30_000_000), namespaces, known, by_place }
    }

    /// `job` lists the sampled processes.
    pub fn explain(&mut self, call: &Call, job: &dyn Fn() -> Vec<u32>) -> Option<Awaiting> {
        if self.known.len().max(self.by_place.len()) > MOST_KNOWN {
            (self.known, self.by_place) = Default::default();
        }
        let is_epoll = calls::is_epoll(call.syscall);
        let descriptors = match is_epoll {
            true => calls::watched_by(&call.live.dir, call.syscall.arguments[0] as u32),
            false => calls::descriptors(call.syscall, call.live),
        };
        match descriptors.len() {
            0 if !is_epoll => return calls::is_poll(call.syscall).then(|| Awaiting::new(On::Time)),
            // Only a server has so many.
            0 | MOST_POLLED.. => return Some(Awaiting { is_inferred: true, ..Awaiting::new(On::Client) }),
            _ => {}
        }
        let ends = descriptors.iter().map(|&(fd, direction)| self.end(call, fd, direction, job));
        match ends.collect::<Option<Vec<_>>>().map(joined) {
            Some(awaiting) if awaiting.on == On::Unknown => None,
            Some(awaiting) => {
                self.by_place.insert((call.pid, call.sp), awaiting.clone());
                Some(awaiting)
            }
            None => self.by_place.get(&(call.pid, call.sp)).map(|last| Awaiting { is_inferred: true, ..last.clone() }),
        }
    }

    /// Nothing if it could not be read in time.
    fn end(&mut self, call: &Call, fd: u32, direction: Direction, job: &dyn Fn() -> Vec<u32>) -> Option<Awaiting> {
        let link = call.live.dir.link(&format!("fd/{fd}")).ok()?;
        let is_channel = link.starts_with("pipe:") || link.starts_with("socket:") || call.is_in_pipe;
        if !is_channel {
            let is_terminal = ["/dev/pts/", "/dev/tty", "/dev/console"].iter().any(|start| link.starts_with(start));
            return Some(Awaiting::new(match link.strip_prefix("anon_inode:") {
                Some("[eventfd]") => On::Signal,
                Some("[timerfd]") => On::Time,
                Some("[signalfd]" | "inotify") => On::Client,
                None if is_terminal && direction == Direction::In => On::Client,
                _ => On::Unknown,
            }));
        }
        let key = (call.pid, link, direction);
        if self.known.get(&key).is_none_or(|known| now() > known.0 + KNOWN_FOR_NS)
            && let Some(Some(read)) = self.budget.spend(|| read(&self.namespaces, call, &key.1, direction, &job()))
        {
            self.known.insert(key.clone(), (now(), read));
        }
        self.known.get(&key).map(|known| known.1.clone())
    }
}

fn read(namespaces: &Namespaces, call: &Call, link: &str, direction: Direction, job: &[u32]) -> Option<Awaiting> {
    let process = &call.live.dir;
    let channel = if direction == Direction::Out { On::Room } else { On::Data };
    let Some(inode) = inode_in(link, "socket") else {
        let name = link.starts_with('/').then(|| link.into());
        let processes = holders(job, link, if direction == Direction::Out { 0o400 } else { 0o200 });
        return Some(Awaiting { name, ..within(call.pid, channel, processes) });
    };
    let sockets = namespaces.of(process);
    let (socket, peer) = (sockets.get(inode)?, sockets.peer(process, inode));
    let processes = peer.map(|peer| holders(job, &format!("socket:[{peer}]"), 0o600)).unwrap_or_default();
    let name = socket.remote.as_deref().or_else(|| Some(&sockets.get(peer?)?.local)).map(Into::into);
    Some(match sockets.is_client(process, inode) {
        Some(true) => Awaiting { name, processes, ..Awaiting::new(On::Server) },
        // A client that does not take its answer holds the job up as a server does.
        Some(false) if direction == Direction::Out && processes.is_empty() => {
            Awaiting { name: name.filter(|name: &model::Name| !name.is_empty()), ..Awaiting::new(On::Server) }
        }
        Some(false) if processes.is_empty() => Awaiting::new(On::Client),
        _ => within(call.pid, channel, processes),
    })
}

/// A channel that only its own process has is how one thread wakes another.
fn within(pid: u32, on: On, mut processes: Vec<u32>) -> Awaiting {
    if processes == [pid] && on == On::Data {
        return Awaiting::new(On::Signal);
    } else if processes.len() > 1 {
        processes.retain(|&holder| holder != pid);
    }
    Awaiting { processes, ..Awaiting::new(on) }
}

/// The processes that have the file open with one of these permissions, which its link's own mode tells.
fn holders(job: &[u32], link: &str, mode: u32) -> Vec<u32> {
    let deadline_ns = now() + LONGEST_SEARCH_NS;
    let holds = |&pid: &u32| {
        let Ok(dir) = Dir::of(pid) else { return false };
        let fds = dir.numbers_in("fd").unwrap_or_default().into_iter().take_while(|_| now() < deadline_ns);
        let mut same = fds.map(|fd| format!("fd/{fd}")).filter(|fd| dir.link(fd).is_ok_and(|found| found == link));
        same.any(|fd| dir.path(&fd).symlink_metadata().is_ok_and(|link| link.permissions().mode() & mode != 0))
    };
    job.iter().copied().take_while(|_| now() < deadline_ns).filter(holds).collect()
}

/// A wait on several channels. An event loop always has one of its own, which says nothing beside the others.
fn joined(mut ends: Vec<Awaiting>) -> Awaiting {
    let has = |ends: &[Awaiting], on| ends.iter().any(|end| end.on == on);
    if has(&ends, On::Client) {
        // It may be waiting for either.
        return Awaiting::new(if has(&ends, On::Server) { On::Unknown } else { On::Client });
    }
    let telling = [On::Server, On::Room, On::Data, On::Unknown, On::Time].into_iter().find(|&on| has(&ends, on));
    ends.retain(|end| telling.is_none_or(|on| end.on == on));
    let mut processes: Vec<u32> = ends.iter().flat_map(|end| &end.processes).copied().collect();
    processes.sort_unstable();
    processes.dedup();
    let first = ends.first().cloned().unwrap_or_default();
    let name = first.name.clone().filter(|_| ends.iter().all(|end| end.name == first.name));
    Awaiting { processes, name, ..first }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_waits_for_its_most_telling_channel() {
        let on = |ends: &[On]| joined(ends.iter().map(|&on| Awaiting::new(on)).collect()).on;
        assert_eq!(on(&[On::Signal, On::Server]), On::Server);
        assert_eq!(on(&[On::Signal, On::Client]), On::Client);
        assert_eq!(on(&[On::Signal, On::Client, On::Server]), On::Unknown);
        assert_eq!(on(&[On::Signal]), On::Signal);
    }
}
