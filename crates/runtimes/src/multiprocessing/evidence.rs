//! What is kept of one process. Semaphores are known by their inodes, which are the same in every process, and pids
//! are those that the process sees.

use model::Death;
use serde::{Deserialize, Serialize};

pub const RUNTIME: &str = "multiprocessing";

/// `Text` is owned as it is read, and borrowed from the record afterwards.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence<Text> {
    /// multiprocessing started it, so its parent has its locks too.
    pub is_child: bool,
    /// Those that are taken and waited for, by anyone.
    pub contended: Vec<(u64, Hold)>,
    pub waits: Vec<Waiting<Text>>,
    /// Threads inside `Condition.wait`, with the semaphore on which each says that it has woken.
    pub sleepers: Vec<(u32, u64)>,
    pub pools: Vec<Pool>,
    pub workers: Vec<Worker>,
    pub deaths: Vec<Death>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hold {
    No,
    /// With the thread that took it, if that lives.
    Yes(Option<u32>),
    /// Its object was not found.
    Unknown,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Waiting<Text> {
    pub tid: u32,
    pub on: On,
    pub name: Option<Text>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum On {
    Lock(u64),
    /// One that is used as a lock with several places.
    Permit(u64),
    /// Its turn to read from a queue.
    Turn(u64),
    /// Room in a queue.
    Room,
    /// The sleepers that it has woken.
    Sleepers(u64),
    Signal(Signal),
    Process(u32),
    Results {
        pool: u64,
        jobs: Vec<u64>,
    },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Signal {
    Event,
    Condition,
    Barrier,
    Semaphore,
    QueueJoin,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    /// That of its queue of tasks.
    pub key: u64,
    /// Empty for a pool of threads.
    pub pids: Vec<u32>,
    /// Its own threads, and those of them that are in the program's code.
    pub helpers: Vec<u32>,
    pub busy_helpers: Vec<u32>,
    pub lacks_collector: bool,
    /// Its workers are meant to live for as long as it does.
    pub keeps_workers: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    pub tid: u32,
    pub pool: u64,
    pub job: Option<u64>,
    /// Which of the job's tasks it has.
    #[serde(default)]
    pub part: Option<u64>,
    pub is_idle: bool,
}
