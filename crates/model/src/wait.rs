//! What a thread that is not running waits in, and who can end the wait.

use serde::{Deserialize, Serialize};

use crate::frame::Name;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Wait {
    /// Absent when the thread is blocked outside a system call, as in a page fault.
    pub syscall: Option<Name>,
    /// The file, pipe or socket of that call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    /// The call ends by itself within this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on: Option<Blocker>,
    /// Kernel functions, innermost first. Of threads in state S that share a stack, only the first has them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kernel_stack: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Blocker {
    pub via: Via,
    /// The lock's symbol or address, or the locked file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Any one of them can end the wait. Empty where that cannot be known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
    /// It waits on a connection that it made to a server, and for no client or terminal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_server: bool,
    /// It is not queued for the lock, but sleeps with the lock's file in hand.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_retried: bool,
    /// All that is outside are event counters, which a program keeps to wake itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_only_bells: bool,
    /// Known after a watch, where it waits on just one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connection: Option<Box<Connection>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Connection {
    /// The inode of its other end, if that is on this host.
    pub peer: Option<u64>,
    /// It still stands in the queue of a listener on this host.
    pub is_unaccepted: bool,
    /// Only TCP tells.
    pub traffic: Option<Traffic>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    /// Bytes that the peer has not acknowledged, and bytes that came and were not read.
    pub send_queue: u32,
    pub receive_queue: u32,
    /// Since the last byte of data each way. Absent if there has been none.
    pub sent_ms_ago: Option<u32>,
    pub received_ms_ago: Option<u32>,
}

impl Connection {
    /// Whether the next word is the peer's. The kernel's clock is coarse, so a tie counts.
    pub fn awaits_reply(&self) -> bool {
        let has_asked =
            |it: Traffic| it.sent_ms_ago.is_some_and(|sent| it.received_ms_ago.is_none_or(|got| sent <= got));
        self.is_unaccepted || self.traffic.is_none_or(has_asked)
    }
}

impl Blocker {
    pub fn new(via: Via) -> Self {
        let (name, holders, connection) = Default::default();
        Self { via, name, holders, connection, on_server: false, is_retried: false, has_only_bells: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Via {
    Mutex,
    #[serde(rename = "rwlock")]
    RwLock,
    Join,
    /// A condition variable, a semaphore, a barrier or any other futex that has no owner, within one process.
    Condition,
    /// The same in memory that processes share.
    SharedCondition,
    FileLock,
    PipeRead,
    PipeWrite,
    SocketRead,
    SocketWrite,
    /// `poll`, `select` or `epoll`.
    Poll,
    Child,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Holder {
    /// A tid, in whichever process of the host.
    Thread(u32),
    /// A pid.
    Process(u32),
    /// The tid of a thread that has exited, or that a fork left behind.
    Exited(u32),
    /// A client, a terminal, a timer, or a process that was not read.
    Outside,
}
