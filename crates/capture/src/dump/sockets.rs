//! The sockets of a network namespace, read once for all the processes in it.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};
use sys::proc::{Dir, Protocol, Socket};

/// Tables are used for this many times as long as they took to read, so small ones are always fresh.
const REUSE: u32 = 10;
const MOST_NAMESPACES: usize = 256;

/// Tables, and when they go stale.
type Slot = Arc<Mutex<Option<(Arc<Sockets>, Instant)>>>;

#[derive(Default)]
pub struct Namespaces(Mutex<FxHashMap<String, Slot>>);

impl Namespaces {
    pub fn of(&self, process: &Dir) -> Arc<Sockets> {
        let slot = process.link("ns/net").map_or_else(|_| Slot::default(), |namespace| self.slot(namespace));
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        let start = Instant::now();
        if let Some((sockets, _)) = slot.as_ref().filter(|(_, stale)| start < *stale) {
            return sockets.clone();
        }
        let sockets = Arc::new(Sockets::read(process));
        // A process that exits meanwhile has no tables to show.
        if process.link("ns/net").is_ok() {
            *slot = Some((sockets.clone(), start + start.elapsed() * (REUSE + 1)));
        }
        sockets
    }

    fn slot(&self, namespace: String) -> Slot {
        let mut slots = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if slots.len() >= MOST_NAMESPACES {
            slots.clear();
        }
        slots.entry(namespace).or_default().clone()
    }
}

pub struct Sockets {
    by_inode: FxHashMap<u64, Socket>,
    /// From each connected socket to its other end, where that is on this host.
    ip_peers: FxHashMap<u64, u64>,
    unix_peers: OnceLock<FxHashMap<u64, u64>>,
    /// By their port, then by their whole address.
    listeners: FxHashMap<String, u64>,
    /// The local and remote addresses of the connections that no process has.
    unclaimed: FxHashSet<(String, String)>,
}

fn port(socket: &Socket) -> &str {
    socket.local.rsplit(':').next().unwrap_or_default()
}

impl Sockets {
    fn read(process: &Dir) -> Self {
        let mut sockets = process.sockets();
        // Those that are closed or not yet accepted belong to nobody.
        let unclaimed =
            sockets.extract_if(.., |it| it.inode == 0).filter_map(|it| Some((it.local, it.remote?))).collect();
        let connected = || {
            sockets
                .iter()
                .filter_map(|it| Some((it.protocol == Protocol::Tcp, &it.local, it.remote.as_ref()?, it.inode)))
        };
        let by_ends: FxHashMap<_, _> =
            connected().map(|(is_tcp, local, remote, inode)| ((is_tcp, local, remote), inode)).collect();
        let ip_peers = connected()
            .filter_map(|(is_tcp, local, remote, inode)| Some((inode, *by_ends.get(&(is_tcp, remote, local))?)));
        let listeners = sockets.iter().filter(|socket| socket.listening && socket.protocol == Protocol::Tcp);
        Self {
            ip_peers: ip_peers.collect(),
            unix_peers: OnceLock::new(),
            listeners: listeners.flat_map(|it| [(port(it).into(), it.inode), (it.local.clone(), it.inode)]).collect(),
            unclaimed,
            by_inode: sockets.into_iter().map(|socket| (socket.inode, socket)).collect(),
        }
    }

    pub fn get(&self, inode: u64) -> Option<&Socket> {
        self.by_inode.get(&inode)
    }

    /// The inode of the other end of one of the process's sockets, if that is on this host.
    pub fn peer(&self, process: &Dir, inode: u64) -> Option<u64> {
        let peers = match self.get(inode)?.protocol {
            Protocol::Unix => self.unix_peers.get_or_init(|| sys::unix_peers(process).into_iter().flatten().collect()),
            _ => &self.ip_peers,
        };
        peers.get(&inode).copied()
    }

    /// The inode of the listener that has yet to accept this connection.
    pub fn listener_behind(&self, inode: u64) -> Option<u64> {
        let socket = self.get(inode)?;
        let remote = socket.remote.as_ref()?;
        self.unclaimed.get(&(remote.clone(), socket.local.clone()))?;
        self.listeners.get(remote).or_else(|| self.listeners.get(remote.rsplit(':').next()?)).copied()
    }

    /// Whether the socket was connected to a server, as opposed to listening or accepted. Nothing for one of a pair.
    pub fn is_client(&self, process: &Dir, inode: u64) -> Option<bool> {
        let socket = self.get(inode)?;
        if socket.protocol == Protocol::Unix {
            // An accepted socket bears its listener's path.
            let has_named_peer = || self.get(self.peer(process, inode)?).filter(|peer| !peer.local.is_empty());
            return if socket.local.is_empty() { has_named_peer().map(|_| true) } else { Some(false) };
        }
        Some(socket.remote.is_some() && !self.listeners.contains_key(port(socket)))
    }
}
