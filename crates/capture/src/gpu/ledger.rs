//! From the ledger's raw entries to a snapshot, in which PyTorch's segments stand apart from the tensors cut from them.

use std::collections::VecDeque;

use model::gpu::{Action, Allocation, DeviceMemory, History, MemoryEvent, MemoryKind, MemorySnapshot};
use model::gpu::{ranges, tensors_in, total};
use probe::shared::ring::Word;
use probe::shared::{self, Change, DeviceTotals, MAX_ALLOCATIONS, Shared};

use super::names::Names;

/// What a request saw before its snapshot.
pub struct Watched {
    pub before: Vec<shared::Allocation>,
    pub changes: VecDeque<Change>,
    pub dropped: u64,
    pub duration_ms: u64,
}

pub struct Ledger<'a> {
    pub shared: &'a Shared,
    pub names: &'a mut Names,
    /// From the probe's clock to the Unix epoch.
    pub offset_ns: u64,
}

impl Ledger<'_> {
    /// Nothing for a mapping, which holds no memory of its own.
    fn allocation(&mut self, entry: shared::Allocation) -> Option<Allocation> {
        use shared::MemoryKind as Raw;
        let kind = match Raw::from_code(entry.kind)? {
            Raw::Plain => MemoryKind::Plain,
            Raw::Pitched => MemoryKind::Pitched,
            Raw::Managed => MemoryKind::Managed,
            Raw::Pinned => MemoryKind::Pinned,
            Raw::Pooled => MemoryKind::Pooled,
            Raw::Virtual => MemoryKind::Virtual,
            Raw::Buffer => MemoryKind::Buffer,
            Raw::Svm => MemoryKind::Svm,
            Raw::Tensor => MemoryKind::Tensor,
            Raw::Mapping => return None,
        };
        Some(Allocation {
            bytes: entry.bytes,
            kind,
            address: entry.address,
            device: entry.device.try_into().ok(),
            stream: (entry.stream != 0).then_some(entry.stream),
            tid: entry.tid,
            time_us: entry.time_ns.wrapping_add(self.offset_ns) / 1000,
            awaiting_free: entry.awaiting_free != 0,
            stack: self.names.stack_index(entry.stack),
        })
    }

    fn sorted(&mut self, entries: Vec<shared::Allocation>) -> Vec<Allocation> {
        let mut all: Vec<_> = entries.into_iter().filter_map(|entry| self.allocation(entry)).collect();
        all.sort_unstable_by_key(|allocation| (allocation.device, allocation.address));
        all
    }

    fn event(&mut self, change: Change) -> Option<MemoryEvent> {
        let action = match change.action {
            Change::ALLOCATED => Action::Allocated,
            Change::FREE_REQUESTED => Action::FreeRequested,
            Change::FREED => Action::Freed,
            Change::MAPPED => Action::Mapped,
            Change::FAILED => Action::Failed,
            _ => return None,
        };
        let (time_us, allocation) =
            (change.time_ns.wrapping_add(self.offset_ns) / 1000, self.allocation(change.allocation.into())?);
        Some(MemoryEvent { action, time_us, allocation, is_segment: false })
    }

    pub fn snapshot(mut self, entries: Vec<shared::Allocation>, watched: Option<Watched>) -> MemorySnapshot {
        let (kept, all) = (&self.shared.header.kept, self.sorted(entries));
        let mut history = watched.map(|watched| History {
            duration_ms: watched.duration_ms,
            dropped: watched.dropped,
            before: self.sorted(watched.before),
            events: watched.changes.into_iter().filter_map(|change| self.event(change)).collect(),
        });
        let failure =
            kept.failure.allocation.read().and_then(|(count, words)| Some((self.allocation(words.into())?, count)));

        // A stack that has made one segment makes nothing else, which tells the segments that are now empty.
        let mut notices = self.names.problems();
        let stacks = std::mem::take(&mut self.names.stacks);
        let in_allocator = |frame: &model::Frame| frame.module.starts_with("libc10_cuda");
        let mut makes_segments: Vec<_> = stacks.iter().map(|stack| stack.frames.iter().any(in_allocator)).collect();
        if kept.ledger.devices.iter().all(|device| device.tensors.peak.get() == 0) && makes_segments.contains(&true) {
            makes_segments.fill(false);
            notices
                .push("this PyTorch does not report its tensors, so its allocator's segments are shown instead".into());
        }
        let can_be_segment = |found: &&Allocation| found.kind != MemoryKind::Tensor && found.device.is_some();
        if all.iter().any(|found| found.kind == MemoryKind::Tensor) {
            for holder in all.iter().filter(can_be_segment).filter(|range| tensors_in(&all, range).next().is_some()) {
                makes_segments[holder.stack as usize] = true;
            }
        }
        let is_segment = |found: &Allocation| can_be_segment(&found) && makes_segments[found.stack as usize];
        let (segments, allocations): (Vec<_>, Vec<_>) = all.into_iter().partition(is_segment);
        if let Some(history) = &mut history {
            history.before.retain(|found| !is_segment(found));
            history.events.iter_mut().for_each(|event| event.is_segment = is_segment(&event.allocation));
        }

        let totals = [(None, &kept.ledger.host)].into_iter().chain((0..).map(Some).zip(&kept.ledger.devices));
        let used = totals.filter(|(_, totals)| totals.reserved.peak.get() != 0 || totals.tensors.peak.get() != 0);
        let devices: Vec<_> = used.map(|(index, totals)| device(index, totals, &allocations, &segments)).collect();
        let overflow = (kept.ledger.overflow.get(), kept.ledger.overflow_bytes.get());
        if let (count @ 1.., bytes) = overflow {
            notices.push(format!(
                "the ledger holds {MAX_ALLOCATIONS} allocations; {count} more, of {bytes} bytes, came when it was full"
            ));
        }
        let peaks = devices.iter().map(|device| device.peak_reserved_bytes.max(device.peak_tensor_bytes));
        let peak_bytes = peaks.chain([kept.ledger.all.peak.get(), total(&allocations)]).max().unwrap_or(0);
        let named = MemorySnapshot { stacks, allocations, segments, notices, ..MemorySnapshot::default() };
        MemorySnapshot { devices, peak_bytes, overflow, failure, history, ..named }
    }
}

fn device(
    device: Option<u16>,
    totals: &DeviceTotals,
    allocations: &[Allocation],
    segments: &[Allocation],
) -> DeviceMemory {
    let here = |found: &&Allocation| found.device == device;
    let used_bytes = total(allocations.iter().filter(here));
    let tensor_bytes = total(allocations.iter().filter(here).filter(|found| found.kind == MemoryKind::Tensor));
    // An allocator over a runtime that goes round the driver still says what it has reserved.
    let segment_bytes = Some(total(segments.iter().filter(here))).filter(|&bytes| bytes != 0);
    let cache_bytes = segment_bytes.or((totals.reserved.peak.get() == 0).then(|| totals.allocator_reserved.get()));
    let reserved_bytes = (used_bytes - tensor_bytes).saturating_add(cache_bytes.unwrap_or(0).max(tensor_bytes));
    let largest_gap = |range: &Allocation| {
        let (mut free_from, mut largest) = (range.address, 0);
        for tensor in tensors_in(allocations, range) {
            (largest, free_from) = (tensor.address.saturating_sub(free_from).max(largest), tensor.end());
        }
        range.end().saturating_sub(free_from).max(largest)
    };
    DeviceMemory {
        device,
        reserved_bytes,
        peak_reserved_bytes: totals.reserved.peak.get().max(reserved_bytes),
        used_bytes,
        tensor_bytes,
        peak_tensor_bytes: totals.tensors.peak.get(),
        largest_free_gap_bytes: ranges(segments).iter().filter(here).map(largest_gap).max(),
    }
}
