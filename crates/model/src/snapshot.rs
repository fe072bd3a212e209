//! What a dump finds: processes and their threads at one moment.

use serde::{Deserialize, Serialize};

use crate::frame::{End, Name, Stack};
use crate::managed::{ManagedThread, Routine};
use crate::motion::{Motion, Watch};
use crate::python::{PythonProcess, PythonThread};
use crate::runtime_record::RuntimeRecord;
use crate::track::Track;
use crate::wait::Wait;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub processes: Vec<Process>,
    /// What was asked for and could not be read.
    #[serde(default)]
    pub failures: Vec<Failure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub host: String,
    /// Absent when the whole host failed.
    pub pid: Option<u32>,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    /// Zero for one that is known only from a file that its runtime wrote.
    pub pid: u32,
    pub host: String,
    pub rank: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub world_size: Option<u32>,
    pub parent: u32,
    pub name: String,
    pub command: Vec<String>,
    /// Milliseconds since the Unix epoch.
    pub taken_at_ms: u64,
    /// Clock ticks from boot to the start of the process; with the pid, it tells one process from a later one.
    pub started_at_ticks: u64,
    /// Whatever limited the reading, in words for the user.
    pub notices: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub python: Option<PythonProcess>,
    /// Any other that was found, with its version: `Go 1.26.3`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runtimes: Vec<String>,
    /// Absent after a single look.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<Watch>,
    /// Absent without a probe in use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<crate::gpu::Status>,
    /// Only some of its threads were asked for.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_excerpt: bool,
    /// It was read only because the job waits for it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_outside: bool,
    /// The pids of its living children, read or not. Known only after a watch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub children: Option<Vec<u32>>,
    /// The pids of children that have exited and were not yet waited for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exited_children: Vec<u32>,
    /// The children among those that failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_children: Vec<Death>,
    /// The pid that it has for itself, in a nested namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inner_pid: Option<u32>,
    /// It was forked, and has not called `exec` since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_forked: bool,
    /// The signals that it has a handler for: bit 0 is signal 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caught_signals: Option<u64>,
    /// In the order of reading: a watch reads each runtime at its start and at its end.
    #[serde(skip)]
    pub records: Vec<RuntimeRecord>,
    pub threads: Vec<Thread>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub routines: Vec<Routine>,
}

/// A process that ended badly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Death {
    pub pid: u32,
    /// Its exit status, or minus the signal that killed it.
    pub status: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub tid: u32,
    pub name: String,
    /// The kernel's state letter, from before any pause of ours.
    pub state: char,
    pub paused_us: u64,
    /// Processor time since the thread started. A core file does not tell it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_us: Option<u64>,
    pub end: End,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    /// The signal whose native handler it is in, where that can be told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<u8>,
    /// The inodes of the sockets that it waits on or has in its variables. Known only after a watch.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub sockets: Box<[u64]>,
    /// Absent after a single look, and in a snapshot of version 1.
    #[serde(skip)]
    pub track: Option<Box<Track>>,
    /// All that version 1 kept of the looks. `dump --json` shows it for a track too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub motion: Option<Motion>,
    /// The library of the GPU runtime that started this thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_runtime: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_wait: Option<Box<crate::gpu::Wait>>,
    /// Absent for a thread that Python does not know.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub python: Option<PythonThread>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managed: Option<Box<ManagedThread>>,
    pub frames: Stack,
}

impl Process {
    /// Whether a process was read at all, and not only a file that one left.
    pub fn was_read(&self) -> bool {
        self.pid != 0
    }
}

impl Thread {
    /// The name that its program gave it. The kernel's is cut to 15 bytes, or is the process's.
    pub fn given_name(&self) -> Option<&String> {
        let python = self.python.as_ref().and_then(|python| python.name.as_ref());
        python.or(self.managed.as_ref().map(|managed| &managed.name))
    }

    /// The time within which its wait ends by itself.
    pub fn timeout_ms(&self) -> Option<u64> {
        self.wait.as_ref()?.timeout_ms
    }
}

impl Default for Thread {
    fn default() -> Self {
        Self {
            tid: 0,
            name: String::new(),
            state: '?',
            paused_us: 0,
            cpu_us: None,
            end: End::Stopped("not read".into()),
            wait: None,
            signal: None,
            sockets: Box::default(),
            track: None,
            motion: None,
            gpu_runtime: None,
            gpu_wait: None,
            python: None,
            managed: None,
            frames: Stack::default(),
        }
    }
}
