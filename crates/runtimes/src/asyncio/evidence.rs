//! What is kept of a process's tasks. Tasks and locks are known by their `id()`.

use serde::{Deserialize, Serialize};

pub const RUNTIME: &str = "asyncio";

/// `Text` is owned as it is read, and borrowed from the record afterwards.
#[derive(Serialize, Deserialize)]
pub struct Evidence<Text> {
    pub tasks: Vec<Task<Text>>,
    pub submissions: Vec<Submission<Text>>,
}

#[derive(Serialize, Deserialize)]
pub struct Task<Text> {
    pub id: u64,
    /// A hash of its lines, and one of its future and its variables.
    pub lines: u32,
    pub state: u32,
    /// The thread that runs its loop.
    pub tid: Option<u32>,
    /// The loop runs until it ends.
    pub is_main: bool,
    pub on: On,
    pub name: Option<Text>,
    pub has_timeout: bool,
    /// The locks whose `with` and `async with` blocks it is in.
    pub holds: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum On {
    Lock(u64),
    Semaphore(u64),
    Event,
    Condition,
    Barrier,
    QueueGet,
    QueuePut,
    QueueJoin,
    /// For this many milliseconds in all.
    Sleep(u64),
    All(Vec<u64>),
    Any(Vec<u64>),
    /// The thread of an executor.
    Worker(u32),
    /// The end of a child process.
    Child(u32),
    /// One that the program made.
    Future,
    /// Something of the standard library's, such as a stream.
    Other,
}

/// A thread that waits for a coroutine which it has handed to a loop.
#[derive(Serialize, Deserialize)]
pub struct Submission<Text> {
    pub tid: u32,
    pub loop_tid: u32,
    /// Absent until the loop has taken it up.
    pub task: Option<u64>,
    pub function: Option<Text>,
}
