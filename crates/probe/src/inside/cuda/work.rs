//! Calls that queue work. Each is followed by an event of ours, and under a trace is preceded by one too.

use super::contexts::Context;
use super::driver::Driver;
use crate::inside::cache::mix;
use crate::inside::call::Call;
use crate::inside::callback::Callback;
use crate::inside::streams::{Description, Markers, Stream};
use crate::os::{self, Text};
use crate::shared::calls::{Form, Legacy, On};
use crate::shared::ring::Word;
use crate::shared::{self, Record};

const LEGACY_STREAM: u64 = 1;
const PER_THREAD_STREAM: u64 = 2;

/// `CUlaunchConfig`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: u64,
    attributes: [u64; 2],
}

/// The stream of a call, by a handle that means the same to every flavour of every function.
#[derive(Clone, Copy)]
pub struct Place {
    driver: &'static Driver,
    handle: u64,
    key: u64,
    flags: u64,
}

impl Place {
    #[inline(always)]
    fn new(call: &Call, handle: u64) -> Option<Self> {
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
    fn private(self, call: &Call) -> Option<Self> {
        (self.handle == LEGACY_STREAM && call.probe.shared().header.private_stream.get() != 0).then_some(())?;
        let (_, context) = call.probe.cuda.context(self.driver, self.driver.context()?)?;
        let mut created = 0;
        if context.private_stream.get() == 0 && (self.driver.create_stream)(&mut created, 0) == 0 {
            context.private_stream.replace(0, created);
        }
        let handle = Some(context.private_stream.get()).filter(|&handle| handle != 0)?;
        Some(Self { handle, key: handle, flags: shared::Stream::PRIVATE, ..self })
    }

    /// Any error counts as yes: the legacy stream gives one while another is capturing.
    #[inline]
    pub fn is_capturing(self) -> bool {
        let mut status = 0;
        (self.driver.is_capturing)(self.handle, &mut status) != 0 || status != 0
    }

    #[inline(always)]
    pub fn stream(self, call: &Call) -> Option<Stream> {
        call.probe.stream(self.key, || {
            let mut handle = 0;
            ((self.driver.stream_context)(self.handle, &mut handle) == 0).then_some(())?;
            let (index, context) = call.probe.cuda.context(self.driver, handle)?;
            let owner = if self.handle == PER_THREAD_STREAM { call.thread.tid.get() } else { 0 };
            Some(Description {
                handle: self.handle,
                flags: self.flags,
                device: context.device(),
                context: index,
                owner,
            })
        })
    }

    #[inline(always)]
    fn mark(self, call: &Call, context: &Context, timed: bool) -> Option<u64> {
        let event = context.event(call.probe, self.driver, timed)?;
        let recorded = (self.driver.record_event)(event, self.handle) == 0;
        if !recorded {
            context.put_back(self.driver, event, timed);
        }
        recorded.then_some(event)
    }
}

pub fn on_known_stream(call: &mut Call) -> u64 {
    if let Some(stream) = Place::of(call).and_then(|place| call.probe.known_stream(place.key)) {
        call.on(stream);
    }
    call.forward()
}

/// `describe` fills in the record once the driver has accepted the arguments. The callback is taken if it will be run.
#[inline]
pub fn queue(call: &mut Call, callback: &mut Option<Callback>, describe: impl FnOnce(&mut Call)) -> u64 {
    let place = Place::of(call);
    queue_at(call, place, callback, |call| {
        let result = call.forward();
        describe(call);
        result
    })
}

#[inline]
fn queue_at(
    call: &mut Call,
    place: Option<Place>,
    callback: &mut Option<Callback>,
    run: impl FnOnce(&mut Call) -> u64,
) -> u64 {
    let probe = call.probe;
    call.thread.queued.set(call.thread.queued.get().wrapping_add(1));
    let captured = place.is_some_and(Place::is_capturing);
    let stream = place.filter(|_| !captured).and_then(|place| place.stream(call));
    stream.inspect(|&stream| call.on(stream));
    let context = stream
        .filter(|stream| stream.has_room(probe))
        .and_then(|stream| probe.cuda.context_at(stream.lane.context.get()));
    let (Some(place), Some(stream), Some(context)) = (place, stream, context) else {
        let result = run(call);
        match call.succeeded() {
            true if captured => call.record.flags |= Record::CAPTURED,
            true => call.lose_track(stream),
            false => {}
        }
        return result;
    };

    let expected = stream.next_position();
    let start = (call.audience.device != 0).then(|| place.mark(call, context, true)).flatten().unwrap_or(0);
    let result = run(call);
    let end = call.succeeded().then(|| place.mark(call, context, start != 0)).flatten().unwrap_or(0);
    let markers = Markers { start, end };
    if end == 0 || !call.submit(stream, markers, expected, callback) {
        context.recycle(place.driver, markers);
        if call.succeeded() {
            call.lose_track(Some(stream));
        }
    }
    result
}

#[inline]
pub fn launch(call: &mut Call, form: Form) -> u64 {
    let number = |index| call.argument(index) as u32;
    // SAFETY: cuLaunchKernelEx takes a pointer to one.
    let mut config =
        (form == Form::Config && call.argument(0) != 0).then(|| unsafe { os::peek::<Config>(call.argument(0)) });
    (call.record.grid, call.record.block, call.record.shared_bytes) = match (form, config) {
        (_, Some(config)) => (config.grid, config.block, config.shared_bytes),
        (Form::Arguments, _) => ([number(1), number(2), number(3)], [number(4), number(5), number(6)], number(7)),
        (Form::Grid, _) => ([number(1), number(2), 1], [0; 3], 0),
        _ => ([1; 3], [0; 3], 0),
    };
    let place = match &mut config {
        Some(config) => Place::new(call, config.stream).map(|place| {
            let Some(private) = place.private(call) else { return place };
            config.stream = private.handle;
            call.set_argument(0, core::ptr::from_ref(config) as u64);
            private
        }),
        None => Place::of(call),
    };
    let function = call.argument((form == Form::Config).into());
    queue_at(call, place, &mut None, |call| {
        let result = call.forward();
        call.record.subject = super::name_of(call, function);
        result
    })
}

/// `cudaConfigureCall`, `cudaSetupArgument` and `cudaLaunch`, from before CUDA 9.2.
pub(in crate::inside) fn intercept_legacy(call: &mut Call, role: Legacy) -> u64 {
    if role == Legacy::Configure {
        call.thread.configuration.set(core::array::from_fn(|index| call.argument(index as u8)));
    }
    // A dim3 takes two registers.
    let [grid_xy, grid_z, block_xy, block_z, shared_bytes, stream] = call.thread.configuration.get();
    let dimensions = |xy: u64, z: u64| [xy as u32, (xy >> 32) as u32, z as u32];
    (call.record.grid, call.record.block) = (dimensions(grid_xy, grid_z), dimensions(block_xy, block_z));
    call.record.shared_bytes = shared_bytes as u32;
    let queued = call.thread.queued.get();
    let result = call.forward();
    if role == Legacy::Configure || !call.succeeded() {
        return result;
    }
    // The argument is the kernel's stub in the host's code, which has the kernel's name.
    let stub = call.argument(0);
    let name = call.probe.cuda.names.get_or(stub, || {
        let mut name = Text::<1024>::of(&[os::symbol_at(stub)]);
        if name.as_bytes().is_empty() {
            name.push(b"0x");
            name.push_number::<16>(stub);
        }
        Some(call.probe.text(name.as_bytes()).into())
    });
    call.record.subject = name.unwrap_or(0) as u32;
    // A runtime that went through the driver's own entry point has had its launch counted there.
    if call.thread.queued.get() == queued {
        let place = Place::new(call, stream);
        let audience = core::mem::take(&mut call.audience.device);
        queue_at(call, place, &mut None, |call| {
            // Too late for a start event: the work is followed, and has no times.
            call.audience.device = audience;
            result
        });
    }
    result
}
