//! What a sampled wait was for, beyond its system call.

use serde::{Deserialize, Serialize};

use crate::frame::Name;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Awaiting {
    pub on: On,
    /// The variable, the locked file, or the server's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    /// The tid of the lock's holder at that moment, or of the thread that is to end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<u32>,
    /// The pids of the sampled processes that have the other end.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<u32>,
    /// The wait ends by itself.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_timed: bool,
    /// The holder was deduced, or the channel is taken to be like the last that was read in this place.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_inferred: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum On {
    Gil,
    Lock,
    /// The end of a thread.
    Thread,
    /// A futex that has no owner, or a channel by which a process wakes itself.
    Signal,
    /// Data in a pipe or a pair of sockets.
    Data,
    /// Room in one.
    Room,
    /// A connection that the process made.
    Server,
    /// A listener, a connection that it accepted, or a terminal.
    Client,
    /// Nothing but its timeout.
    Time,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Awaiting {
    pub fn new(on: On) -> Self {
        Self { on, ..Self::default() }
    }
}
