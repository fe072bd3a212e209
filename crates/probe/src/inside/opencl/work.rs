//! Calls that queue commands, or wait for them.

use core::mem::MaybeUninit;

use super::loader::{EVENT_QUEUE, EVENT_STATUS, KERNEL_NAME, Loader, QUEUE_DEVICE, QUEUE_PROPERTIES, info};
use crate::inside::call::{Call, Queued};
use crate::inside::callback::Callback;
use crate::inside::streams::{Description, Markers};
use crate::shared::calls::{OpenCl, Role, Size, Task};
use crate::{os, shared};

/// Whether the call returns an object, and its status through its last argument.
fn returns_object(role: OpenCl) -> bool {
    use OpenCl::*;
    matches!(role, Map(_) | CreateContext | CreateQueue | CreateQueueWithProperties | CreateBuffer(_))
}

/// Makes the real call, and finds its status wherever that is.
#[inline]
pub fn forward(call: &mut Call) -> u64 {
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

pub fn wait(call: &mut Call, loader: &Loader, role: OpenCl) -> u64 {
    let queue = if role == OpenCl::Finish { Some(call.argument(0)) } else { awaited_queue(call, loader) };
    if let Some(stream) = queue.filter(|&queue| queue != 0).and_then(|queue| call.probe.streams.known(queue)) {
        call.on(stream);
    }
    call.forward()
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
pub fn enqueue(call: &mut Call, loader: &Loader, size: Size, callback: &mut Option<Callback>) -> u64 {
    const OUT_OF_ORDER: u64 = 1;
    let (probe, entry, queue) = (call.probe, call.target.entry, call.argument(0));
    let describe = || {
        let device = probe.opencl.ordinal(info(loader.queue_info, queue, QUEUE_DEVICE)?);
        let out_of_order = info::<u64>(loader.queue_info, queue, QUEUE_PROPERTIES)? & OUT_OF_ORDER != 0;
        let flags = shared::Stream::OPENCL | if out_of_order { shared::Stream::OUT_OF_ORDER } else { 0 };
        Some(Description { handle: queue, flags, device, ..Description::default() })
    };
    let stream =
        (queue != 0).then(|| probe.streams.known(queue).or_else(|| probe.streams.add(queue, describe()?))).flatten();
    stream.inspect(|&stream| call.on(stream));
    let roomy = stream.filter(|stream| stream.has_room());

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
    let queued = Queued { markers: Markers { start: 0, end: event }, expected, turn: 0, unseen_waits: 0 };
    match roomy.filter(|_| event != 0 && (is_ours || (loader.retain_event)(event) == 0)) {
        Some(stream) if call.submit(stream, queued, callback) => return result,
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
        call.record.subject = call.probe.store.text(name);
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
