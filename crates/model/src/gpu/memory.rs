//! Who holds device memory.

use serde::Serialize;

use super::site::CallStack;
use crate::profile::Process;

#[derive(Clone, Debug, Default)]
pub struct MemorySnapshot {
    pub process: Process,
    pub taken_at_ms: u64,
    pub stacks: Vec<CallStack>,
    /// What the program holds: tensors, and all that it took from the driver itself. By device, then address.
    pub allocations: Vec<Allocation>,
    /// What PyTorch's allocator took from the driver to cut tensors from. In the same order.
    pub segments: Vec<Allocation>,
    pub devices: Vec<DeviceMemory>,
    /// The most that was ever held from the driver at once.
    pub peak_bytes: u64,
    /// Allocations that came when the ledger was full, and their bytes.
    pub overflow: (u64, u64),
    /// The last allocation that failed, and how many have.
    pub failure: Option<(Allocation, u64)>,
    pub history: Option<History>,
    pub notices: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum MemoryKind {
    Plain,
    Pitched,
    Managed,
    Pinned,
    Pooled,
    Virtual,
    Buffer,
    Svm,
    Tensor,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Allocation {
    pub bytes: u64,
    pub kind: MemoryKind,
    /// For an OpenCL buffer, its handle. For virtual memory, where it was last mapped, or 0.
    pub address: u64,
    /// Absent for the host's memory.
    pub device: Option<u16>,
    pub stream: Option<u32>,
    pub tid: u32,
    /// Microseconds since the Unix epoch.
    pub time_us: u64,
    /// Its free is queued on a stream, behind work that has not ended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaiting_free: bool,
    /// An index into the stacks.
    #[serde(skip)]
    pub stack: u32,
}

impl Allocation {
    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.bytes)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct DeviceMemory {
    /// Absent for the host's memory.
    pub device: Option<u16>,
    /// Taken from the driver.
    pub reserved_bytes: u64,
    pub peak_reserved_bytes: u64,
    /// The same, less what lies free in PyTorch's cache.
    pub used_bytes: u64,
    pub tensor_bytes: u64,
    pub peak_tensor_bytes: u64,
    /// The largest free range within PyTorch's segments; absent where there are none.
    pub largest_free_gap_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub duration_ms: u64,
    pub events: Vec<MemoryEvent>,
    /// Events that were lost, or that were too old to keep.
    pub dropped: u64,
    /// The allocations at its start.
    pub before: Vec<Allocation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Allocated,
    FreeRequested,
    Freed,
    Mapped,
    Failed,
}

#[derive(Clone, Copy, Debug)]
pub struct MemoryEvent {
    pub action: Action,
    pub time_us: u64,
    pub allocation: Allocation,
    pub is_segment: bool,
}

impl MemorySnapshot {
    pub fn live_bytes(&self) -> u64 {
        total(&self.allocations)
    }

    pub fn stack(&self, index: u32) -> CallStack {
        self.stacks.get(index as usize).cloned().unwrap_or_default()
    }
}

pub fn total<'a>(allocations: impl IntoIterator<Item = &'a Allocation>) -> u64 {
    allocations.into_iter().fold(0, |sum, allocation| sum.saturating_add(allocation.bytes))
}

/// The ranges of addresses that segments cover, each with the first segment in it. Virtual memory that is mapped side
/// by side makes one range, since a tensor may lie across it.
pub fn ranges(segments: &[Allocation]) -> Vec<Allocation> {
    let mut ranges: Vec<Allocation> = Vec::new();
    for segment in segments {
        match ranges.last_mut() {
            Some(last)
                if (last.device, last.end(), last.kind) == (segment.device, segment.address, MemoryKind::Virtual)
                    && segment.kind == MemoryKind::Virtual =>
            {
                last.bytes = last.bytes.saturating_add(segment.bytes);
            }
            _ => ranges.push(*segment),
        }
    }
    ranges
}

/// The tensors among sorted allocations that start within `range`.
pub fn tensors_in<'a>(allocations: &'a [Allocation], range: &Allocation) -> impl Iterator<Item = &'a Allocation> {
    let from = |address| allocations.partition_point(|other| (other.device, other.address) < (range.device, address));
    allocations[from(range.address)..from(range.end())].iter().filter(|found| found.kind == MemoryKind::Tensor)
}
