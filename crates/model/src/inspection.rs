//! What `inspect` finds: how a process is laid out, and the processors that it has.

use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Inspection {
    pub pid: u32,
    pub host: String,
    pub name: String,
    pub command: Vec<String>,
    pub regions: Vec<Region>,
    pub modules: Vec<Module>,
    pub threads: Vec<Thread>,
    pub cpu: Cpu,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    /// As in /proc, such as `r-xp`.
    pub permissions: String,
    pub offset: u64,
    pub path: Option<String>,
    pub deleted: bool,
}

#[derive(Debug, Serialize)]
pub struct Module {
    pub name: String,
    pub path: String,
    pub start: u64,
    pub end: u64,
    pub deleted: bool,
    pub build_id: Option<String>,
    /// `.eh_frame`, `.debug_frame` or `pclntab`.
    pub unwind_data: Option<&'static str>,
    /// The best that it has: `lines`, `functions` or `exported`.
    pub symbols: Option<&'static str>,
}

#[derive(Debug, Serialize)]
pub struct Thread {
    pub tid: u32,
    pub name: String,
    pub state: char,
    pub stack: Option<StackRange>,
    /// The logical processors that it may run on.
    pub affinity: Vec<u32>,
    /// It was running or ready to in most of several looks.
    pub busy: bool,
}

/// The mapping that holds the stack pointer.
#[derive(Debug, Serialize)]
pub struct StackRange {
    pub start: u64,
    pub end: u64,
    pub pointer: u64,
}

#[derive(Debug, Serialize)]
pub struct Cpu {
    pub logical_cores: usize,
    pub physical_cores: Option<usize>,
    /// Of those that any thread may run on.
    pub allowed_logical_cores: usize,
    pub allowed_physical_cores: Option<usize>,
    /// The cgroup's limit, in cores.
    pub quota_cores: Option<f64>,
    pub busy_threads: usize,
}
