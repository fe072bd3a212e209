//! Takes the work that has ended off a stream's ring. This is the polling side of the event manager.

use super::store::Store;
use super::streams::{Markers, Stream};
use super::worker::Worker;
use crate::os::{self, SECOND};
use crate::shared::requests::Topic;
use crate::shared::ring::Word;
use crate::shared::{self, Record, Work};

/// How far past unfinished work a pass looks, on a queue that runs out of order.
const LOOK_AHEAD: u32 = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    /// The runtime says that it has not started.
    Waiting,
    Unfinished,
    Finished,
    Failed(i32),
    /// There is no marker to ask about.
    Unmarked,
    /// The runtime may not be asked just now.
    Unanswered,
}

/// When work ran, on the host's clock.
pub struct Times {
    pub start_ns: u64,
    pub end_ns: u64,
    pub approximate: bool,
}

/// A runtime, as the poller sees one of its streams.
pub trait Runtime {
    /// Whether the end of one event shows that the work of every position before it has ended too.
    fn has_ordered_markers(&self) -> bool;
    /// The event is zero for work with no marker after it.
    fn progress(&self, event: u64) -> Progress;
    fn times(&self, markers: Markers, submitted_ns: u64) -> Option<Times>;
    fn recycle(&self, markers: Markers);
}

/// Where work goes when it ends: its record to the traces, and its callback to the worker.
#[derive(Clone, Copy)]
pub struct Collector {
    pub store: &'static Store,
    pub worker: &'static Worker,
}

impl Collector {
    /// Lets the poller collect the times of finished work, before they are lost with a context or the process.
    pub fn collect_for_traces(&self) {
        let header = &self.store.shared.header;
        if self.store.shared.requests.active.get() != 0 {
            let passes = header.events.passes.get();
            os::wait_until(SECOND, || {
                os::ring(&header.poller_bell);
                header.events.asleep.get() != 0 || header.events.passes.get().wrapping_sub(passes) >= 2
            });
        }
    }

    /// Says whether any work ended. The caller holds the stream.
    pub fn advance(&self, stream: Stream, runtime: &impl Runtime) -> bool {
        let (ring, shown, asked_ns) = (stream.ring(), stream.shown, os::now_ns());
        let (tail, head) = (ring.tail(), ring.head());
        let end = (tail..head).find(|&position| ring.peek(position).is_none()).unwrap_or(head);
        let markers = |position| stream.pending(position).filter(|_| position < end).map(|pending| pending.markers());
        let event = |position| markers(position).map_or(0, |markers| markers.end);
        let next_marked = |from| (from..end).find(|&position| event(position) != 0).unwrap_or(end);
        let has_ended = |position| runtime.progress(event(next_marked(position))) == Progress::Finished;
        let finished = if runtime.has_ordered_markers() { first_not(tail, end, has_ended) } else { tail };

        let (mut consumed, mut marked, mut has_finished) = (tail, tail, false);
        let (mut unfinished, mut answer) = (0, Some(0));
        for position in tail..end {
            let Some(mut work) = ring.peek(position).map(Work::from) else { break };
            if work.flags & (Work::FINISHED | Work::FAILED) == 0 {
                marked = next_marked(marked.max(position));
                // Two threads may record their events in another order than their positions, and times need the event.
                let is_known = position < finished && markers(position).is_some_and(|markers| markers.start == 0);
                match if is_known { Progress::Finished } else { runtime.progress(event(marked)) } {
                    state @ (Progress::Waiting | Progress::Unfinished) => {
                        if unfinished == 0 {
                            shown.not_started.set(if state == Progress::Waiting { position + 1 } else { 0 });
                            answer = Some(marked + 1);
                        }
                        unfinished += 1;
                        if unfinished < LOOK_AHEAD && stream.has(shared::Stream::OUT_OF_ORDER) {
                            continue;
                        }
                        break;
                    }
                    // No marker will ever come.
                    Progress::Unmarked if stream.is_retired() => self.finish(stream, position, work, Some(runtime), 0),
                    Progress::Unmarked => break,
                    Progress::Unanswered => {
                        answer = None;
                        break;
                    }
                    Progress::Finished => {
                        self.finish(stream, position, work, Some(runtime), 0);
                        has_finished |= unfinished == 0;
                    }
                    Progress::Failed(error) => {
                        self.finish(stream, position, work, Some(runtime), error);
                        work.flags |= Work::FAILED;
                        ring.publish(position, work.into());
                        note_failure(shown, position, error);
                    }
                }
            }
            match unfinished {
                0 => consumed = position + 1,
                _ => ring.publish(position, Work { flags: work.flags | Work::FINISHED, ..work }.into()),
            }
        }
        if has_finished {
            shown.longest_stall_ns.set(shown.longest_stall_ns.get().max(stream.lane.polling.stall_ns.get()));
            shown.advanced_ns.set(os::now_ns());
        }
        if consumed != tail {
            stream.lane.polling.stall_ns.set(0);
            ring.consume_to(consumed);
        }
        if let Some(unfinished_to) = answer {
            note_answer(stream, unfinished_to, asked_ns);
        }
        consumed != tail
    }

    /// Ends the work of a stream whose context is gone, without touching its events. The caller holds the stream.
    pub fn abandon(&self, stream: Stream) {
        let ring = stream.ring();
        while let Some(work) = ring.peek(ring.tail()) {
            self.finish(stream, ring.tail(), work.into(), None, 0);
            ring.consume_to(ring.tail() + 1);
        }
        self.worker.wake();
    }

    /// Without a runtime, the events are gone with their context.
    #[inline(always)]
    fn finish(&self, stream: Stream, position: u64, work: Work, runtime: Option<&dyn Runtime>, error: i32) {
        let Some(pending) = stream.pending(position) else { return };
        let (slots, correlation) = pending.traced();
        if slots & self.store.shared.requests.active.get() != 0 {
            let times =
                runtime.filter(|_| error == 0).and_then(|runtime| runtime.times(pending.markers(), work.submitted_ns));
            let mut record =
                Record { correlation, call: work.call, result: error, flags: Record::DEVICE, ..Record::default() };
            if let Some(times) = &times {
                (record.start_ns, record.end_ns) = (times.start_ns, times.end_ns);
            }
            for (flag, holds) in [
                (Record::UNTIMED, times.is_none()),
                (Record::APPROXIMATE, times.is_some_and(|times| times.approximate)),
                (Record::OUT_OF_ORDER, stream.has(shared::Stream::OUT_OF_ORDER)),
            ] {
                record.flags |= if holds { flag } else { 0 };
            }
            self.store.offer(slots, Topic::DeviceWork, work.submitted_ns, |_| record.into());
        }
        if let Some(runtime) = runtime {
            runtime.recycle(pending.markers());
        }
        if let Some(Err(callback)) = pending.take_callback().map(|callback| self.worker.take(callback)) {
            callback.run();
        }
    }
}

fn note_failure(shown: &shared::Stream, position: u64, error: i32) {
    if shown.failed.get() == 0 {
        shown.first_failed.set(position);
    }
    shown.error.set(error as u64);
    shown.failed.add(1);
}

/// A stall lasts only until the last answer that showed it: time in which nobody asked is no evidence.
fn note_answer(stream: Stream, unfinished_to: u64, asked_ns: u64) {
    if let Some(work) = unfinished_to.checked_sub(1).and_then(|position| stream.ring().peek(position)) {
        let since_ns = Work::from(work).submitted_ns.max(stream.shown.advanced_ns.get());
        stream.lane.polling.stall_ns.set(asked_ns.saturating_sub(since_ns));
    }
    stream.shown.unfinished_to.set(unfinished_to);
    stream.shown.polled_ns.set(asked_ns);
}

/// The first position that fails `test`, where all that pass come first. Often all do, so the last is tried first.
fn first_not(mut low: u64, mut high: u64, test: impl Fn(u64) -> bool) -> u64 {
    let mut guess = high.saturating_sub(1);
    while low < high {
        (low, high) = if test(guess) { (guess + 1, high) } else { (low, guess) };
        guess = low + (high - low) / 2;
    }
    low
}

#[cfg(test)]
mod tests {
    use super::first_not;

    #[test]
    fn the_search_finds_every_boundary() {
        for (low, high) in [(0, 0), (5, 5), (5, 6), (3, 40)] {
            for boundary in low..=high {
                assert_eq!(first_not(low, high, |position| position < boundary), boundary);
            }
        }
    }
}
