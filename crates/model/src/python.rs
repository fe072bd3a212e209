//! What a dump reads from a Python interpreter besides frames. It holds no value of the program but loop counters.

use serde::{Deserialize, Serialize};

use crate::frame::{Name, Stack};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PythonProcess {
    /// Such as `3.12.4`, or `3.14.0t` when free-threaded.
    pub version: String,
    /// The binary that holds the interpreter, as [`Frame::module`](crate::Frame::module) names it.
    pub module: Name,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<Pool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<Task>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct PythonThread {
    /// The name that `threading` has for it.
    pub name: Option<String>,
    pub daemon: bool,
    pub gil: Option<Gil>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<PythonWait>,
    /// The function of `torch.distributed` that it is in, such as `all_reduce`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collective: Option<Name>,
    /// Innermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<Counter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Gil {
    Holds,
    Waits,
}

/// An integer variable with a name such as `step` or `epoch`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Counter {
    pub function: Name,
    pub name: Name,
    pub value: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PythonWait {
    pub on: Awaited,
    /// The Python object's `id()`.
    pub object: Option<u64>,
    /// The variable that holds the object; the name of a thread or a module; `batch 3`.
    pub name: Option<String>,
    /// Who has to act for the wait to end. Absent where that cannot be known.
    pub owner: Option<Owner>,
    /// The owner is not recorded anywhere; it is the one thread inside a `with` block of the lock.
    pub inferred: bool,
}

impl PythonWait {
    pub fn new(on: Awaited, object: Option<u64>) -> Self {
        Self { on, object, name: None, owner: None, inferred: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Awaited {
    Lock,
    #[serde(rename = "rlock")]
    RLock,
    /// `Thread.join`, or the join of all threads at exit.
    Thread,
    Condition,
    Event,
    Semaphore,
    Barrier,
    QueueGet,
    QueuePut,
    QueueJoin,
    /// A future that is running; the owner is its worker.
    Future,
    /// A future that no worker has taken.
    QueuedFuture,
    /// Several, in `wait` or `as_completed`.
    Futures,
    /// A result from a `multiprocessing.Pool`.
    PoolResult,
    /// The lock of a module that another thread is importing.
    Import,
    /// The next batch of a DataLoader; the owner is the worker process that owes it.
    Batch,
}

impl Awaited {
    /// As a Python programmer would say it.
    pub fn label(self) -> &'static str {
        match self {
            Self::Lock => "Lock",
            Self::RLock => "RLock",
            Self::Thread => "Thread.join",
            Self::Condition => "Condition.wait",
            Self::Event => "Event.wait",
            Self::Semaphore => "Semaphore.acquire",
            Self::Barrier => "Barrier.wait",
            Self::QueueGet => "Queue.get",
            Self::QueuePut => "Queue.put",
            Self::QueueJoin => "Queue.join",
            Self::Future | Self::QueuedFuture => "Future.result",
            Self::Futures => "futures.wait",
            Self::PoolResult => "AsyncResult.get",
            Self::Import => "import",
            Self::Batch => "DataLoader.__next__",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Owner {
    /// The tid of a thread of the same process.
    Thread(u32),
    /// A pid.
    Process(u32),
    /// A thread that has exited, or that a fork left behind.
    Exited,
}

/// An executor of `concurrent.futures`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pool {
    pub name: String,
    /// Work that no worker has taken. For processes, the unfinished work beyond one item each.
    pub queued: Option<u64>,
    pub workers: Vec<Worker>,
    /// The pids of the workers, if they are processes.
    pub processes: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worker {
    pub tid: u32,
    /// It is inside a work item.
    pub busy: bool,
}

/// A suspended asyncio task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    /// The object's `id()`.
    #[serde(default)]
    pub id: u64,
    pub name: String,
    /// The await chain, innermost first.
    pub frames: Stack,
    /// The names of the unfinished tasks that it awaits, alone or through `gather`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaits: Vec<String>,
}

/// The frame in a profile that stands for the cycle collector, where its functions have no names.
pub const COLLECTING: &str = "[garbage collection]";

/// Whether a Python frame's file is part of Python itself.
pub fn is_standard_library(file: &str) -> bool {
    file.starts_with("<frozen ")
        || (["/lib/python3", "/lib64/python3"].iter().any(|folder| file.contains(folder))
            && !file.contains("-packages/"))
}
