//! What the writer and the reader agree on.

use serde::{Deserialize, Serialize};

use crate::profile::{Measure, Quality};

pub const MAGIC: &[u8; 8] = b"\x89STALREC";
pub const VERSION: u32 = 2;

/// The most that a chunk holds, packed or not.
pub const LARGEST_CHUNK: usize = 64 << 20;

/// The first byte of each record. A reader skips those that it does not know.
pub mod tag {
    pub const START: u8 = 1;
    pub const PROCESS: u8 = 2;
    pub const THREAD: u8 = 3;
    pub const LOCATIONS: u8 = 4;
    pub const STACKS: u8 = 5;
    pub const SAMPLES: u8 = 6;
    pub const PROGRESS: u8 = 7;
    pub const FORGET_STACKS: u8 = 8;
    pub const GAUGE: u8 = 9;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub measure: Measure,
    /// Milliseconds since the Unix epoch.
    pub started_at_ms: u64,
}

/// The last record of each chunk.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub elapsed_ms: u64,
    /// What is new since the chunk before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quality: Option<Quality>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub finished: bool,
}

/// Appends a number as unsigned LEB128.
pub fn put_number(out: &mut Vec<u8>, number: u64) {
    leb128::write::unsigned(out, number).expect("a Vec takes every write");
}
