//! Asks the driver about our events, and turns its times into the host's.

use super::contexts::{Context, Contexts};
use super::driver::{Driver, NOT_READY};
use crate::inside::progress::{Progress, Runtime, Times};
use crate::inside::streams::{Markers, Stream};
use crate::os::{self, MILLISECOND};
use crate::shared::ring::Word;

/// The driver gives milliseconds in 32-bit floats, which lose precision with distance.
const ANCHOR_LIFE_NS: u64 = 250 * MILLISECOND;
/// A match of the clocks that is worse than this makes times approximate.
const GOOD_MATCH_NS: u64 = 100_000;

/// While this lives, the stream's context is the poller's current one, and is not destroyed.
pub(in crate::inside) struct Polling {
    contexts: &'static Contexts,
    driver: &'static Driver,
    index: u64,
    context: &'static Context,
    is_pushed: bool,
}

impl Polling {
    pub fn of(contexts: &'static Contexts, stream: Stream) -> Option<Self> {
        // In the default mode, a query from any thread would invalidate a capture in another.
        const RELAXED: u32 = 2;
        let (driver, index) = (Driver::loaded()?, stream.lane.context.get());
        let context = contexts.at(index).filter(|context| context.gate.enter())?;
        let mut polling = Self { contexts, driver, index, context, is_pushed: false };
        (!stream.is_orphaned()).then_some(())?;
        if context.fault().is_none() {
            let mut status = (driver.exchange_capture_mode)(&mut { RELAXED });
            if status == 0 {
                status = (driver.push_context)(context.handle.get());
            }
            polling.is_pushed = status == 0;
            contexts.note_error(index, status);
        }
        Some(polling)
    }

    fn may_ask(&self) -> bool {
        self.is_pushed && self.context.gate.is_inside()
    }

    fn elapsed_ns(&self, from: u64, to: u64) -> Option<i64> {
        self.may_ask().then_some(())?;
        let mut milliseconds = 0.0;
        ((self.driver.elapsed_time)(&mut milliseconds, from, to) == 0).then_some((f64::from(milliseconds) * 1e6) as i64)
    }

    /// Records an event on an idle stream of our own, and watches it happen.
    fn match_clocks(&self) -> Option<()> {
        const NON_BLOCKING: u32 = 1;
        let (driver, clock) = (self.driver, &self.context.clock);
        self.may_ask().then_some(())?;
        let mut stream = clock.stream.get();
        (stream != 0 || (driver.create_stream)(&mut stream, NON_BLOCKING) == 0).then(|| clock.stream.set(stream))?;
        let mut event = self.contexts.event(self.context, driver, true)?;
        let before = os::now_ns();
        let mut status = (driver.record_event)(event, stream);
        if status == 0 {
            status = (driver.query_event)(event);
            // The stream may share a hardware queue with long work.
            while status == NOT_READY && self.may_ask() && os::now_ns() < before + MILLISECOND {
                status = (driver.query_event)(event);
            }
        }
        self.may_ask().then_some(())?;
        let error_ns = os::now_ns().wrapping_sub(before) / 2;
        // The clocks drift apart by up to about a part in ten thousand.
        let old_error_ns = clock.error_ns.get() + before.saturating_sub(clock.anchor_ns.get()) / 10_000;
        if status == 0 && (clock.anchor.get() == 0 || error_ns <= old_error_ns) {
            event = self.set_anchor(event, before + error_ns, error_ns);
        }
        self.context.put_back(driver, event, true);
        Some(())
    }

    /// Returns the one before.
    fn set_anchor(&self, event: u64, time_ns: u64, error_ns: u64) -> u64 {
        let clock = &self.context.clock;
        let old = clock.anchor.get();
        clock.anchor.set(event);
        clock.anchor_ns.set(time_ns);
        clock.error_ns.set(error_ns);
        old
    }
}

impl Drop for Polling {
    fn drop(&mut self) {
        if self.is_pushed {
            (self.driver.pop_context)(&mut 0);
        }
        self.context.gate.leave();
    }
}

impl Runtime for Polling {
    fn has_ordered_markers(&self) -> bool {
        true
    }

    fn progress(&self, event: u64) -> Progress {
        match self.context.fault() {
            Some(error) => Progress::Failed(error),
            None if !self.may_ask() => Progress::Unanswered,
            None if event == 0 => Progress::Unmarked,
            None => match (self.driver.query_event)(event) {
                _ if !self.may_ask() => Progress::Unanswered,
                0 => Progress::Finished,
                NOT_READY => Progress::Unfinished,
                error => {
                    self.contexts.note_error(self.index, error);
                    Progress::Failed(error)
                }
            },
        }
    }

    fn times(&self, markers: Markers, submitted_ns: u64) -> Option<Times> {
        (markers.start != 0).then_some(())?;
        let (clock, length_ns) = (&self.context.clock, self.elapsed_ns(markers.start, markers.end)?.max(0) as u64);
        if os::coarse_ns().wrapping_sub(clock.tried_ns.get()) > ANCHOR_LIFE_NS {
            clock.tried_ns.set(os::coarse_ns());
            for _ in 0..2 {
                self.match_clocks();
            }
        }
        if clock.anchor.get() == 0 && self.may_ask() {
            // All that is known is that the work has ended by now.
            let now = os::now_ns();
            self.set_anchor(
                markers.start,
                now.saturating_sub(length_ns).max(submitted_ns),
                now.saturating_sub(submitted_ns),
            );
        }
        let start_ns = clock.anchor_ns.get().wrapping_add_signed(self.elapsed_ns(clock.anchor.get(), markers.start)?);
        Some(Times {
            start_ns,
            end_ns: start_ns.wrapping_add(length_ns),
            approximate: clock.error_ns.get() > GOOD_MATCH_NS,
        })
    }

    #[inline]
    fn recycle(&self, markers: Markers) {
        match markers.start != 0 && markers.start == self.context.clock.anchor.get() {
            _ if !self.context.gate.is_inside() => {}
            true => self.context.put_back(self.driver, markers.end, true),
            false => self.context.recycle(self.driver, markers),
        }
    }
}
