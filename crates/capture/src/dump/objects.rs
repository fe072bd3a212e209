//! The files, pipes and sockets that threads wait on, and their kernel stacks, in words.

use std::cell::OnceCell;

use model::{Memory, Name};
use rustc_hash::{FxHashMap, FxHashSet};
use sys::UnixPeers;
use sys::proc::{Dir, Protocol, Socket, Syscall};

use super::calls::{self, Direction};

const MOST_LISTED: usize = 3;

/// Describes the descriptors of one process. The socket tables are read once, and only if a socket is met.
pub struct Objects<'a> {
    process: &'a Dir,
    sockets: OnceCell<FxHashMap<u64, Socket>>,
    listening_ports: OnceCell<FxHashSet<String>>,
    unix_peers: OnceCell<Option<UnixPeers>>,
}

fn port(socket: &Socket) -> &str {
    socket.local.rsplit(':').next().unwrap_or_default()
}

/// The inode in a link such as `pipe:[123]`.
pub fn inode_in(link: &str, kind: &str) -> Option<u64> {
    link.strip_prefix(kind)?.strip_prefix(":[")?.strip_suffix(']')?.parse().ok()
}

impl<'a> Objects<'a> {
    pub fn new(process: &'a Dir) -> Self {
        Self { process, sockets: OnceCell::new(), listening_ports: OnceCell::new(), unix_peers: OnceCell::new() }
    }

    /// What the call waits on, through an epoll instance too.
    pub fn descriptors(&self, syscall: &Syscall, memory: &dyn Memory) -> Vec<(u32, Direction)> {
        match calls::is_epoll(syscall) {
            true => calls::watched_by(self.process, syscall.arguments[0] as u32),
            false => calls::descriptors(syscall, memory),
        }
    }

    fn sockets(&self) -> &FxHashMap<u64, Socket> {
        self.sockets.get_or_init(|| self.process.sockets().into_iter().map(|socket| (socket.inode, socket)).collect())
    }

    /// The inode of a socket's other end, if that is on this host.
    pub fn peer(&self, inode: u64) -> Option<u64> {
        let socket = self.sockets().get(&inode).filter(|socket| !socket.listening)?;
        if socket.protocol == Protocol::Unix {
            return self.unix_peers.get_or_init(|| UnixPeers::of(self.process).ok()).as_ref()?.peer(inode);
        }
        let remote = socket.remote.as_ref()?;
        let mirrors = |other: &&Socket| other.local == *remote && other.remote.as_ref() == Some(&socket.local);
        self.sockets().values().find(mirrors).map(|other| other.inode).filter(|&inode| inode != 0)
    }

    /// Whether the socket was connected to a server, as opposed to listening or accepted. Nothing for one of a pair.
    pub fn is_client(&self, inode: u64) -> Option<bool> {
        let socket = self.sockets().get(&inode)?;
        if socket.protocol == Protocol::Unix {
            // An accepted socket bears its listener's path.
            let has_named_peer = || self.sockets().get(&self.peer(inode)?).filter(|peer| !peer.local.is_empty());
            return if socket.local.is_empty() { has_named_peer().map(|_| true) } else { Some(false) };
        }
        let ports = self.listening_ports.get_or_init(|| {
            let listeners = self.sockets().values().filter(|it| it.listening && it.protocol == Protocol::Tcp);
            listeners.map(|listener| port(listener).into()).collect()
        });
        Some(socket.remote.is_some() && !ports.contains(port(socket)))
    }

    pub fn of(&self, syscall: &Syscall, memory: &dyn Memory) -> Option<String> {
        let descriptors = self.descriptors(syscall, memory);
        let mut words: Vec<_> = descriptors.iter().take(MOST_LISTED).filter_map(|&(fd, _)| self.describe(fd)).collect();
        match descriptors.len().saturating_sub(MOST_LISTED) {
            0 => {}
            _ if calls::is_cut(&descriptors) => words.push("and many more".into()),
            more => words.push(format!("and {more} more")),
        }
        if words.is_empty() { calls::path(syscall, memory) } else { Some(words.join(", ")) }
    }

    fn describe(&self, fd: u32) -> Option<String> {
        let link = self.process.link(&format!("fd/{fd}")).ok()?;
        let Some(socket) = inode_in(&link, "socket").and_then(|inode| self.sockets().get(&inode)) else {
            return Some(link.strip_prefix("anon_inode:").map_or(&*link, |kind| kind.trim_matches(['[', ']'])).into());
        };
        let protocol = match socket.protocol {
            Protocol::Tcp => "tcp",
            Protocol::Udp => "udp",
            Protocol::Unix => "unix",
        };
        Some(match &socket.remote {
            Some(remote) => format!("{protocol} {} → {remote}", socket.local),
            None if socket.listening => format!("{protocol} {} (listening)", socket.local),
            None if socket.local.is_empty() => format!("{protocol} {link}"),
            None => format!("{protocol} {}", socket.local),
        })
    }
}

/// The whole stack for root, and for others the one function that the thread sleeps in.
pub fn kernel_stack(thread: &Dir) -> Vec<Name> {
    match thread.kernel_stack() {
        // Each line is like `[<0>] pipe_read+0x2f4/0x4a0`.
        Ok(text) => text.lines().filter_map(|line| Some(line.split_once("] ")?.1.split('+').next()?.into())).collect(),
        Err(_) => thread.wait_channel().into_iter().filter(|name| name.len() > 1).map(Name::from).collect(),
    }
}
