//! The devices and queues that the program has used.

use core::sync::atomic::AtomicU64;

use crate::shared::MAX_DEVICES;
use crate::shared::ring::Word;

pub struct Tables {
    /// Devices are numbered as they are met.
    devices: [AtomicU64; MAX_DEVICES],
    pub queues: Queues,
}

impl Tables {
    pub fn ordinal(&self, device: u64) -> i32 {
        let is_its = |place: &AtomicU64| place.get() == device || place.replace(0, device) || place.get() == device;
        self.devices.iter().position(is_its).unwrap_or(0) as i32
    }
}

/// Words of a list of properties, with its terminator.
pub const LONGEST_LIST: usize = 17;

pub struct Queues {
    made: AtomicU64,
    /// A released queue keeps its place for as long as it can, since its events may still be asked for their times.
    all: [Queue; 1024],
}

pub struct Queue {
    pub handle: AtomicU64,
    /// The program's own. The runtime's count takes in its events.
    pub references: AtomicU64,
    pub hides_profiling: AtomicU64,
    pub list_length: AtomicU64,
    pub list: [AtomicU64; LONGEST_LIST],
}

impl Queues {
    pub fn find(&self, handle: u64) -> Option<&Queue> {
        self.all.iter().take(self.made.get() as usize).find(|queue| handle != 0 && queue.handle.get() == handle)
    }

    pub fn take(&self) -> Option<&Queue> {
        let next = |_| &self.all[self.made.add(1) as usize % self.all.len()];
        (0..self.all.len()).map(next).find(|queue| queue.references.replace(0, 1))
    }
}
