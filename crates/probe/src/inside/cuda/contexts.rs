//! Contexts, each with its pool of events. All that is in one goes when it is destroyed.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU64, fence};

use super::driver::Driver;
use crate::inside::store::Store;
use crate::inside::streams::{Markers, Stream};
use crate::os;
use crate::shared::errors::sticky_name;
use crate::shared::ring::{Cell, Cursors, Ring, Word};
use crate::shared::{self, Header, MAX_CONTEXTS};

const DISABLE_TIMING: u32 = 2;

pub struct Contexts {
    header: &'static Header,
    all: &'static [Context; MAX_CONTEXTS],
    used: AtomicU64,
    /// How often a whole context has been made to wait for an event.
    pub waits: AtomicU64,
}

pub struct Context {
    /// Zero in a free slot.
    pub handle: AtomicU64,
    /// One more than its ordinal.
    device: AtomicU64,
    /// Its usage count if it was seen to come from `cuCtxCreate`. Otherwise it may be a primary context.
    pub users: AtomicU64,
    /// The sticky error that has killed it.
    fault: AtomicU64,
    pub private_stream: AtomicU64,
    pub order: Order,
    pub gate: Gate,
    pub clock: Clock,
    /// Events without timing, which are cheaper to record, and with.
    pools: [Pool; 2],
}

/// The order that the legacy default stream imposes: it waits for the blocking streams, and they wait for it.
#[repr(align(64))]
pub struct Order {
    /// The [`shared::Stream::DEFAULT`] and [`shared::Stream::BLOCKING`] of the streams that have been used.
    kinds: AtomicU64,
    /// The first is counted only once there is a blocking stream. Of the second, only changes matter.
    legacy_calls: AtomicU64,
    blocking_calls: AtomicU64,
}

/// Keeps the poller away from a context during a call that may destroy it.
#[repr(align(64))]
pub struct Gate {
    closers: AtomicU64,
    poller: AtomicU64,
}

/// An event whose time on the host is known. Only the poller uses it.
pub struct Clock {
    pub stream: AtomicU64,
    pub anchor: AtomicU64,
    pub anchor_ns: AtomicU64,
    pub error_ns: AtomicU64,
    pub tried_ns: AtomicU64,
}

struct Pool {
    cursors: Cursors,
    cells: [Cell<1>; 1 << 16],
}

impl Contexts {
    pub fn new(store: Store) -> Option<Self> {
        let [used, waits] = Default::default();
        // SAFETY: a context is made of atomics.
        let contexts = Self { header: &store.shared.header, all: unsafe { os::zeroed() }?, used, waits };
        contexts.note_connections();
        Some(contexts)
    }

    /// A program may set the variable itself, before it starts the driver.
    fn note_connections(&self) {
        let value = os::variable(c"CUDA_DEVICE_MAX_CONNECTIONS").trim_ascii();
        if matches!(value, b"1" | b"01" | b"+1") {
            self.header.one_connection.set(1);
        }
    }

    /// With one connection to the device, a timed event can make every stream wait.
    pub fn may_time(&self) -> bool {
        self.header.one_connection.get() == 0
    }

    pub fn in_use(&self) -> impl Iterator<Item = (usize, &'static Context)> + use<> {
        self.all.iter().take(self.used.get() as usize).enumerate().filter(|(_, context)| context.device.get() != 0)
    }

    #[inline]
    pub fn at(&self, index: u64) -> Option<&'static Context> {
        self.all.get(index as usize)
    }

    pub fn known(&self, handle: u64) -> Option<(usize, &'static Context)> {
        self.in_use().find(|(_, context)| handle != 0 && context.handle.get() == handle)
    }

    pub fn get(&self, driver: &Driver, handle: u64) -> Option<(usize, &'static Context)> {
        self.known(handle).or_else(|| {
            let mut device = 0;
            driver.within(handle, || ((driver.context_device)(&mut device) == 0).then_some(()))?;
            let is_taken = |context: &Context| context.handle.replace(0, handle) || context.handle.get() == handle;
            let (index, context) = self.all.iter().enumerate().find(|(_, context)| is_taken(context))?;
            self.note_connections();
            self.used.modify(|used| Some(used.max(index as u64 + 1)));
            context.device.set(device as u64 + 1);
            Some((index, context))
        })
    }

    pub fn free_events(&self) -> u64 {
        self.in_use().map(|(_, context)| context.pool(false).backlog() + context.pool(true).backlog()).sum()
    }

    /// Once it returns an event, a sequentially consistent operation has been made.
    #[inline(always)]
    pub fn event(&self, context: &Context, driver: &Driver, timed: bool) -> Option<u64> {
        context.pool(timed).pop().map(|[event]| event).or_else(|| self.create_event(context, driver, timed))
    }

    #[cold]
    fn create_event(&self, context: &Context, driver: &Driver, timed: bool) -> Option<u64> {
        let (mut event, flags) = (0, if timed { 0 } else { DISABLE_TIMING });
        driver.within(context.handle.get(), || ((driver.create_event)(&mut event, flags) == 0).then_some(()))?;
        self.header.events.created.add(1);
        Some(event)
    }

    #[cold]
    pub fn note_error(&self, index: u64, error: i32) {
        if let (Some(context), Some(shown)) = (self.at(index), self.header.faults.get(index as usize))
            && sticky_name(error).is_some()
            && context.fault.replace(0, error as u64)
        {
            shown.set((context.device() as u64) << 32 | error as u64);
        }
    }

    pub fn forget(&self, index: usize) {
        let (Some(context), Some(shown_fault)) = (self.all.get(index), self.header.faults.get(index)) else { return };
        for timed in [false, true] {
            while context.pool(timed).pop().is_some() {}
        }
        let Context { clock, order, private_stream, users, fault, device, handle, .. } = context;
        let state = [&clock.stream, &clock.anchor, &clock.tried_ns, &order.kinds, private_stream, users, fault];
        state.into_iter().chain([shown_fault, device, handle]).for_each(|word| word.set(0));
    }
}

impl Context {
    pub fn fault(&self) -> Option<i32> {
        Some(self.fault.get() as i32).filter(|&error| error != 0)
    }

    pub fn device(&self) -> i32 {
        (self.device.get() as i32).wrapping_sub(1)
    }

    #[inline]
    fn pool(&self, timed: bool) -> Ring<'_, 1> {
        let pool = &self.pools[usize::from(timed)];
        Ring { cursors: &pool.cursors, cells: &pool.cells }
    }

    #[inline]
    pub fn put_back(&self, driver: &Driver, event: u64, timed: bool) {
        if event != 0 && !self.pool(timed).push([event]) {
            (driver.destroy_event)(event);
        }
    }

    #[inline]
    pub fn recycle(&self, driver: &Driver, markers: Markers) {
        self.put_back(driver, markers.start, true);
        self.put_back(driver, markers.end, markers.start != 0);
    }
}

impl Order {
    const LEGACY: u64 = shared::Stream::DEFAULT;
    const BLOCKING: u64 = shared::Stream::BLOCKING;

    /// Nothing is documented of a green context's default stream.
    #[inline]
    fn kind(flags: u64) -> u64 {
        if flags & shared::Stream::GREEN == 0 { flags & (Self::LEGACY | Self::BLOCKING) } else { 0 }
    }

    pub fn note_stream(&self, flags: u64) {
        self.kinds.modify(|kinds| Some(kinds | Self::kind(flags)));
    }

    /// Whether a marker on the stream may also wait for other streams.
    pub fn binds(&self, stream: Stream) -> bool {
        Self::kind(stream.shown.flags.get()) != 0 && self.kinds.get() == Self::LEGACY | Self::BLOCKING
    }

    /// The [`shared::Work::turn`] of what is about to be queued.
    #[inline]
    pub fn take_turn(&self, stream: Stream) -> u64 {
        match Self::kind(stream.shown.flags.get()) {
            Self::BLOCKING => {
                self.blocking_calls.set(self.blocking_calls.get().wrapping_add(1));
                2 * self.legacy_calls.get() + 2
            }
            Self::LEGACY if self.kinds.get() & Self::BLOCKING != 0 => 2 * self.legacy_calls.add(1) + 3,
            kind => (kind == Self::LEGACY).into(),
        }
    }

    /// For a call that queued nothing after all.
    pub fn give_back(&self, turn: u64) {
        if turn % 2 == 1 && turn >= 3 {
            self.legacy_calls.replace(turn / 2, turn / 2 - 1);
        }
    }

    /// It changes when work is queued on a stream that this one waits for.
    pub fn calls_of_others(&self, stream: Stream) -> u64 {
        match Self::kind(stream.shown.flags.get()) {
            Self::BLOCKING => self.legacy_calls.get(),
            Self::LEGACY => self.blocking_calls.get(),
            _ => 0,
        }
    }
}

impl Gate {
    const INSIDE: u64 = 1;
    /// It is blocked in the driver, and the context may be gone by the time that it returns.
    const OVERTAKEN: u64 = 2;

    pub fn enter(&self) -> bool {
        self.poller.write(Self::INSIDE, SeqCst);
        let is_open = self.closers.read(SeqCst) == 0;
        if !is_open {
            self.leave();
        }
        is_open
    }

    pub fn is_inside(&self) -> bool {
        self.poller.get() == Self::INSIDE
    }

    pub fn leave(&self) {
        self.poller.set(0);
    }

    pub fn close(&self) {
        self.closers.add(1);
        fence(SeqCst);
        if !os::wait_until(5 * os::SECOND, || !self.is_inside()) {
            self.poller.replace(Self::INSIDE, Self::OVERTAKEN);
        }
    }

    pub fn open(&self) {
        self.closers.add(u64::MAX);
    }
}
