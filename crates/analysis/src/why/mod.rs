//! Who waits for whom, and the verdict on it.
//!
//! Each thread becomes a [`Node`] with what it did ([`Activity`]) and whom it needs ([`Need`]). Following each
//! thread's likeliest target ends in a cycle or at a root, and each of those that anyone depends on is a [`Finding`].

mod activity;
mod findings;
mod gpu;
mod graph;
mod needs;
mod ranks;
mod roots;

use std::sync::Arc;
use std::time::Duration;

pub use activity::Activity;
use model::python::{Awaited, Pool};
use model::{Process, Snapshot, Thread, Via};
pub use ranks::Collective;
use serde::Serialize;

/// From the least pressing to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Idle,
    Progressing,
    Unknown,
    Stuck,
    Deadlock,
}

/// A place in [`Diagnosis::nodes`].
pub type Id = usize;

pub struct Node<'a> {
    pub process: &'a Process,
    pub thread: &'a Thread,
    pub activity: Activity,
    pub need: Option<Need>,
    pub collective: Option<Collective<'a>>,
    /// The target to follow.
    pub next: Option<Id>,
    /// No thread that could end its wait can itself ever move.
    pub is_unwakeable: bool,
    /// It is the first thread of the outermost process of its rank.
    pub is_first_of_rank: bool,
    /// The process's place in the snapshot.
    process_index: usize,
}

/// A wait that lasted through the whole watch.
#[derive(Clone, Debug)]
pub struct Need {
    pub kind: Kind,
    /// The threads that can end it. Where any thread of a process can, the likeliest stands for them.
    pub targets: Arc<[Id]>,
    pub is_inferred: bool,
    /// Any thread in the targets' processes can end it.
    is_by_process: bool,
    /// Something that was not read can end it too.
    is_open: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Native(Via),
    Python(Awaited),
    Gil,
    Collective,
}

/// How much a long wait of some kind says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Waiting for work is what an idle thread does.
    Work,
    /// Waiting for a thread or a child to finish may rightly last for ever.
    Completion,
    /// Nobody means to wait long for a lock, a batch or a collective.
    Prompt,
}

impl Kind {
    pub fn urgency(self) -> Urgency {
        use {Awaited::*, Via::*};
        match self {
            Self::Native(Mutex | RwLock | FileLock | PipeWrite | SocketWrite) => Urgency::Prompt,
            Self::Python(Lock | RLock | Import | Batch) | Self::Gil | Self::Collective => Urgency::Prompt,
            Self::Native(Join | Child) | Self::Python(Thread | Future | QueuedFuture) => Urgency::Completion,
            _ => Urgency::Work,
        }
    }
}

/// Why the threads at the end of some waits do not act.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause<'a> {
    /// The culprits wait for each other.
    Cycle,
    Busy,
    /// It wakes and does a little, so it may only be slow.
    Creeping,
    /// It sleeps, and another thread of its process is busy.
    HasBusySibling,
    /// It waits for something that was not seen, or sleeps.
    Blocked,
    Unwakeable,
    /// It waits for a server that was not read: for an answer, or for work.
    Server,
    /// It blocks in a callback or a coroutine, so no other task of its asyncio loop can run.
    BlocksEventLoop,
    Stopped,
    Uninterruptible,
    Spins,
    Exited,
    /// The lock's owner is gone; with its tid where that is known.
    OwnerGone(Option<u32>),
    OwnerUnknown,
    /// It is in another collective than most ranks.
    Departs,
    /// Every rank is in the same collective.
    AllRanksAgree,
    /// Every rank that was read is in the same collective, and these were not read.
    RanksNotRead(Vec<u32>),
    /// Work is queued while no worker has any.
    PoolAsleep(&'a Pool),
    /// The names of asyncio tasks that await each other.
    TaskCycle(Vec<&'a str>),
    /// Work on a GPU stream does not end.
    Gpu,
    /// Its stack could not be read.
    Unread,
}

#[derive(Clone, Debug)]
pub struct Finding<'a> {
    pub verdict: Verdict,
    pub cause: Cause<'a>,
    /// The likeliest first; for a cycle, in order of waiting.
    pub culprits: Vec<Id>,
    /// Every thread that is held up, apart from the culprits.
    pub waiters: Vec<Id>,
    /// The longest chain of them, from its far end. All on one step wait for the first on the next.
    pub chain: Vec<Vec<Id>>,
}

pub struct Diagnosis<'a> {
    pub snapshot: &'a Snapshot,
    pub nodes: Vec<Node<'a>>,
    pub verdict: Verdict,
    /// The most pressing first. One that bears the verdict is first, unless nobody waits for anybody.
    pub findings: Vec<Finding<'a>>,
    /// The shortest time that any process was watched; absent if one was seen only once.
    pub watched: Option<Duration>,
}

pub fn diagnose(snapshot: &Snapshot) -> Diagnosis<'_> {
    let nodes = snapshot.processes.iter().enumerate().flat_map(|(process_index, process)| {
        process.threads.iter().map(move |thread| Node {
            activity: Activity::of(process, thread),
            need: None,
            collective: None,
            next: None,
            is_unwakeable: false,
            is_first_of_rank: false,
            process,
            thread,
            process_index,
        })
    });
    let mut graph = graph::Graph::new(snapshot, nodes.collect());
    needs::add(&mut graph);
    let mut findings = ranks::add(&mut graph);
    graph.mark_unwakeable();
    graph.choose_targets();
    findings.extend(findings::find(&mut graph));
    findings.sort_by_key(|finding| std::cmp::Reverse((finding.verdict, finding.waiters.len())));

    let watched = snapshot.processes.iter().map(|process| process.watch.map(|watch| watch.duration_ms)).min().flatten();
    let unhindered = match () {
        _ if graph.is_anything_moving() => Verdict::Progressing,
        _ if watched.is_none() || !snapshot.failures.is_empty() => Verdict::Unknown,
        _ => Verdict::Idle,
    };
    let verdict = findings.first().map_or(unhindered, |finding| finding.verdict);
    Diagnosis { snapshot, nodes: graph.nodes, verdict, findings, watched: watched.map(Duration::from_millis) }
}
