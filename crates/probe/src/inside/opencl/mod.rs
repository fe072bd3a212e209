//! The OpenCL back end, in front of the ICD loader. A command's own event is its marker.

mod memory;
mod queues;

use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU64;

use super::call::Call;
use super::library::{Library, Once, functions};
use super::poller::{Progress, Runtime, Times};
use super::streams::{Description, Markers, Stream};
use crate::os;
use crate::shared::calls::{Entry, OpenCl, Role, Size, Task};
use crate::shared::ring::Word;
use crate::shared::{self, MAX_DEVICES};

functions!(Loader {
    context_info = c"clGetContextInfo"(u64, u32, usize, *mut u8, *mut usize);
    queue_info = c"clGetCommandQueueInfo"(u64, u32, usize, *mut u8, *mut usize);
    kernel_info = c"clGetKernelInfo"(u64, u32, usize, *mut u8, *mut usize);
    event_info = c"clGetEventInfo"(u64, u32, usize, *mut u8, *mut usize);
    profiling_info = c"clGetEventProfilingInfo"(u64, u32, usize, *mut u8, *mut usize);
    retain_event = c"clRetainEvent"(u64);
    release_event = c"clReleaseEvent"(u64);
    on_destruction = c"clSetMemObjectDestructorCallback"(u64, extern "C" fn(u64, u64), u64);
});

static LOADER: Once<Loader> = Once::new();

const QUEUE_DEVICE: u32 = 0x1091;
const QUEUE_PROPERTIES: u32 = 0x1093;
const KERNEL_NAME: u32 = 0x1190;
const EVENT_QUEUE: u32 = 0x11d0;
const EVENT_STATUS: u32 = 0x11d3;
const TIME_QUEUED: u32 = 0x1280;
const TIME_STARTED: u32 = 0x1282;
const TIME_ENDED: u32 = 0x1283;

pub(super) struct State {
    /// Devices are numbered as they are met.
    devices: [AtomicU64; MAX_DEVICES],
    queues: queues::Queues,
}

impl State {
    fn ordinal(&self, device: u64) -> i32 {
        let is_its = |place: &AtomicU64| place.get() == device || place.replace(0, device) || place.get() == device;
        self.devices.iter().position(is_its).unwrap_or(0) as i32
    }
}

#[inline]
fn info<T: Default>(
    getter: extern "C" fn(u64, u32, usize, *mut u8, *mut usize) -> i32,
    object: u64,
    name: u32,
) -> Option<T> {
    let mut value = T::default();
    (getter(object, name, size_of::<T>(), (&raw mut value).cast(), core::ptr::null_mut()) == 0).then_some(value)
}

/// Whether the call returns an object, and its status through its last argument.
fn returns_object(role: OpenCl) -> bool {
    use OpenCl::*;
    matches!(role, Map(_) | CreateContext | CreateQueue | CreateQueueWithProperties | CreateBuffer(_))
}

/// What a call returns when no loader is there.
pub(super) fn absent(entry: &Entry) -> u64 {
    const NO_PLATFORM: i64 = -1001;
    let is_pointer = matches!(entry.role, Role::OpenCl(role) if returns_object(role) || role == OpenCl::SvmAllocate);
    if is_pointer { 0 } else { NO_PLATFORM as u64 }
}

/// Makes the real call, and finds its status wherever that is.
#[inline]
fn forward(call: &mut Call) -> u64 {
    if !matches!(call.target.entry.role, Role::OpenCl(role) if returns_object(role)) {
        return call.forward();
    }
    let (last, mut status) = (call.target.entry.arity.wrapping_sub(1), 0i32);
    let theirs = call.argument(last);
    let place = if theirs == 0 { &raw mut status as u64 } else { theirs };
    call.set_argument(last, place);
    let object = call.forward();
    call.set_argument(last, theirs);
    // SAFETY: our own variable, or the one that the runtime has just written.
    call.record.result = unsafe { os::peek(place) };
    object
}

#[inline]
pub(super) fn intercept(call: &mut Call, role: OpenCl) -> u64 {
    // The handle is never closed, so the loader outlives our poller.
    let real = call.target.real;
    let load = || Loader::of(Library::holding(real)?).or_else(|| Loader::of(Library::named(c"libOpenCL.so.1")?));
    let Some(loader) = LOADER.get_or(load) else { return forward(call) };
    match role {
        OpenCl::Enqueue(_, size) | OpenCl::Map(size) => enqueue(call, loader, size, &mut None),
        OpenCl::Finish | OpenCl::WaitForEvents => {
            let queue = if role == OpenCl::Finish { Some(call.argument(0)) } else { awaited_queue(call, loader) };
            queue
                .filter(|&queue| queue != 0)
                .and_then(|queue| call.probe.known_stream(queue))
                .inspect(|&stream| call.on(stream));
            call.forward()
        }
        OpenCl::CreateContext => forward(call),
        OpenCl::CreateBuffer(_) | OpenCl::SvmAllocate | OpenCl::SvmFree | OpenCl::EnqueueSvmFree => {
            memory::intercept(call, loader, role)
        }
        _ => queues::intercept(call, loader, role),
    }
}

/// The queue of the first event in the list that has not ended.
fn awaited_queue(call: &Call, loader: &Loader) -> Option<u64> {
    let list = Some(call.argument(1)).filter(|&list| list != 0)?;
    // SAFETY: clWaitForEvents takes an array of that many events.
    let events = (0..u64::from(call.argument(0) as u32)).map(|index| unsafe { os::peek::<u64>(list + 8 * index) });
    let is_unfinished =
        |&event: &u64| info::<i32>(loader.event_info, event, EVENT_STATUS).is_some_and(|status| status > 0);
    info(loader.event_info, events.take(64).filter(|&event| event != 0).find(is_unfinished)?, EVENT_QUEUE)
}

#[inline]
fn enqueue(call: &mut Call, loader: &Loader, size: Size, callback: &mut Option<super::callback::Callback>) -> u64 {
    const OUT_OF_ORDER: u64 = 1;
    let (probe, entry, queue) = (call.probe, call.target.entry, call.argument(0));
    let describe = || {
        let device = probe.opencl.ordinal(info(loader.queue_info, queue, QUEUE_DEVICE)?);
        let out_of_order = info::<u64>(loader.queue_info, queue, QUEUE_PROPERTIES)? & OUT_OF_ORDER != 0;
        let flags = shared::Stream::OPENCL | if out_of_order { shared::Stream::OUT_OF_ORDER } else { 0 };
        Some(Description { handle: queue, flags, device, ..Description::default() })
    };
    let stream = (queue != 0).then(|| probe.stream(queue, describe)).flatten();
    stream.inspect(|&stream| call.on(stream));
    let roomy = stream.filter(|stream| stream.has_room(probe));

    let index = entry.arity.wrapping_sub(if matches!(entry.role, Role::OpenCl(OpenCl::Map(_))) { 2 } else { 1 });
    let (is_ours, mut ours) = (roomy.is_some() && call.argument(index) == 0, 0u64);
    if is_ours {
        call.set_argument(index, &raw mut ours as u64);
    }
    let expected = roomy.map_or(0, |stream| stream.next_position());
    let result = forward(call);
    if !call.succeeded() {
        return result;
    }
    if size != Size::None {
        call.record.bytes = call.bytes(size);
    }
    if entry.task() == Some(Task::Kernel) {
        describe_kernel(call, loader);
    }
    let event = call.pointee(index, 0);
    match roomy.filter(|_| event != 0 && (is_ours || (loader.retain_event)(event) == 0)) {
        Some(stream) if call.submit(stream, Markers { start: 0, end: event }, expected, callback) => return result,
        Some(_) => _ = (loader.release_event)(event),
        None => {}
    }
    call.lose_track(stream);
    result
}

#[inline]
fn describe_kernel(call: &mut Call, loader: &Loader) {
    let (mut name, mut length) = (MaybeUninit::<[u8; 2048]>::uninit(), 0);
    if (loader.kernel_info)(call.argument(1), KERNEL_NAME, size_of_val(&name), name.as_mut_ptr().cast(), &mut length)
        == 0
    {
        // SAFETY: the runtime has written that many bytes, the last of them a NUL.
        let name =
            unsafe { core::slice::from_raw_parts(name.as_ptr().cast(), length.clamp(1, size_of_val(&name)) - 1) };
        call.record.subject = call.probe.text(name);
    }
    if call.audience.calls == 0 {
        return;
    }
    // As in CUDA, the grid counts groups. Where the runtime picks their size, it counts items and the block is zero.
    let dimensions = if call.target.entry.arity == 9 { u64::from(call.argument(2) as u32) } else { 0 };
    let size = |argument, axis: usize| if (axis as u64) < dimensions { call.pointee(argument, axis as u64) } else { 1 };
    let block = core::array::from_fn(|axis| size(5, axis) as u32);
    call.record.grid =
        core::array::from_fn(|axis| size(4, axis).div_ceil(size(5, axis).max(1)).min(u32::MAX.into()) as u32);
    call.record.block = block;
}

pub(super) struct Polling {
    loader: &'static Loader,
    stream: Stream,
}

impl Polling {
    pub fn of(stream: Stream) -> Option<Self> {
        Some(Self { loader: LOADER.get()?, stream })
    }
}

impl Runtime for Polling {
    const ORDERED_MARKERS: bool = false;

    fn progress(&self, event: u64) -> Progress {
        match info::<i32>(self.loader.event_info, event, EVENT_STATUS) {
            Some(0) | None => Progress::Finished,
            Some(1) => Progress::Unfinished,
            Some(2..) => Progress::Waiting,
            Some(error) => Progress::Failed(error),
        }
    }

    /// The device stamps a command as queued just after our call began, so the shortest such delay matches the clocks.
    fn times(&self, markers: Markers, submitted_ns: u64) -> Option<Times> {
        let time = |name| info::<u64>(self.loader.profiling_info, markers.end, name);
        let (lane, started, ended) = (self.stream.lane, time(TIME_STARTED)?, time(TIME_ENDED)?);
        let queued = Some(time(TIME_QUEUED)?).filter(|&queued| queued != 0 && queued <= started && started <= ended)?;
        let mut offset = submitted_ns.wrapping_sub(queued) as i64;
        if lane.clock_matched_ns.get() != 0 {
            let drift = submitted_ns.saturating_sub(lane.clock_matched_ns.get()) / 2000;
            offset = offset.max((lane.clock_offset.get() as i64).saturating_sub(drift as i64));
        }
        lane.clock_offset.set(offset as u64);
        lane.clock_matched_ns.set(submitted_ns);
        let (start_ns, end_ns) = (started.wrapping_add_signed(offset), ended.wrapping_add_signed(offset));
        Some(Times { start_ns, end_ns, approximate: false })
    }

    fn recycle(&self, markers: Markers) {
        (self.loader.release_event)(markers.end);
    }
}
