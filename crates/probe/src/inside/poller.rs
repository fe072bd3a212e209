//! The thread that asks the runtime which work has ended. It may hang with the runtime, so nothing waits long for it.

use core::ffi::c_void;
use core::ptr::null_mut;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::streams::{Markers, Stream};
use super::{OFF, Probe, cuda, opencl, threads};
use crate::os::{self, MILLISECOND, SECOND};
use crate::shared::requests::Topic;
use crate::shared::ring::Word;
use crate::shared::{self, Record, Work};

const INTERVAL_NS: u64 = 2 * MILLISECOND;
/// Once nothing has ended for a second, the device is probably stuck.
const STUCK_INTERVAL_NS: u64 = 50 * MILLISECOND;
/// Waking the poller costs a launch a system call, so it stays up between the steps of a busy program.
const LINGER_NS: u64 = 100 * MILLISECOND;
/// How far past unfinished work a pass looks, on a queue that runs out of order.
const LOOK_AHEAD: u32 = 256;

pub struct Poller {
    started: AtomicU64,
    in_pass: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    /// The runtime says that it has not started.
    Waiting,
    Unfinished,
    Finished,
    Failed(i32),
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
    const ORDERED_MARKERS: bool;

    fn progress(&self, event: u64) -> Progress;
    fn times(&self, markers: Markers, submitted_ns: u64) -> Option<Times>;
    fn recycle(&self, markers: Markers);
}

impl Probe {
    pub fn start_poller(&'static self) {
        if self.poller.started.replace(0, 1) && self.spawn(run) {
            // SAFETY: a handler that stays loaded. Registered after the runtime's own, it runs before them.
            unsafe { os::__cxa_atexit(at_exit, null_mut(), null_mut()) };
        }
    }

    /// Lets the poller collect the times of finished work, before they are lost with a context or the process.
    pub fn collect_for_traces(&self) {
        let header = &self.shared().header;
        if self.shared().requests.active.get() != 0 {
            let passes = header.events.passes.get();
            os::wait_until(SECOND, || {
                os::ring(&header.poller_bell);
                header.events.asleep.get() != 0 || header.events.passes.get().wrapping_sub(passes) >= 2
            });
        }
    }

    fn has_work(&'static self) -> bool {
        self.all_streams().any(|stream| stream.ring(self).backlog() != 0 || stream.is_retired())
    }

    /// Says whether any work ended.
    fn poll(&'static self) -> bool {
        let mut advanced = false;
        for stream in self.all_streams().filter(Stream::try_hold) {
            if stream.ring(self).backlog() != 0 {
                advanced |= match stream.has(shared::Stream::OPENCL) {
                    true => opencl::Polling::of(stream).is_some_and(|runtime| self.advance(stream, &runtime)),
                    false => cuda::Polling::of(self, stream).is_some_and(|runtime| self.advance(stream, &runtime)),
                };
            }
            stream.let_go(self);
        }
        self.wake_worker();
        advanced
    }

    fn advance<R: Runtime>(&'static self, stream: Stream, runtime: &R) -> bool {
        let ring = stream.ring(self);
        let (tail, head) = (ring.tail(), ring.head());
        let end = (tail..head).find(|&position| ring.peek(position).is_none()).unwrap_or(head);
        let progress = |position| {
            stream.pending(self, position).map_or(Progress::Finished, |pending| runtime.progress(pending.markers().end))
        };
        let finished =
            if R::ORDERED_MARKERS { first_not(tail, end, |at| progress(at) == Progress::Finished) } else { tail };

        let (mut consumed, mut unfinished) = (tail, 0);
        for position in tail..end {
            let Some(work) = ring.peek(position).map(Work::from) else { break };
            if work.flags & Work::FINISHED == 0 {
                // Two threads may record their events in another order than their positions, and times need the event.
                let is_untimed = || stream.pending(self, position).is_some_and(|pending| pending.markers().start == 0);
                let is_known = position < finished && is_untimed();
                match if is_known { Progress::Finished } else { progress(position) } {
                    state @ (Progress::Waiting | Progress::Unfinished) => {
                        if unfinished == 0 {
                            stream.shown.not_started.set(if state == Progress::Waiting { position + 1 } else { 0 });
                        }
                        unfinished += 1;
                        if unfinished < LOOK_AHEAD && stream.has(shared::Stream::OUT_OF_ORDER) {
                            continue;
                        }
                        break;
                    }
                    Progress::Finished => self.finish(stream, position, work, Some(runtime), 0),
                    Progress::Failed(error) => self.finish(stream, position, work, Some(runtime), error),
                }
            }
            match unfinished {
                0 => consumed = position + 1,
                _ => ring.publish(position, Work { flags: work.flags | Work::FINISHED, ..work }.into()),
            }
        }
        if consumed != tail {
            let (shown, now) = (stream.shown, os::now_ns());
            let since = ring.peek(tail).map_or(now, |work| Work::from(work).submitted_ns).max(shown.advanced_ns.get());
            shown.longest_stall_ns.set(shown.longest_stall_ns.get().max(now.saturating_sub(since)));
            shown.advanced_ns.set(now);
            ring.consume_to(consumed);
        }
        consumed != tail
    }

    /// Without a runtime, the events are gone with their context.
    #[inline]
    fn finish<R: Runtime>(&'static self, stream: Stream, position: u64, work: Work, runtime: Option<&R>, error: i32) {
        let Some(pending) = stream.pending(self, position) else { return };
        if error != 0 {
            stream.shown.error.set(error as u64);
        }
        let (slots, correlation) = pending.traced();
        if slots & self.shared().requests.active.get() != 0 {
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
            self.offer(slots, Topic::DeviceWork, work.submitted_ns, |_| record.into());
        }
        if let Some(runtime) = runtime {
            runtime.recycle(pending.markers());
        }
        if let Some(Err(callback)) = pending.take_callback().map(|callback| self.hand_to_worker(callback)) {
            callback.run();
        }
    }

    /// Ends the work of a stream whose context is gone, without touching its events. The caller holds the stream.
    pub fn abandon(&'static self, stream: Stream) {
        let ring = stream.ring(self);
        while let Some(work) = ring.peek(ring.tail()) {
            self.finish::<cuda::Polling>(stream, ring.tail(), work.into(), None, 0);
            ring.consume_to(ring.tail() + 1);
        }
        stream.retire(self);
        self.wake_worker();
    }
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

extern "C" fn run(probe: *mut c_void) -> *mut c_void {
    // SAFETY: `spawn` passes the probe.
    let probe = unsafe { &*probe.cast::<Probe>() };
    threads::set_name(c"stallscope-poll");
    let header = &probe.shared().header;
    let (events, mut advanced_ns) = (&header.events, os::now_ns());
    loop {
        let seen = header.poller_bell.load(SeqCst);
        probe.poller.in_pass.write(1, SeqCst);
        if OFF.load(SeqCst) {
            probe.poller.in_pass.set(0);
            return null_mut();
        }
        let advanced = probe.poll();
        probe.poller.in_pass.set(0);
        let now = os::now_ns();
        events.free.write(probe.cuda.free_events(), Relaxed);
        events.last_pass_ns.set(now);
        events.passes.add(1);
        advanced_ns = if advanced { now } else { advanced_ns };

        let quiet_ns = now.wrapping_sub(advanced_ns);
        if quiet_ns > LINGER_NS && !probe.has_work() {
            // A launch claims its cell and then reads this; we write this and then read the rings.
            events.asleep.write(1, SeqCst);
            if !probe.has_work() {
                os::wait(&header.poller_bell, seen, None);
            }
            events.asleep.set(0);
            advanced_ns = os::now_ns();
        } else {
            os::wait(&header.poller_bell, seen, Some(if quiet_ns > SECOND { STUCK_INTERVAL_NS } else { INTERVAL_NS }));
        }
    }
}

/// The runtime is about to take itself apart, and must not be called meanwhile.
extern "C" fn at_exit(_: *mut c_void) {
    let Some(probe) = Probe::current() else { return };
    probe.collect_for_traces();
    OFF.store(true, SeqCst);
    os::wait_until(SECOND, || probe.poller.in_pass.read(SeqCst) == 0);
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
