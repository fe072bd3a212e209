//! Contexts, each with its pool of events. All that is in one goes when it is destroyed.

use core::sync::atomic::AtomicU64;

use super::State;
use super::driver::Driver;
use crate::inside::Probe;
use crate::inside::call::Call;
use crate::inside::streams::{Markers, Stream};
use crate::os;
use crate::shared::calls::Cuda;
use crate::shared::ring::{Cell, Cursors, Ring, Word};
use crate::shared::{self, MAX_DEVICES, MAX_STREAMS, MemoryKind};

const MAX_CONTEXTS: usize = 64;
const DISABLE_TIMING: u32 = 2;

pub struct Contexts {
    all: [Context; MAX_CONTEXTS],
    used: AtomicU64,
    /// The handle of each device's primary context.
    primary: [AtomicU64; MAX_DEVICES],
}

pub struct Context {
    /// Zero in a free slot.
    pub handle: AtomicU64,
    /// One more than its ordinal, once it is known.
    device: AtomicU64,
    pub private_stream: AtomicU64,
    pub clock: super::polling::Clock,
    /// Events without timing, which are cheaper to record, and with.
    pools: [Pool; 2],
}

struct Pool {
    cursors: Cursors,
    cells: [Cell<1>; 1 << 16],
}

impl State {
    fn contexts_in_use(&self) -> impl Iterator<Item = &Context> {
        self.contexts.all.iter().take(self.contexts.used.get() as usize)
    }

    pub fn context_at(&self, index: u64) -> Option<&Context> {
        self.contexts.all.get(index as usize)
    }

    fn known_context(&self, handle: u64) -> Option<(usize, &Context)> {
        self.contexts_in_use().enumerate().find(|(_, context)| handle != 0 && context.handle.get() == handle)
    }

    pub(super) fn context(&self, driver: &Driver, handle: u64) -> Option<(usize, &Context)> {
        let is_taken = |context: &Context| context.handle.replace(0, handle) || context.handle.get() == handle;
        let take = || self.contexts.all.iter().enumerate().find(|(_, context)| is_taken(context));
        let (index, context) = self.known_context(handle).or_else(take)?;
        if context.device.get() == 0 {
            let mut device = 0;
            driver.within(handle, || Some((driver.context_device)(&mut device)));
            self.contexts.used.modify(|used| Some(used.max(index as u64 + 1)));
            context.device.set(device as u64 + 1);
        }
        Some((index, context))
    }

    pub fn free_events(&self) -> u64 {
        self.contexts_in_use().map(|context| context.pool(false).backlog() + context.pool(true).backlog()).sum()
    }
}

impl Context {
    pub fn device(&self) -> i32 {
        (self.device.get() as i32).wrapping_sub(1)
    }

    #[inline]
    fn pool(&self, timed: bool) -> Ring<'_, 1> {
        let pool = &self.pools[usize::from(timed)];
        Ring { cursors: &pool.cursors, cells: &pool.cells }
    }

    #[inline]
    pub fn event(&self, probe: &Probe, driver: &Driver, timed: bool) -> Option<u64> {
        self.pool(timed).pop().map(|[event]| event).or_else(|| self.create_event(probe, driver, timed))
    }

    #[cold]
    fn create_event(&self, probe: &Probe, driver: &Driver, timed: bool) -> Option<u64> {
        let (mut event, flags) = (0, if timed { 0 } else { DISABLE_TIMING });
        driver.within(self.handle.get(), || ((driver.create_event)(&mut event, flags) == 0).then_some(()))?;
        probe.shared().header.events.created.add(1);
        Some(event)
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

    fn forget(&self) {
        for timed in [false, true] {
            while self.pool(timed).pop().is_some() {}
        }
        self.clock.forget();
        [&self.private_stream, &self.device, &self.handle].into_iter().for_each(|word| word.set(0));
    }
}

pub(super) fn intercept(call: &mut Call, role: Cuda) -> u64 {
    let (state, first) = (&call.probe.cuda, call.argument(0));
    let primary = |device: u64| state.contexts.primary.get(device as u32 as usize);
    match role {
        Cuda::RetainPrimary => {
            let result = call.forward();
            primary(call.argument(1)).filter(|_| call.succeeded()).inspect(|primary| primary.set(call.pointee(0, 0)));
            result
        }
        Cuda::ReleasePrimary => destroy(call, primary(first).map_or(0, Word::get), |call| {
            let mut active = 1;
            Driver::loaded().map(|driver| (driver.primary_state)(first as i32, &mut 0, &mut active));
            active == 0 || call.target.entry.name().ends_with("Reset")
        }),
        Cuda::DestroyGreenContext => destroy(call, context_of_green(call.target.real, first).unwrap_or(0), |_| true),
        _ => destroy(call, first, |_| true),
    }
}

fn context_of_green(real: u64, green: u64) -> Option<u64> {
    let mut context = 0;
    let getter = super::driver::GreenContexts::of(crate::inside::library::Library::holding(real)?)?;
    ((getter.as_context)(&mut context, green) == 0).then_some(context)
}

/// Keeps the poller off the context's streams during a call that may destroy it.
fn destroy(call: &mut Call, handle: u64, is_gone: impl Fn(&Call) -> bool) -> u64 {
    let probe = call.probe;
    let Some((index, context)) = probe.cuda.known_context(handle) else { return call.forward() };
    probe.collect_for_traces();
    let is_within = |stream: &Stream| !stream.has(shared::Stream::OPENCL) && stream.lane.context.get() == index as u64;
    let mut held = [None; MAX_STREAMS];
    let deadline = os::now_ns() + 5 * os::SECOND;
    for (place, stream) in held.iter_mut().zip(probe.all_streams().filter(is_within)) {
        *place = os::wait_until(deadline.saturating_sub(os::now_ns()), || stream.try_hold()).then_some(stream);
    }

    let result = call.forward();
    let is_gone = call.succeeded() && is_gone(call);
    for &stream in held.iter().flatten() {
        if is_gone && is_within(&stream) {
            probe.abandon(stream);
        }
        stream.let_go(probe);
    }
    if is_gone {
        probe.cuda.unloads.add(1);
        // What came from a pool or from `cuMemCreate` outlives its context, and green contexts own no memory.
        let dies = |kind: u8| (MemoryKind::Plain as u8..=MemoryKind::Pinned as u8).contains(&kind);
        if call.target.entry.role != shared::calls::Role::Cuda(Cuda::DestroyGreenContext) {
            probe.book().remove_where(|allocation, owner| dies(allocation.kind) && owner as usize == index + 1);
        }
        context.forget();
    }
    result
}
