//! What each stream is doing.

use serde::{Deserialize, Serialize};

use super::kind::WorkKind;
use crate::frame::{Name, Stack};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub streams: Vec<Stream>,
    /// The threads that are inside an intercepted call.
    pub calls: Vec<OpenCall>,
    /// How old the probe's last answer from the runtime is, if it could not get a new one.
    pub stale_ms: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Fault>,
    pub events: Events,
    pub requests: Vec<Request>,
    /// Driver functions that the program looked up and the probe does not intercept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unknown_entry_points: Vec<EntryPoint>,
    /// The file that was kept when an allocation failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_snapshot: Option<String>,
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stream {
    /// From 1, in the order of first use.
    pub id: u32,
    pub handle: u64,
    /// Such as `CUDA default stream` or `OpenCL queue`.
    pub description: String,
    pub device: u32,
    /// Its CUDA context, by a number of the probe's own.
    pub context: Option<u32>,
    pub pending: u64,
    pub finished: u64,
    /// Work that the probe did not follow, as when the stream's ring was full.
    pub untracked: u64,
    /// The last error that the runtime gave for work on it.
    pub error: Option<i32>,
    /// How much work got an error for an answer, and so may never have run; and the first of it.
    pub failed: u64,
    pub failed_work: Vec<Work>,
    /// How old the last answer about its pending work is, if no new one came. That work may have ended since.
    pub stale_ms: Option<u64>,
    /// No marker follows its pending work yet, so that may have ended.
    pub unmarked: bool,
    /// The stream with unfinished work that the default stream's order makes this one wait for.
    pub behind_stream: Option<u32>,
    /// How long it had had work and finished none, at the runtime's last answer.
    pub stalled_ms: u64,
    /// The longest that it has done so before, and then gone on.
    pub longest_stall_ms: u64,
    /// How long ago its last work was seen to end.
    pub last_finished_ms: Option<u64>,
    pub oldest: Option<Work>,
    /// The last to finish, and those next behind the oldest; both in the order of queueing.
    pub recent: Vec<Work>,
    pub queued: Vec<Work>,
}

impl Stream {
    /// Why its pending work is no evidence that anything is unfinished.
    pub fn doubt(&self) -> Option<Doubt> {
        let stream = self.id;
        self.stale_ms
            .map(|age_ms| Doubt::Stale { stream, age_ms })
            .or(self.unmarked.then_some(Doubt::Unmarked { stream }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Doubt {
    Stale { stream: u32, age_ms: u64 },
    Unmarked { stream: u32 },
}

/// An error after which a CUDA context runs nothing more.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fault {
    pub device: u32,
    pub error: i32,
    pub name: Name,
    /// How much work had not been seen to end, and the oldest of it. The driver does not say which was to blame.
    pub in_flight: u64,
    pub work: Vec<Work>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Work {
    pub name: Name,
    pub kind: WorkKind,
    /// Since it was queued.
    pub age_ms: u64,
    pub tid: u32,
    pub call: Name,
    /// For a wait, the stream where its event was recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_for_stream: Option<u32>,
    /// The runtime says so. Only OpenCL can.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub not_started: bool,
    /// Another thread queued on the stream at the same moment, and the two may stand in the wrong order.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub order_uncertain: bool,
    /// How much later work shares its marker. The one that is unfinished may be any of them.
    #[serde(skip_serializing_if = "is_zero")]
    pub or_next: u64,
    /// It may be waiting for something that the probe did not follow.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub after_unseen: bool,
    /// The innermost frames of its launch.
    pub frames: Stack,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Work {
    /// `kernel gemm`, or the plain name of anything else.
    pub fn label(&self) -> String {
        match (self.kind, self.waits_for_stream) {
            (WorkKind::Kernel, _) => format!("kernel {}", self.name),
            (_, Some(stream)) => format!("a wait for stream {stream}"),
            _ => self.name.to_string(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenCall {
    pub tid: u32,
    pub name: Name,
    /// The stream that it is on or waits for, where it names one.
    pub stream: Option<u32>,
    /// As in [`Stream`], where it is known.
    pub context: Option<u32>,
    pub age_ms: u64,
}

/// The event manager's queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Events {
    pub pending: u64,
    /// CUDA events in the pool, and all that were ever made.
    pub free: u64,
    pub created: u64,
    pub oldest_age_ms: Option<u64>,
    pub callbacks_waiting: u64,
    pub poller_asleep: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub id: u64,
    /// `trace`, `calls` or `memory`.
    pub kind: String,
    pub client_pid: u32,
    pub age_ms: u64,
    pub remaining_ms: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct EntryPoint {
    pub name: String,
    /// The CUDA version that was asked for; absent for `dlsym`.
    pub version: Option<u32>,
}

/// A device as NVML sees it. NVML numbers devices in its own way.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Device {
    pub index: u32,
    pub name: String,
    pub busy_percent: Option<u32>,
    pub memory_used_bytes: Option<u64>,
    pub memory_total_bytes: Option<u64>,
    pub temperature_c: Option<u32>,
    pub power_mw: Option<u32>,
}

/// The GPU work that a thread waits for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wait {
    /// Absent if the thread only queued the work, and nobody is seen to wait for it.
    pub call: Option<Name>,
    /// How long it has been in the call, if the probe intercepts that.
    pub call_ms: Option<u64>,
    /// The call does not say which stream it waits for.
    pub inferred: bool,
    /// Its stream, and then each that the one before waits for.
    pub steps: Vec<Step>,
    /// Why there are no steps: it is not known what is unfinished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Doubt>,
    /// Or, the work that the thread queued will never end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    pub stream: u32,
    /// It is waited for through the default stream's order, and not by an event.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub implicit: bool,
    pub stalled_ms: u64,
    pub longest_stall_ms: u64,
    pub oldest: Work,
}

impl Step {
    /// Whether earlier work on the stream took about as long, and ended.
    pub fn has_precedent(&self) -> bool {
        self.stalled_ms / 2 < self.longest_stall_ms
    }
}
