//! A memory snapshot as `torch.cuda.memory._dump_snapshot` writes it, for PyTorch's viewer.

use std::io::{self, Write};

use model::gpu::{Action, Allocation, MemoryEvent, MemoryKind, MemorySnapshot, ranges, tensors_in};
use rustc_hash::FxHashMap;

use super::pickle::{Pickle, Shared};

/// PyTorch's segments for small tensors are of this size.
const SMALL_SEGMENT: u64 = 2 << 20;
const NO_STACK: u32 = u32::MAX;

/// The viewer needs addresses that do not overlap, and an OpenCL buffer or unmapped virtual memory has none. Those get
/// made-up ones, above any real address and below what JavaScript's numbers hold exactly.
struct Addresses {
    next: u64,
    given: FxHashMap<(u64, u64, u64), u64>,
}

impl Addresses {
    fn of(&mut self, allocation: &Allocation) -> u64 {
        if allocation.kind != MemoryKind::Buffer && allocation.address != 0 {
            return allocation.address;
        }
        *self.given.entry((allocation.address, allocation.time_us, allocation.bytes)).or_insert_with(|| {
            let address = self.next;
            self.next = address.saturating_add(allocation.bytes);
            address
        })
    }
}

struct Writer<'a> {
    snapshot: &'a MemorySnapshot,
    addresses: Addresses,
    ranges: Vec<Allocation>,
}

pub fn write(out: &mut dyn Write, snapshot: &MemorySnapshot) -> io::Result<()> {
    let addresses = Addresses { next: 1 << 48, given: FxHashMap::default() };
    let mut writer = Writer { snapshot, addresses, ranges: ranges(&snapshot.segments) };
    let ranges = writer.ranges.clone();
    let alone: Vec<_> =
        snapshot.allocations.iter().filter(|found| found.device.is_some() && !writer.is_in_segment(found)).collect();
    let cut = ranges.iter().map(|range| (range, tensors_in(&snapshot.allocations, range).collect()));
    let segments = cut.chain(alone.into_iter().map(|allocation| (allocation, vec![allocation])));
    let devices = snapshot.devices.iter().filter_map(|device| device.device).max().unwrap_or(0);
    Pickle::write(out, |pickle| {
        pickle.dictionary(|pickle| {
            pickle.word("segments")?;
            pickle.list(segments, |pickle, (segment, blocks)| writer.segment(pickle, segment, blocks))?;
            pickle.word("device_traces")?;
            pickle.list(0..=devices, |pickle, device| writer.trace(pickle, device))
        })
    })
}

impl Writer<'_> {
    fn is_in_segment(&self, allocation: &Allocation) -> bool {
        let after = self
            .ranges
            .partition_point(|range| (range.device, range.address) <= (allocation.device, allocation.address));
        let holds = |range: &Allocation| range.device == allocation.device && allocation.address < range.end();
        allocation.kind == MemoryKind::Tensor && self.ranges[..after].last().is_some_and(holds)
    }

    fn frames(&self, pickle: &mut Pickle, stack: u32) -> io::Result<()> {
        pickle.word("frames")?;
        pickle.shared(Shared::Numbered(stack), |pickle| {
            pickle.list(self.snapshot.stack(stack).frames.iter(), |pickle, frame| {
                pickle.dictionary(|pickle| {
                    pickle.word("filename")?;
                    pickle.text(frame.file.as_ref().unwrap_or(&frame.module))?;
                    pickle.word("name")?;
                    pickle.text(&frame.label())?;
                    pickle.numbers(&[("line", frame.line.unwrap_or(0).into())])
                })
            })
        })
    }

    /// Blocks must tile their segment, so the gaps are blocks too.
    fn segment(&mut self, pickle: &mut Pickle, segment: &Allocation, held: Vec<&Allocation>) -> io::Result<()> {
        let (start, mut offset, mut blocks) = (self.addresses.of(segment), 0, Vec::new());
        for block in held {
            let from = block.address.saturating_sub(segment.address).clamp(offset, segment.bytes);
            let bytes = block.bytes.min(segment.bytes - from);
            let state = if block.awaiting_free { "active_awaiting_free" } else { "active_allocated" };
            blocks.extend([(offset, from - offset, "inactive", NO_STACK), (from, bytes, state, block.stack)]);
            offset = from + bytes;
        }
        blocks.push((offset, segment.bytes - offset, "inactive", NO_STACK));
        blocks.retain(|block| block.1 != 0);
        let sum = |test: fn(&str) -> bool| blocks.iter().filter(|block| test(block.2)).map(|block| block.1).sum();
        let (allocated, active) = (sum(|state| state == "active_allocated"), sum(|state| state != "inactive"));
        pickle.dictionary(|pickle| {
            pickle.numbers(&[
                ("device", segment.device.unwrap_or(0).into()),
                ("address", start),
                ("total_size", segment.bytes),
            ])?;
            pickle.numbers(&[("allocated_size", allocated), ("active_size", active), ("requested_size", active)])?;
            pickle.numbers(&[("stream", segment.stream.unwrap_or(0).into())])?;
            pickle.word("segment_type")?;
            pickle.word(if segment.bytes <= SMALL_SEGMENT { "small" } else { "large" })?;
            pickle.word("segment_pool_id")?;
            pickle.list([0, 0], Pickle::number)?;
            self.frames(pickle, segment.stack)?;
            pickle.word("blocks")?;
            pickle.list(blocks, |pickle, (offset, bytes, state, stack)| {
                pickle.dictionary(|pickle| {
                    pickle.numbers(&[
                        ("address", start.wrapping_add(offset)),
                        ("size", bytes),
                        ("requested_size", bytes),
                    ])?;
                    pickle.word("state")?;
                    pickle.word(state)?;
                    self.frames(pickle, stack)
                })
            })
        })
    }

    /// What PyTorch would have logged. Memory that the program took for itself is a segment and a block in one.
    fn actions(&self, event: &MemoryEvent) -> &'static [&'static str] {
        let is_tensor = event.allocation.kind == MemoryKind::Tensor && !self.ranges.is_empty();
        let is_virtual = event.allocation.kind == MemoryKind::Virtual;
        match event.action {
            Action::Failed => &["oom"],
            Action::Allocated if is_virtual => &[],
            Action::Freed if is_virtual && event.allocation.address == 0 => &[],
            Action::Mapped if event.is_segment => &["segment_map"],
            Action::Freed if event.is_segment && is_virtual => &["segment_unmap"],
            Action::Allocated if event.is_segment => &["segment_alloc"],
            Action::Freed if event.is_segment => &["segment_free"],
            Action::FreeRequested if event.is_segment => &[],
            Action::Allocated if is_tensor => &["alloc"],
            Action::Freed if is_tensor => &["free_requested", "free_completed"],
            Action::Allocated | Action::Mapped => &["segment_alloc", "alloc"],
            Action::FreeRequested => &["free_requested"],
            Action::Freed if event.allocation.awaiting_free => &["free_completed", "segment_free"],
            Action::Freed => &["free_requested", "free_completed", "segment_free"],
        }
    }

    fn trace(&mut self, pickle: &mut Pickle, device: u16) -> io::Result<()> {
        // Without a history, the timeline shows how what is still held was built up.
        let built_up = || {
            let made = |is_segment| {
                move |allocation: &Allocation| {
                    let action =
                        if allocation.kind == MemoryKind::Virtual { Action::Mapped } else { Action::Allocated };
                    MemoryEvent { action, time_us: allocation.time_us, allocation: *allocation, is_segment }
                }
            };
            let failed = self
                .snapshot
                .failure
                .iter()
                .map(|(failed, _)| MemoryEvent { action: Action::Failed, ..made(false)(failed) });
            let held =
                self.snapshot.segments.iter().map(made(true)).chain(self.snapshot.allocations.iter().map(made(false)));
            let mut events: Vec<_> = held.chain(failed).collect();
            events.sort_by_key(|event| event.time_us);
            events
        };
        let events = self.snapshot.history.as_ref().map_or_else(built_up, |history| history.events.clone());
        let events = events.iter().filter(|event| event.allocation.device == Some(device));
        let entries: Vec<_> =
            events.flat_map(|event| self.actions(event).iter().map(move |action| (event, action))).collect();
        pickle.list(entries, |pickle, (MemoryEvent { allocation, time_us, .. }, &action)| {
            pickle.dictionary(|pickle| {
                pickle.word("action")?;
                pickle.word(action)?;
                // How much the device had free is not known.
                let place = if action == "oom" { ("device_free", 0) } else { ("addr", self.addresses.of(allocation)) };
                let stream = allocation.stream.unwrap_or(0).into();
                pickle.numbers(&[place, ("size", allocation.bytes), ("stream", stream), ("time_us", *time_us)])?;
                self.frames(pickle, allocation.stack)
            })
        })
    }
}
