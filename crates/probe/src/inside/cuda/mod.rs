//! The CUDA back end, at the driver's API.

mod contexts;
pub mod driver;
mod memory;
mod polling;
mod work;

use core::ffi::c_char;
use core::sync::atomic::AtomicU64;

use driver::NameGetters;
pub(super) use memory::{note_tensor, tensor_device};
pub(super) use polling::Polling;
pub(super) use work::intercept_legacy;

use super::Probe;
use super::cache::Cache;
use super::call::Call;
use crate::os;
use crate::shared::calls::{Cuda, Task};
use crate::shared::ring::Word;

/// What a call returns when no driver is loaded.
pub(super) const NOT_FOUND: u64 = 500;

pub(super) struct State {
    contexts: contexts::Contexts,
    /// From a function's or a kernel's handle to its name, under the count of unloads when that was learnt.
    names: Cache<{ 1 << 14 }>,
    unloads: AtomicU64,
    /// From the program's events to the id of the stream where each was last recorded.
    recorded_on: Cache<{ 1 << 12 }>,
}

#[inline]
pub(super) fn intercept(call: &mut Call, role: Cuda) -> u64 {
    let state = &call.probe.cuda;
    match role {
        Cuda::Launch(launch) => work::launch(call, launch),
        Cuda::Queue(task, size) => {
            if task == Task::WaitEvent {
                call.record.subject = state.stream_of_event(call.argument(1));
            }
            work::queue(call, &mut None, |call| call.record.bytes = call.bytes(size))
        }
        Cuda::SyncStream | Cuda::QueryStream => work::on_known_stream(call),
        Cuda::RecordEvent => {
            let result = work::on_known_stream(call);
            state.recorded_on.insert(call.argument(0), u64::from(call.record.stream) | 1 << 32);
            result
        }
        Cuda::SyncEvent => {
            call.record.stream = state.stream_of_event(call.argument(0));
            call.thread.shown().stream.set(call.record.stream.into());
            call.forward()
        }
        Cuda::Name(_) | Cuda::KernelFunction => {
            let result = call.forward();
            if call.succeeded() {
                call.record.subject = match role {
                    // SAFETY: the driver has just read it as a string.
                    Cuda::Name(name) => call.probe.text(unsafe { os::c_bytes(call.argument(name) as *const c_char) }),
                    _ => state.names.get(call.argument(1)).unwrap_or(0) as u32,
                };
                state.set_name(call.pointee(0, 0), call.record.subject);
            }
            result
        }
        Cuda::Unload => {
            state.unloads.add(1);
            call.forward()
        }
        Cuda::DestroyStream => {
            call.probe
                .known_stream(call.argument(0))
                .filter(|_| call.argument(0) != 0)
                .inspect(|stream| stream.retire(call.probe));
            call.forward()
        }
        Cuda::RetainPrimary | Cuda::ReleasePrimary | Cuda::DestroyContext | Cuda::DestroyGreenContext => {
            contexts::intercept(call, role)
        }
        Cuda::Allocate(_)
        | Cuda::Free
        | Cuda::FreeAsync
        | Cuda::Register
        | Cuda::Create
        | Cuda::Retain
        | Cuda::Release
        | Cuda::Map
        | Cuda::Unmap => memory::intercept(call, role),
    }
}

impl State {
    fn stream_of_event(&self, event: u64) -> u32 {
        self.recorded_on.get(event).unwrap_or(0) as u32
    }

    /// Never zero, so that a remembered "no name" is a value too.
    #[inline]
    fn era(&self) -> u64 {
        self.unloads.get().wrapping_add(1) << 32
    }

    fn set_name(&self, handle: u64, name: u32) {
        self.names.insert(handle, if name == 0 { 1 << 63 } else { self.era() | u64::from(name) });
    }
}

/// The name of what the call launched. An unload may have given its handle to another function.
#[inline]
fn name_of(call: &Call, function: u64) -> u32 {
    let state = &call.probe.cuda;
    let known = state.names.get(function).unwrap_or(0);
    if known >> 32 == state.era() >> 32 || !call.succeeded() {
        return known as u32;
    }
    // A launch takes either kind of handle.
    let mut name = core::ptr::null();
    let getters = NameGetters::get(call.target.real);
    let is_named = getters
        .is_some_and(|get| (get.of_function)(&mut name, function) == 0 || (get.of_kernel)(&mut name, function) == 0);
    // SAFETY: the driver's string lives as long as the module, which has just been launched from.
    let name = if is_named { call.probe.text(unsafe { os::c_bytes(name) }) } else { known as u32 };
    state.names.insert(function, state.era() | u64::from(name));
    name
}

pub(super) fn thread_ends(probe: &'static Probe, tid: u32) {
    probe.all_streams().filter(|stream| stream.lane.owner.get() == tid.into()).for_each(|stream| stream.retire(probe));
}
