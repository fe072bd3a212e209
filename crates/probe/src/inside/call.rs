//! One intercepted call, from its arrival to its record.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::arch::Passed;
use super::bind::Target;
use super::callback::Callback;
use super::ledger::{Key, Ticket};
use super::probe::Probe;
use super::streams::{Markers, Stream};
use super::threads::Thread;
use crate::os;
use crate::shared::calls::{Cuda, Role, Size};
use crate::shared::requests::Topic;
use crate::shared::ring::Word;
use crate::shared::{Allocation, MemoryKind, Record, Work};

pub struct Call<'a> {
    pub probe: &'static Probe,
    pub thread: &'static Thread,
    pub target: &'a Target,
    /// A back end may change them before [`Self::forward`].
    pub arguments: Passed,
    pub audience: Audience,
    /// What the back end has learnt of the call.
    pub record: Record,
}

/// The requests that were open when a call began, as a bit for each slot.
#[derive(Clone, Copy, Default)]
pub struct Audience {
    pub calls: u16,
    pub device: u16,
    pub stacks: bool,
}

/// What a back end knows of work that a call has queued.
#[derive(Clone, Copy)]
pub struct Queued {
    pub markers: Markers,
    /// The stream's next position, as of before the call.
    pub expected: u64,
    /// As in [`Work`].
    pub turn: u64,
    /// How many waits the stream may have been given that are in no ring.
    pub unseen_waits: u64,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub fn new(probe: &'static Probe, thread: &'static Thread, target: &'a Target, arguments: Passed) -> Self {
        Self { probe, thread, target, arguments, audience: Audience::default(), record: Record::default() }
    }

    /// Shows the call while `intercept` makes it, and then logs it.
    #[inline(always)]
    pub fn run(&mut self, intercept: impl FnOnce(&mut Self) -> u64) -> u64 {
        let (shown, role) = (self.thread.shown(), self.target.entry.role);
        let (outer, outer_shown) = (self.thread.inside.replace(self.target), shown.call.read(Relaxed));
        self.record.start_ns = os::coarse_ns();
        let is_logged = !matches!(role, Role::Tensor | Role::TensorFailure | Role::Cuda(Cuda::QueryStream));
        if is_logged && self.probe.store.shared.requests.active.get() != 0 {
            self.find_audience();
        }
        shown.since_ns.write(self.record.start_ns, Relaxed);
        shown.place.write(0, Relaxed);
        shown.call.set(u64::from(self.target.index) + 1);
        let result = intercept(self);
        if self.audience.calls != 0 {
            self.log();
        }
        shown.call.set(outer_shown);
        self.thread.inside.set(outer);
        result
    }

    fn find_audience(&mut self) {
        let now = os::now_ns();
        for (index, slot) in self.probe.store.shared.requests.in_use() {
            if let Some((_, config)) = slot.request().filter(|(_, config)| config.covers(now)) {
                self.audience.calls |= u16::from(config.kind.wants(Topic::HostCall)) << index;
                self.audience.device |= u16::from(config.kind.wants(Topic::DeviceWork)) << index;
                self.audience.stacks |= config.kind.wants_stacks();
            }
        }
        if self.audience.calls != 0 {
            self.record.start_ns = now;
            self.record.correlation = self.probe.last_correlation.add(1).wrapping_add(1);
        }
    }

    fn log(&mut self) {
        self.record.end_ns = os::now_ns();
        (self.record.call, self.record.tid) = (self.target.index, self.thread.tid.get());
        let stack = if self.audience.stacks { self.stack() } else { 0 };
        self.probe.store.offer(self.audience.calls.into(), Topic::HostCall, self.record.start_ns, |config| {
            Record { stack: if config.kind.wants_stacks() { stack } else { 0 }, ..self.record }.into()
        });
    }

    /// Makes the real call. Its result counts as a status unless the back end says otherwise.
    #[inline]
    pub fn forward(&mut self) -> u64 {
        // SAFETY: the program's own call, or one with arguments of ours in the same roles.
        let result = unsafe { self.arguments.pass_to(self.target.real) };
        self.record.result = result as i32;
        result
    }

    #[inline]
    pub fn succeeded(&self) -> bool {
        self.record.result == 0
    }

    #[inline]
    pub fn argument(&self, index: u8) -> u64 {
        self.arguments.get(index)
    }

    #[inline]
    pub fn set_argument(&mut self, index: u8, value: u64) {
        self.arguments.set(index, value);
    }

    /// A word from where an argument points, once the runtime has accepted the pointer; otherwise zero.
    #[inline]
    pub fn pointee(&self, argument: u8, word: u64) -> u64 {
        let address = self.argument(argument);
        // SAFETY: the call succeeded, so the runtime has read or written this word itself.
        if self.succeeded() && address != 0 { unsafe { os::peek(address.wrapping_add(8 * word)) } } else { 0 }
    }

    /// Only after the call.
    pub fn bytes(&self, size: Size) -> u64 {
        match size {
            Size::None => 0,
            Size::Count(count, each) => self.argument(count).wrapping_mul(each.into()),
            Size::Area(width, each) => self.bytes(Size::Count(width, each)).wrapping_mul(self.argument(width + 1)),
            Size::Extent { argument, offset, words } => {
                (offset..offset + words).map(|word| self.pointee(argument, word.into())).fold(1, u64::wrapping_mul)
            }
            Size::Batch if !self.succeeded() => 0,
            Size::Batch => (0..self.argument(3)).map(|word| self.pointee(2, word)).fold(0, u64::wrapping_add),
        }
    }

    /// The whole stack of the call.
    pub fn stack(&mut self) -> u32 {
        if self.record.stack == 0 {
            self.record.stack = self.probe.stacks.whole(&self.thread.walker, self.arguments.caller());
        }
        self.record.stack
    }

    /// As much of it as every launch can afford.
    #[inline]
    pub fn site(&mut self) -> u32 {
        if self.audience.stacks {
            self.stack()
        } else {
            self.probe.stacks.site(&self.thread.walker, self.arguments.caller())
        }
    }

    /// Shows, before the call can block, which stream it is on.
    #[inline]
    pub fn on(&mut self, stream: Stream) {
        self.record.device = stream.shown.device.get() as i32;
        self.within(stream.id(), stream.shown.context.get());
    }

    /// Likewise, by the numbers in a [`Stream`], of which either may be zero.
    #[inline]
    pub fn within(&mut self, stream: u32, context: u64) {
        self.record.stream = stream;
        self.thread.shown().place.write(context << 32 | u64::from(stream), Relaxed);
    }

    /// Hands work that the call has queued to the poller, with its events and its callback. False if the ring is full.
    #[inline(always)]
    pub fn submit(&mut self, stream: Stream, queued: Queued, callback: &mut Option<Callback>) -> bool {
        let (site, ring) = (self.site(), stream.ring());
        let Some(position) = ring.claim() else { return false };
        if let Some(pending) = stream.pending(position) {
            pending.fill(queued.markers, self.audience.device, self.record.correlation, callback.take());
        }
        let mut flags = if position == queued.expected { 0 } else { Work::RACED };
        flags |= if queued.markers.end == 0 { Work::UNMARKED } else { 0 };
        let unseen = stream.shown.untracked.get().wrapping_add(queued.unseen_waits);
        if stream.lane.unseen.get() != unseen {
            stream.lane.unseen.set(unseen);
            flags |= Work::AFTER_UNSEEN;
        }
        let (Record { start_ns: submitted_ns, subject, .. }, tid) = (self.record, self.thread.tid.get());
        let work = Work { submitted_ns, turn: queued.turn, subject, site, tid, call: self.target.index, flags };
        ring.publish(position, work.into());
        self.record.flags |= Record::QUEUED;

        let header = &self.probe.store.shared.header;
        let is_filling = position.wrapping_sub(ring.tail()) == ring.cells.len() as u64 / 4;
        if is_filling || header.events.asleep.read(SeqCst) != 0 && header.events.asleep.replace(1, 0) {
            os::ring(&header.poller_bell);
        }
        true
    }

    /// Counts queued work that the poller will not hear of.
    pub fn lose_track(&mut self, stream: Option<Stream>) {
        self.record.flags |= Record::UNTRACKED;
        if let Some(stream) = stream {
            stream.shown.untracked.add(1);
        }
    }

    /// An entry for what this call allocated, or failed to.
    pub fn allocation(&mut self, kind: MemoryKind, address: u64, bytes: u64, device: i32) -> Allocation {
        (self.record.address, self.record.bytes, self.record.device) = (address, bytes, device);
        Allocation {
            serial: 0,
            address,
            bytes,
            time_ns: os::now_ns(),
            stack: self.stack(),
            stream: self.record.stream,
            tid: self.thread.tid.get(),
            device: device as i16,
            kind: kind as u8,
            awaiting_free: 0,
        }
    }

    /// Finds what the call is about to free.
    pub fn freeing(&mut self, key: Key) -> Option<Ticket> {
        let mut book = self.probe.ledger.book();
        let ticket = book.find(key)?;
        let allocation = book.read(ticket.cell)?;
        (self.record.address, self.record.bytes) = (allocation.address, allocation.bytes);
        Some(ticket)
    }
}
