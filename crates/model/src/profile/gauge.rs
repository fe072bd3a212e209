//! What a wall recording counts beside its samples, about once a second for each process.

use serde::{Deserialize, Serialize};

use crate::frame::Name;

/// Every count is of the `over_us` before `time_us`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gauge {
    /// A place among the profile's processes.
    pub process: u32,
    pub time_us: u64,
    pub over_us: u64,
    /// With that of the children that it has waited for.
    pub cpu_us: u64,
    pub major_faults: u64,
    pub processors: Processors,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<Quota>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<DeviceUse>,
    /// Of the threads that woke.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub wakes: Vec<Wakes>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<Counted>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Processors {
    /// To the threads that queued most, or else to the first thread.
    pub allowed: Vec<u32>,
    pub online: u32,
    /// The time for which those ran anything. Absent if it could not be read.
    pub busy_us: Option<u64>,
    /// The recorder's own, on any processor.
    pub recorder_us: u64,
}

/// Of the cgroup, the process's or one above it, that was throttled longest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quota {
    pub group: Name,
    pub cores: f64,
    pub periods: u64,
    pub throttled_periods: u64,
    /// Summed over processors.
    pub throttled_us: u64,
}

/// What looks at the GPU probe found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceUse {
    /// How much work ended.
    pub finished: u64,
    /// No stream had work.
    pub idle: u32,
    /// How often each piece of work was the oldest.
    pub work: Vec<(Name, u32)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wakes {
    pub tid: u32,
    pub count: u32,
    /// How many ended a wait whose waker is recorded nowhere.
    pub anonymous: u32,
    /// Tids of the same process, each with how many of those came just after it had run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<(u32, u32)>,
}

/// How far a loop's counter rose. It is read less often than the rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counted {
    pub name: Name,
    pub rise: u64,
    pub over_us: u64,
}
