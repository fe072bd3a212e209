//! What a diagnosis says.

use facts::{Id, Pool};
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

/// Why the actors at the end of some waits do not act.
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
    /// It rests in a way that says neither that it waits for work nor that it does not.
    NotUnderstood,
    Unwakeable,
    /// Its runtime has told why its wait cannot end.
    Trapped,
    /// It is busy, and nothing shows that it gets on.
    InRut,
    /// It only sleeps and wakes, which is how a program polls, and also how it paces itself.
    Polls,
    /// It waits for a server that was not read: for an answer, or for work.
    Server,
    /// It listens for requests, which the others wait to be handed.
    Serving,
    /// No other task of this scheduler can run until it goes on.
    BlocksTasks(&'static str),
    Stopped,
    Uninterruptible,
    Spins,
    Exited,
    /// The lock's owner is gone; with its tid where that is known.
    OwnerGone(Option<u32>),
    OwnerUnknown,
    /// It takes part in another way than most ranks.
    Departs,
    /// Every member has entered the same operation.
    AllEntered,
    /// Nothing was read of the rank.
    RankMissing,
    /// Only its dump was read, which does not show what it does.
    OnlyDumped,
    /// Work is queued while no worker has any.
    PoolAsleep(Pool<'a>),
    /// Work on a GPU stream does not end.
    Gpu,
    /// An error has killed the GPU context on which it queued work.
    GpuFailed,
    /// It waits for a GPU, and nothing tells for what.
    GpuUnseen,
    /// Its stack could not be read.
    Unread,
}

#[derive(Clone, Debug)]
pub struct Finding<'a> {
    pub verdict: Verdict,
    pub rule: &'static str,
    pub cause: Cause<'a>,
    /// The likeliest first; for a cycle, in order of waiting.
    pub culprits: Vec<Id>,
    /// Everyone who is held up, apart from the culprits, the nearest first.
    pub waiters: Vec<Id>,
    /// The longest chain of them, from its far end. All on one step wait for the first on the next.
    pub chain: Vec<Vec<Id>>,
}

/// What can be said of a job apart from its findings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unhindered {
    /// Something that was asked for could not be read.
    PartlyRead,
    Moves,
    SeenOnce,
    /// Waits of this kind are not read.
    HasUnreadWaits(&'static str),
    WaitsForWork,
}

impl Unhindered {
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Moves => Verdict::Progressing,
            Self::WaitsForWork => Verdict::Idle,
            Self::PartlyRead | Self::SeenOnce | Self::HasUnreadWaits(_) => Verdict::Unknown,
        }
    }

    pub fn rule(self) -> &'static str {
        match self {
            Self::PartlyRead => "partly-read",
            Self::Moves => "job-moves",
            Self::SeenOnce => "seen-once",
            Self::HasUnreadWaits(_) => "unread-waits",
            Self::WaitsForWork => "all-wait-for-work",
        }
    }
}
