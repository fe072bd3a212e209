//! A queue can only be given profiling when it is made, so every queue gets it, and the program is not told.

use super::loader::{EVENT_QUEUE, Loader, QUEUE_PROPERTIES, info};
use super::tables::LONGEST_LIST;
use super::work::forward;
use crate::inside::call::Call;
use crate::os;
use crate::shared::calls::OpenCl;
use crate::shared::ring::Word;

const PROFILING: u64 = 2;
const ON_DEVICE: u64 = 4;
const PROPERTIES_ARRAY: u32 = 0x1098;
const NO_PROFILING_INFO: i32 = -7;
const INVALID_VALUE: i32 = -30;

pub fn intercept(call: &mut Call, loader: &Loader, role: OpenCl) -> u64 {
    let (queues, [object, name, size, value, size_place]) = (&call.probe.opencl.queues, call.arguments.first());
    let hiding = |handle| queues.find(handle).filter(|queue| queue.hides_profiling.get() != 0);
    let fail = |call: &mut Call, status: i32| {
        call.record.result = status;
        status as u64
    };
    match role {
        OpenCl::RetainQueue => _ = queues.find(object).map(|queue| queue.references.add(1)),
        OpenCl::ReleaseQueue => {
            let before = queues.find(object).and_then(|queue| queue.references.modify(|count| count.checked_sub(1)));
            if before == Some(1) {
                call.probe.streams.known(object).inspect(|stream| stream.retire());
            }
        }
        OpenCl::ProfilingInfo
            if object != 0 && info(loader.event_info, object, EVENT_QUEUE).and_then(hiding).is_some() =>
        {
            return fail(call, NO_PROFILING_INFO);
        }
        OpenCl::QueueInfo if name as u32 == QUEUE_PROPERTIES && hiding(object).is_some() => {
            let result = call.forward();
            // SAFETY: where the runtime has just written the properties.
            unsafe { os::poke(if call.succeeded() { value } else { 0 }, call.pointee(3, 0) & !PROFILING) };
            return result;
        }
        OpenCl::QueueInfo if name as u32 == PROPERTIES_ARRAY => {
            let is_known = || (loader.queue_info)(object, PROPERTIES_ARRAY, 0, core::ptr::null_mut(), &mut 0) == 0;
            if let Some(queue) = hiding(object).filter(|_| is_known()) {
                let length = queue.list_length.get();
                if value != 0 && size < 8 * length {
                    return fail(call, INVALID_VALUE);
                }
                // SAFETY: the program's places for the results, which are large enough.
                unsafe {
                    let words = queue.list.iter().zip(0..if value == 0 { 0 } else { length });
                    words.for_each(|(word, index)| os::poke(value + 8 * index, word.get()));
                    os::poke(size_place, 8 * length);
                }
                return 0;
            }
        }
        OpenCl::CreateQueue | OpenCl::CreateQueueWithProperties => return create(call, role == OpenCl::CreateQueue),
        _ => {}
    }
    call.forward()
}

/// The program's list and its length, unless it is too long to add to.
fn read_list(address: u64) -> Option<([u64; LONGEST_LIST], usize)> {
    let mut list = [0; LONGEST_LIST];
    if address == 0 {
        return Some((list, 0));
    }
    for index in 0..LONGEST_LIST - 2 {
        // SAFETY: pairs of words, up to a zero.
        list[index] = unsafe { os::peek(address + 8 * index as u64) };
        if index % 2 == 0 && list[index] == 0 {
            return Some((list, index + 1));
        }
    }
    None
}

/// Nothing if the program asks for profiling itself, or for a queue that the host cannot use.
fn with_profiling(mut list: [u64; LONGEST_LIST]) -> Option<[u64; LONGEST_LIST]> {
    let pair = list.as_chunks_mut().0.iter_mut().find(|[name, _]| *name == 0 || *name == QUEUE_PROPERTIES.into())?;
    (pair[1] & (PROFILING | ON_DEVICE) == 0).then(|| *pair = [QUEUE_PROPERTIES.into(), pair[1] | PROFILING])?;
    Some(list)
}

fn create(call: &mut Call, takes_bits: bool) -> u64 {
    let (queues, theirs) = (&call.probe.opencl.queues, call.argument(2));
    let Some(queue) = queues.take() else { return forward(call) };
    let original = if takes_bits { None } else { read_list(theirs) };
    let list = original.and_then(|(list, _)| with_profiling(list));
    let ours = match &list {
        Some(list) => Some(list.as_ptr() as u64),
        None => (takes_bits && theirs & PROFILING == 0).then_some(theirs | PROFILING),
    };
    let mut handle = ours.map_or(0, |ours| {
        call.set_argument(2, ours);
        forward(call)
    });
    queue.hides_profiling.set((handle != 0).into());
    if handle == 0 {
        call.set_argument(2, theirs);
        handle = forward(call);
    }
    queues.find(handle).inspect(|earlier| earlier.handle.set(0));
    let (words, length) = original.unwrap_or_default();
    queue.list.iter().zip(words).for_each(|(place, word)| place.set(word));
    queue.list_length.set(length as u64);
    queue.handle.set(handle);
    queue.references.set((handle != 0).into());
    handle
}
