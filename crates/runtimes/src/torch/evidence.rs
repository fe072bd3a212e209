//! What is kept of a rank. Snapshots store it, so a field keeps its name and its meaning.

use compact_str::CompactString;
use facts::Members;
use serde::{Deserialize, Serialize};

pub const RUNTIME: &str = "torch";

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// A hash of where the job's ranks meet.
    pub job: Option<u64>,
    pub is_local: bool,
    /// It has a default process group.
    pub has_joined: bool,
    pub groups: Vec<Group>,
    /// The arguments of the calls of `torch.distributed` that threads are in.
    #[serde(skip_serializing_if = "is_default")]
    pub calls: Vec<Arguments>,
    /// One for each back end that has recorded anything.
    pub rings: Vec<Ring>,
    /// Why there are none.
    #[serde(skip_serializing_if = "is_default")]
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Group {
    pub name: String,
    pub members: Members,
    #[serde(skip_serializing_if = "is_default")]
    pub is_world: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Arguments {
    pub tid: u32,
    pub group: Option<String>,
    /// Of a group that is being made.
    pub members: Option<Members>,
    /// A rank of the job.
    pub peer: Option<u32>,
}

/// One Flight Recorder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ring {
    /// Tells it from the process's others.
    pub address: u64,
    /// How many entries it has ever taken.
    pub count: u64,
    pub oldest_pending: Option<u64>,
    pub usual_pause_ms: u64,
    /// It kept changing while it was read, so it has no entries.
    #[serde(skip_serializing_if = "is_default")]
    pub is_torn: bool,
    /// Unfinished entries may have been written over by later ones.
    #[serde(skip_serializing_if = "is_default")]
    pub is_overwritten: bool,
    /// Of each group the first that are pending, and the last that are not. The oldest first.
    pub entries: Vec<Entry>,
}

/// A large job has a million, so their short texts are kept inline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub id: u64,
    pub group: CompactString,
    #[serde(skip_serializing_if = "is_default")]
    pub label: CompactString,
    /// Such as `nccl:all_reduce` or `nccl:send 0->1`.
    pub name: CompactString,
    /// The group's counts of collectives and of transfers, this one included.
    pub collectives: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub transfers: u64,
    pub state: State,
    /// Milliseconds since the Unix epoch.
    pub created_ms: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub timeout_ms: u64,
    /// Its inputs, or its outputs if it has none.
    #[serde(skip_serializing_if = "is_default")]
    pub tensors: Vec<Tensor>,
    /// A place among the record's stacks.
    #[serde(skip_serializing_if = "is_default")]
    pub stack: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Pending,
    #[default]
    Completed,
    /// It is over, and the back end does not say whether it succeeded.
    Retired,
    /// It timed out or met an error.
    Failed,
}

/// A type and its sizes.
pub type Tensor = (CompactString, Vec<i64>);
