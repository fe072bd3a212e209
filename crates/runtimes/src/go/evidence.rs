//! What a snapshot keeps of goroutines, beyond what a dump shows of them.

use serde::{Deserialize, Serialize};

pub const RUNTIME: &str = "go";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum On {
    /// It runs, or is in a system call or in C.
    Thread,
    Ready,
    /// Its stack kept changing.
    Unread,
    Send,
    Receive,
    Select,
    /// `select {}`.
    Nothing,
    Mutex,
    Once,
    /// A writer waits for the writer before it, or for readers; a reader for a writer.
    WriteLock,
    Readers,
    ReadLock,
    WaitGroup,
    Cond,
    Sleep,
    Listener,
    Network,
    Other,
}

/// What can be let go of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Share {
    Whole,
    Reading,
    /// One count of a `WaitGroup`.
    Count,
}

impl On {
    /// What another goroutine has to let go of.
    pub fn needs(self) -> Option<Share> {
        match self {
            Self::Mutex | Self::Once | Self::WriteLock | Self::ReadLock => Some(Share::Whole),
            Self::Readers => Some(Share::Reading),
            Self::WaitGroup => Some(Share::Count),
            _ => None,
        }
    }

    pub fn is_channel(self) -> bool {
        matches!(self, Self::Send | Self::Receive | Self::Select)
    }

    pub fn noun(self) -> Option<&'static str> {
        Some(match self {
            Self::Send => "chan send",
            Self::Receive => "chan receive",
            Self::Select => "select",
            Self::Mutex => "sync.Mutex",
            Self::Once => "sync.Once",
            Self::WriteLock | Self::Readers | Self::ReadLock => "sync.RWMutex",
            Self::WaitGroup => "sync.WaitGroup",
            Self::Cond => "sync.Cond",
            Self::Sleep => "time.Sleep",
            _ => return None,
        })
    }
}

/// One goroutine. A program may have a million, so the fields have no names: its id, a hash of its place and one of its
/// variables, how often it has run (modulo 256), its wait, and the object of that or a sleep's milliseconds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Row(pub u64, pub u32, pub u32, pub u8, pub On, pub u64);

/// A goroutine whose code goes on to let go of something that it does not take first.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Hold {
    /// Zero where the code does not tell which.
    pub object: u64,
    pub share: Share,
    pub by: u64,
}

/// A goroutine whose objects are out of the reach of all that can run.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stranded {
    pub id: u64,
    /// Others like it that can reach them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub wakers: Vec<u64>,
    /// Its code comes back to the same wait.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_in_loop: bool,
    /// It waits for a value, or has calls to make afterwards.
    pub has_purpose: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, bound(deserialize = "S: Deserialize<'de> + Default"))]
pub struct Evidence<S> {
    /// In the order of the process's routines. Empty where they could not be read.
    pub rows: Vec<Row>,
    /// It changes when a goroutine starts, even one that has ended again.
    pub sum_of_ids: u64,
    pub counts_runs: bool,
    pub is_cut: bool,
    pub names: Vec<(u64, S)>,
    pub holds: Vec<Hold>,
    pub are_holds_whole: bool,
    pub stranded: Vec<Stranded>,
}
