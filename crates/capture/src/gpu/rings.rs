//! Copies of the streams' rings, and how much the runtime's last answer proves about each.

use model::gpu::Stream;
use probe::client::now_ns;
use probe::shared::ring::Word;
use probe::shared::{self, Shared, Work};

pub const MOST_FAILED: usize = 8;
/// Work is stamped by a clock that may be a tick behind.
const TICK_NS: u64 = 10_000_000;

pub fn age_ms(time_ns: u64) -> u64 {
    now_ns().saturating_sub(time_ns) / 1_000_000
}

pub struct StreamCopy {
    /// Without its work, which is still to be named.
    pub stream: Stream,
    pub now_ns: u64,
    pub recent: Vec<Work>,
    pub unfinished: Vec<Work>,
    pub failed: Vec<Work>,
    /// Of the oldest unfinished work.
    pub not_started: bool,
    pub or_next: u64,
    flags: u64,
}

/// `context` is how much work to list on each side of a stream's oldest. An answer from before `asked_ns` is stale.
pub fn copy(shared: &Shared, context: u64, asked_ns: u64) -> Vec<StreamCopy> {
    let slots = 0..shared.streams_in_use().len();
    let mut copies: Vec<_> = slots.filter_map(|slot| copy_stream(shared, slot, context, asked_ns)).collect();
    for index in 0..copies.len() {
        copies[index].stream.behind_stream = ahead_of(&copies[index], &copies);
    }
    copies
}

/// The stream whose work comes first in the default stream's order, if this one's oldest or next work is behind it.
fn ahead_of(copy: &StreamCopy, all: &[StreamCopy]) -> Option<u32> {
    let turn = |copy: &StreamCopy| copy.unfinished.first().map(|work| work.turn);
    let is_legacy =
        |copy: &StreamCopy| copy.flags & (shared::Stream::DEFAULT | shared::Stream::GREEN) == shared::Stream::DEFAULT;
    let is_ahead = |other: &&StreamCopy| match (turn(copy), turn(other)) {
        (_, None | Some(0)) => false,
        (Some(ours), Some(theirs)) => theirs < ours,
        (None, _) => is_legacy(copy) || copy.flags & shared::Stream::BLOCKING != 0 && is_legacy(other),
    };
    let ahead = all.iter().filter(|other| other.stream.context == copy.stream.context).filter(is_ahead);
    Some(ahead.min_by_key(|other| (turn(other), std::cmp::Reverse(other.stream.stalled_ms)))?.stream.id)
}

fn copy_stream(shared: &Shared, slot: usize, context: u64, asked_ns: u64) -> Option<StreamCopy> {
    let (shown, ring) = (&shared.streams[slot], shared.work_ring(slot)?);
    let id = Some(shown.id.get() as u32).filter(|&id| id != 0)?;
    // Against the order of the poller's writes, so that what is read is at least as new as this time.
    let (polled_ns, unfinished_to) = (shown.polled_ns.get(), shown.unfinished_to.get());
    let (first, tail, capacity) = (shown.first.get(), ring.tail(), ring.cells.len() as u64);
    let head = ring.head().clamp(tail, tail.saturating_add(capacity));
    let read = |range: std::ops::Range<u64>| range.filter_map(|position| ring.peek(position).map(Work::from));
    let has_failed = |work: &Work| work.flags & Work::FAILED != 0;
    let (ended, mut unfinished): (Vec<_>, Vec<_>) =
        read(tail..head).partition(|work| work.flags & (Work::FINISHED | Work::FAILED) != 0);
    let (pending, failed, now_ns) = (unfinished.len() as u64, shown.failed.get(), now_ns());
    if let [oldest, next, ..] = &mut unfinished[..] {
        oldest.flags |= next.flags & Work::RACED;
    }
    unfinished.truncate((context as usize).saturating_add(1));

    let oldest = unfinished.first();
    // The work whose marker the runtime said had not been reached.
    let marked = oldest.filter(|_| unfinished_to > tail).and_then(|_| read(unfinished_to - 1..unfinished_to).next());
    let stalled_ns = |marked: Work| polled_ns.saturating_sub(marked.submitted_ns.max(shown.advanced_ns.get()));
    let is_stale = |oldest: &&Work| polled_ns.max(oldest.submitted_ns.saturating_add(TICK_NS)) < asked_ns;

    let flags = shown.flags.get();
    let descriptions = [
        (shared::Stream::OUT_OF_ORDER, "OpenCL queue, out of order"),
        (shared::Stream::OPENCL, "OpenCL queue"),
        (shared::Stream::GREEN, "CUDA stream of a green context"),
        (shared::Stream::DEFAULT, "CUDA default stream"),
        (shared::Stream::PER_THREAD, "CUDA per-thread default stream"),
        (shared::Stream::PRIVATE, "CUDA private stream"),
    ];
    let stream = Stream {
        id,
        handle: shown.handle.get(),
        description: descriptions
            .iter()
            .find(|(flag, _)| flags & flag != 0)
            .map_or("CUDA stream", |found| found.1)
            .into(),
        device: shown.device.get() as u32,
        context: Some(shown.context.get() as u32).filter(|&context| context != 0),
        pending,
        finished: tail.saturating_sub(first).saturating_add(ended.len() as u64).saturating_sub(failed),
        failed,
        untracked: shown.untracked.get(),
        error: Some(shown.error.get() as i32).filter(|&error| error != 0),
        stale_ms: oldest.filter(is_stale).map(|oldest| age_ms(polled_ns.max(oldest.submitted_ns))),
        unmarked: marked.is_none() && oldest.is_some_and(|oldest| oldest.flags & Work::UNMARKED != 0),
        stalled_ms: marked.map_or(0, stalled_ns) / 1_000_000,
        longest_stall_ms: shown.longest_stall_ns.get() / 1_000_000,
        last_finished_ms: Some(shown.advanced_ns.get()).filter(|&time_ns| time_ns != 0).map(age_ms),
        ..Stream::default()
    };
    let first_failed = if failed == 0 { head } else { shown.first_failed.get().max(head.saturating_sub(capacity)) };
    let recent = read(tail.saturating_sub(context.min(capacity)).max(first)..tail);
    Some(StreamCopy {
        stream,
        now_ns,
        recent: recent.filter(|work| !has_failed(work)).collect(),
        unfinished,
        failed: read(first_failed..head).filter(has_failed).take(MOST_FAILED).collect(),
        not_started: shown.not_started.get() == tail.wrapping_add(1),
        or_next: marked.map_or(0, |_| unfinished_to - 1 - tail),
        flags,
    })
}
