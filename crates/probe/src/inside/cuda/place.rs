//! Finds the stream that a call is on.

use super::driver::{Driver, GreenContexts, GreenStreams};
use crate::inside::cache::mix;
use crate::inside::call::Call;
use crate::inside::streams::{Description, Stream};
use crate::shared;
use crate::shared::calls::On;
use crate::shared::ring::Word;

const LEGACY_STREAM: u64 = 1;
const PER_THREAD_STREAM: u64 = 2;

/// The stream of a call, by a handle that means the same to every flavour of every function.
#[derive(Clone, Copy)]
pub struct Place {
    pub driver: &'static Driver,
    pub handle: u64,
    key: u64,
    flags: u64,
}

impl Place {
    #[inline(always)]
    pub fn new(call: &Call, handle: u64) -> Option<Self> {
        let driver = Driver::get(call.target.real)?;
        let (handle, flags, owner) = match handle {
            0 if call.target.per_thread => (PER_THREAD_STREAM, shared::Stream::PER_THREAD, call.thread.tid.get()),
            PER_THREAD_STREAM => (PER_THREAD_STREAM, shared::Stream::PER_THREAD, call.thread.tid.get()),
            0 | LEGACY_STREAM => (LEGACY_STREAM, shared::Stream::DEFAULT, 0),
            _ => return Some(Self { driver, handle, key: handle, flags: 0 }),
        };
        Some(Self { driver, handle, key: mix(driver.context()?, owner.into()) | 1, flags })
    }

    /// Finds the stream and, under `--private-stream`, sends the call to another.
    #[inline(always)]
    pub fn of(call: &mut Call) -> Option<Self> {
        match call.target.entry.on {
            On::Argument(index) => {
                let place = Self::new(call, call.argument(index))?;
                Some(place.private(call).inspect(|private| call.set_argument(index, private.handle)).unwrap_or(place))
            }
            _ => Self::new(call, 0),
        }
    }

    /// A blocking stream, so that it keeps its order with the synchronous calls that stay on the default stream.
    #[inline]
    pub fn private(self, call: &Call) -> Option<Self> {
        (self.handle == LEGACY_STREAM && call.probe.store.shared.header.private_stream.get() != 0).then_some(())?;
        let (_, context) = call.probe.contexts.get(self.driver, self.driver.context()?)?;
        let mut created = 0;
        if context.private_stream.get() == 0 && (self.driver.create_stream)(&mut created, 0) == 0 {
            context.private_stream.replace(0, created);
        }
        let handle = Some(context.private_stream.get()).filter(|&handle| handle != 0)?;
        Some(Self { handle, key: handle, flags: shared::Stream::PRIVATE, ..self })
    }

    pub fn is_legacy(self) -> bool {
        self.handle == LEGACY_STREAM
    }

    /// Any error counts as yes: the legacy stream gives one while another is capturing.
    pub fn is_capturing(self) -> bool {
        let mut status = 0;
        (self.driver.is_capturing)(self.handle, &mut status) != 0 || status != 0
    }

    #[inline(always)]
    pub fn known_stream(self, call: &Call) -> Option<Stream> {
        call.probe.streams.known(self.key)
    }

    #[inline(always)]
    pub fn stream(self, call: &Call) -> Option<Stream> {
        self.known_stream(call).or_else(|| self.add_stream(call))
    }

    #[cold]
    fn add_stream(self, call: &Call) -> Option<Stream> {
        const NON_BLOCKING: u32 = 1;
        // A capture may not survive questions about its stream.
        (!self.is_capturing()).then_some(())?;
        let placed = self.contexts(call.target.real);
        let placed = placed.and_then(|(handle, green)| Some((call.probe.contexts.get(self.driver, handle)?, green)));
        let Some(((index, context), green)) = placed else {
            call.probe.store.shared.header.unplaced_work.add(call.target.entry.task().is_some().into());
            return None;
        };
        let (mut flags, mut theirs) = (self.flags, 0);
        if green != 0 {
            flags |= shared::Stream::GREEN;
        } else if !self.is_legacy() && (self.driver.stream_flags)(self.handle, &mut theirs) == 0 {
            flags |= if theirs & NON_BLOCKING == 0 { shared::Stream::BLOCKING } else { 0 };
        }
        context.order.note_stream(flags);
        let owner = if self.handle == PER_THREAD_STREAM { call.thread.tid.get() } else { 0 };
        let (handle, device) = (self.handle, context.device());
        call.probe.streams.add(self.key, Description { handle, flags, device, context: index + 1, green, owner })
    }

    /// The context for the stream's events, and its green context or zero.
    ///
    /// A green context may be current to only one thread, so the poller must use the primary context behind it. Only
    /// the newer call tells that, and in CUDA 12 the older one refuses such a stream altogether.
    fn contexts(self, real: u64) -> Option<(u64, u64)> {
        let (mut context, mut green) = (0, 0);
        let status = match GreenStreams::get(real) {
            Some(newer) => (newer.contexts)(self.handle, &mut context, &mut green),
            None => (self.driver.stream_context)(self.handle, &mut context),
        };
        (status == 0).then_some(())?;
        Some((context, if green == 0 { 0 } else { GreenContexts::converted(real, green)? }))
    }
}
