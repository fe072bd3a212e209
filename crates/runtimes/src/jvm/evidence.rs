//! What a snapshot keeps of Java's threads.

use serde::{Deserialize, Serialize};

pub const RUNTIME: &str = "jvm";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum On {
    Monitor,
    /// One of `java.util.concurrent.locks`.
    Lock,
    /// The write lock of a pair, which readers hold.
    Readers,
    Join,
    /// Its owner runs it.
    Future,
    /// Its owners are the workers of the pool in whose queue it stands.
    QueuedFuture,
    /// Another thread runs the static initialiser of a class.
    Class,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Owner {
    Thread(u32),
    Ended,
    /// A virtual thread.
    Unread,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Awaited<S> {
    pub on: On,
    /// A class's short name, or `monitor`.
    pub noun: S,
    pub name: Option<S>,
    pub owners: Vec<Owner>,
    pub is_inferred: bool,
}

#[derive(Serialize, Deserialize)]
pub struct JavaThread<S> {
    pub tid: u32,
    pub is_daemon: bool,
    /// A safepoint has to wait for it.
    pub is_unsafe: bool,
    pub awaits: Option<Awaited<S>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Evidence<S> {
    /// Empty where they could not be read.
    pub threads: Vec<JavaThread<S>>,
    /// The number of the safepoint that the machine is trying to reach.
    pub safepoint: Option<u64>,
    pub has_virtual_threads: bool,
}
