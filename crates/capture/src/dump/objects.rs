//! The files, pipes and sockets that threads wait on, and their kernel stacks, in words.

use std::cell::OnceCell;
use std::sync::Arc;

use model::{Memory, Name, Traffic};
use sys::TcpQuery;
use sys::proc::{Dir, Protocol, Syscall};

use super::calls::{self, Direction};
use super::sockets::{Namespaces, Sockets};

const MOST_LISTED: usize = 3;

/// Describes the descriptors of one process. The socket tables are read once, and only if a socket is met.
pub struct Objects<'a> {
    process: &'a Dir,
    namespaces: &'a Namespaces,
    sockets: OnceCell<Arc<Sockets>>,
    tcp: OnceCell<Option<TcpQuery>>,
}

/// The inode in a link such as `pipe:[123]`.
pub fn inode_in(link: &str, kind: &str) -> Option<u64> {
    link.strip_prefix(kind)?.strip_prefix(":[")?.strip_suffix(']')?.parse().ok()
}

impl<'a> Objects<'a> {
    pub fn new(process: &'a Dir, namespaces: &'a Namespaces) -> Self {
        Self { process, namespaces, sockets: OnceCell::new(), tcp: OnceCell::new() }
    }

    /// What the call waits on, through an epoll instance too.
    pub fn descriptors(&self, syscall: &Syscall, memory: &dyn Memory) -> Vec<(u32, Direction)> {
        match calls::is_epoll(syscall) {
            true => calls::watched_by(self.process, syscall.arguments[0] as u32),
            false => calls::descriptors(syscall, memory),
        }
    }

    fn sockets(&self) -> &Sockets {
        self.sockets.get_or_init(|| self.namespaces.of(self.process))
    }

    pub fn peer(&self, inode: u64) -> Option<u64> {
        self.sockets().peer(self.process, inode)
    }

    pub fn listener_behind(&self, inode: u64) -> Option<u64> {
        self.sockets().listener_behind(inode)
    }

    pub fn traffic(&self, inode: u64) -> Option<Traffic> {
        let socket = self.sockets().get(inode).filter(|socket| socket.protocol == Protocol::Tcp)?;
        let (local, remote) = (socket.local.parse().ok()?, socket.remote.as_ref()?.parse().ok()?);
        let found = self.tcp.get_or_init(|| TcpQuery::beside(self.process).ok()).as_ref()?.details(local, remote)?;
        let sys::TcpDetails { send_queue, receive_queue, sent_ms_ago, received_ms_ago } = found;
        Some(Traffic { send_queue, receive_queue, sent_ms_ago, received_ms_ago })
    }

    pub fn is_client(&self, inode: u64) -> Option<bool> {
        self.sockets().is_client(self.process, inode)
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
        let Some(socket) = inode_in(&link, "socket").and_then(|inode| self.sockets().get(inode)) else {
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
        Ok(text) => {
            let functions = text.lines().filter_map(|line| line.split_once("] ")?.1.split('+').next());
            // Every stack on arm64 begins so, and on old kernels each ends in an address that is none.
            functions.filter(|&name| name != "__switch_to" && !name.starts_with("0x")).map(Name::from).collect()
        }
        Err(_) => thread.wait_channel().into_iter().filter(|name| name.len() > 1).map(Name::from).collect(),
    }
}
