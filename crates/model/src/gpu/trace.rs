//! Intercepted calls, each with the run of the work that it queued.

use std::collections::BTreeMap;

use super::kind::WorkKind;
use super::site::CallStack;
use crate::frame::Name;
use crate::profile::Process;

/// Events around a shorter kernel measure mostly the gaps between launches.
pub const SHORT_KERNEL_NS: u64 = 100_000;

#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub process: Process,
    pub world_size: Option<u32>,
    /// Nanoseconds since the Unix epoch. Every other time counts from here.
    pub started_at_ns: u64,
    pub duration_ns: u64,
    /// In the order of their starts.
    pub calls: Vec<Call>,
    pub stacks: Vec<CallStack>,
    pub thread_names: BTreeMap<u32, String>,
    /// Records that were lost because a buffer was full.
    pub dropped: u64,
    pub notices: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub name: &'static str,
    pub correlation: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    pub tid: u32,
    pub result: i32,
    /// Zero for a call on no stream.
    pub stream: u32,
    pub device: i32,
    /// What it queued, or tried to.
    pub kind: Option<WorkKind>,
    /// The name of that, or of the function that it looked up.
    pub subject: Option<Name>,
    pub bytes: u64,
    pub address: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    /// An index into the stacks.
    pub stack: Option<u32>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// The call queued no work.
    Nothing,
    /// It went into a graph, and did not run.
    Captured,
    /// The probe did not follow it.
    Untracked,
    /// It was not seen to end.
    Unfinished,
    /// It ended with this error, or with none, and has no times.
    Untimed(i32),
    Ran(Run),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    pub start_ns: u64,
    pub end_ns: u64,
    pub approximate: bool,
}

impl Trace {
    /// The work that kept a device busy.
    pub fn runs(&self) -> impl Iterator<Item = (&Call, Run)> {
        self.calls.iter().filter_map(|call| match call.outcome {
            Outcome::Ran(run) if call.kind.is_some_and(WorkKind::is_device_time) => Some((call, run)),
            _ => None,
        })
    }

    pub fn stack_of(&self, call: &Call) -> Option<&CallStack> {
        self.stacks.get(call.stack? as usize)
    }
}

impl Call {
    pub fn work_name(&self) -> &str {
        self.subject.as_deref().unwrap_or(self.name)
    }
}
