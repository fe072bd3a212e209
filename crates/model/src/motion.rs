//! What several looks at a process show that one cannot.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
    pub looks: u32,
    /// From the first look to the last.
    pub duration_ms: u64,
    /// Threads or children came or went.
    pub turnover: bool,
}

/// What a thread did between the first look and the last: a summary of its track.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Motion {
    /// The time that the two counts below cover. Threads are read one after another, so it exceeds the watch's.
    pub span_ms: u64,
    pub cpu_us: u64,
    /// How often it was put on a processor.
    pub wakeups: u64,
    /// In how many looks it was running or ready to.
    pub running_looks: u32,
    /// How many of its outermost frames had the same place and variables in every look.
    pub steady_frames: usize,
    /// It was seen asleep in different places, or with different variables.
    pub changed: bool,
    /// It waited for the same thing, held by the same owner, whenever it was seen asleep.
    pub same_wait: bool,
    /// Every look found it in a loop that only waits.
    pub spins: bool,
}
