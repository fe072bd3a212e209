//! The events that the probe records on the program's streams.
//!
//! Work gets none where one could change what the GPU does. Such work forms a chain, which the stream's next marker
//! closes: when that has been reached, all of the chain has ended.

use super::contexts::Context;
use super::driver::Driver;
use crate::inside::call::Call;
use crate::inside::streams::Stream;
use crate::os;
use crate::shared;
use crate::shared::ring::Word;

/// The states of a lane's `chain`, besides zero.
const OPEN: u64 = 1;
const CLOSING: u64 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Event(u64),
    /// The stream is in a capture, so what was put there does not run.
    Captured,
    Nothing,
}

impl Mark {
    #[inline]
    pub fn event(self) -> u64 {
        if let Self::Event(event) = self { event } else { 0 }
    }
}

/// A stream, as the calling thread can name it to the driver.
#[derive(Clone, Copy)]
pub struct Marker {
    pub driver: &'static Driver,
    pub handle: u64,
    pub stream: Stream,
    pub context: &'static Context,
}

impl Marker {
    #[inline(always)]
    pub fn new(call: &Call, driver: &'static Driver, handle: u64, stream: Stream) -> Option<Self> {
        Some(Self { driver, handle, stream, context: call.probe.contexts.at(stream.lane.context.get())? })
    }

    /// Why no marker may be recorded now, if there is a reason.
    #[inline(always)]
    pub fn obstacle(&self, call: &Call) -> Option<Mark> {
        let mut status = 0;
        match (self.driver.is_capturing)(self.handle, &mut status) {
            0 => (status != 0).then_some(Mark::Captured),
            error => Some(self.failed(call, error)),
        }
    }

    #[inline(always)]
    fn failed(&self, call: &Call, error: i32) -> Mark {
        call.probe.contexts.note_error(self.stream.lane.context.get(), error);
        Mark::Nothing
    }

    /// Asks about capture each time: a stream joins one by waiting for an event, with no call that says so.
    #[inline(always)]
    pub fn record(&self, call: &Call, timed: bool) -> Mark {
        call.thread.marking.set(1);
        let event = call.probe.contexts.event(self.context, self.driver, timed);
        let is_barred = call.probe.captures.is_any_beginning();
        let mark = self.obstacle(call).unwrap_or_else(|| match event.filter(|_| !is_barred) {
            None => Mark::Nothing,
            Some(event) => match (self.driver.record_event)(event, self.handle) {
                0 => Mark::Event(event),
                error => self.failed(call, error),
            },
        });
        call.thread.marking.set(0);
        if mark.event() == 0 {
            self.context.put_back(self.driver, event.unwrap_or(0), timed);
        }
        mark
    }

    /// After work has been submitted, with or without an event.
    #[inline(always)]
    pub fn note_submitted(&self, is_marked: bool) {
        let chain = &self.stream.lane.chain;
        if chain.get() != u64::from(!is_marked) {
            chain.set(if is_marked { 0 } else { OPEN });
        }
    }

    /// For just before something that the program itself puts on the stream, where one more event changes nothing.
    #[inline(always)]
    pub fn close_chain(&self, call: &Call) {
        if self.stream.lane.chain.get() == OPEN {
            self.record_for_chain(call);
        }
    }

    /// For a wait on the host. There, an event could tie together streams that the program has left apart.
    pub fn close_chain_if_apart(&self, call: &Call) {
        if !self.context.order.binds(self.stream) {
            self.close_chain(call);
        }
    }

    #[inline(never)]
    fn record_for_chain(&self, call: &Call) {
        let chain = &self.stream.lane.chain;
        if !chain.replace(OPEN, CLOSING) {
            return;
        }
        let last = self.stream.next_position().wrapping_sub(1);
        let event = self.record(call, false).event();
        let pending = self.stream.pending(last).filter(|_| event != 0 && self.stream.ring().tail() <= last);
        if !pending.is_some_and(|pending| pending.mark(event)) {
            self.context.put_back(self.driver, event, false);
        }
        chain.replace(CLOSING, if event == 0 { OPEN } else { 0 });
    }
}

/// Closes the chain of a stream that the call does not name. A default stream's handle means another stream to another
/// thread or context, so `is_current` says whether its context is this thread's.
pub fn close_chain_of(call: &Call, stream: Stream, is_current: bool) {
    let is_ours = match stream.has(shared::Stream::DEFAULT | shared::Stream::PER_THREAD) {
        true => {
            is_current
                && !stream.has(shared::Stream::GREEN)
                && [0, call.thread.tid.get().into()].contains(&stream.lane.owner.get())
        }
        false => !stream.is_retired() && !stream.is_orphaned(),
    };
    let marker = Driver::loaded().and_then(|driver| Marker::new(call, driver, stream.lane.handle.get(), stream));
    marker.filter(|_| is_ours).inspect(|marker| marker.close_chain_if_apart(call));
}

/// Before the stream is destroyed. Afterwards no other thread records on it.
pub fn close_chain_for_good(call: &Call, stream: Stream) {
    close_chain_of(call, stream, false);
    os::wait_until(os::SECOND, || stream.lane.chain.modify(|chain| (chain != CLOSING).then_some(0)).is_some());
}
