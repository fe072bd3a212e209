//! The CUDA back end, at the driver's API.

pub(super) mod captures;
pub(super) mod contexts;
pub mod driver;
pub(super) mod handles;
mod lifetimes;
mod markers;
mod memory;
mod place;
mod polling;
mod waits;
mod work;

use core::ffi::c_char;

pub(super) use memory::{note_tensor, tensor_device};
pub(super) use polling::Polling;
pub(super) use work::intercept_legacy;

use super::call::Call;
use crate::os;
use crate::shared::calls::Cuda;
use crate::shared::ring::Word;

#[inline(always)]
pub(super) fn intercept(call: &mut Call, role: Cuda) -> u64 {
    let result = by_role(call, role);
    if !call.succeeded() {
        let index = (call.thread.shown().place.get() >> 32).wrapping_sub(1);
        call.probe.contexts.note_error(index, call.record.result);
    }
    result
}

#[inline(always)]
fn by_role(call: &mut Call, role: Cuda) -> u64 {
    let probe = call.probe;
    match role {
        Cuda::Launch(form) => work::launch(call, form),
        Cuda::Queue(task, size) => work::queue(call, task, size, &mut None),
        Cuda::SyncStream | Cuda::QueryStream => waits::on_stream(call, role == Cuda::SyncStream),
        Cuda::SyncContext => waits::sync_context(call),
        Cuda::RecordEvent => waits::record_event(call),
        Cuda::SyncEvent => {
            call.within(probe.handles.stream_of_event(call.argument(0)), 0);
            call.forward()
        }
        Cuda::ContextWait => {
            probe.contexts.waits.add(1);
            call.forward()
        }
        Cuda::BeginCapture => probe.captures.exclude_markers(&probe.threads, || {
            let result = call.forward();
            probe.captures.note_begun(call.record.result);
            result
        }),
        Cuda::EndCapture => {
            let result = call.forward();
            probe.captures.note_ended(call.record.result);
            result
        }
        Cuda::Name(_) | Cuda::KernelFunction => {
            let result = call.forward();
            if call.succeeded() {
                call.record.subject = match role {
                    // SAFETY: the driver has just read it as a string.
                    Cuda::Name(name) => probe.store.text(unsafe { os::c_bytes(call.argument(name) as *const c_char) }),
                    _ => probe.handles.names.get(call.argument(1)).unwrap_or(0) as u32,
                };
                probe.handles.set_name(call.pointee(0, 0), call.record.subject);
            }
            result
        }
        Cuda::Unload => {
            probe.handles.unloads.add(1);
            call.forward()
        }
        Cuda::DestroyStream => lifetimes::destroy_stream(call),
        Cuda::CreateContext
        | Cuda::AttachContext
        | Cuda::DetachContext
        | Cuda::DestroyContext
        | Cuda::DestroyGreenContext
        | Cuda::ReleasePrimary
        | Cuda::ResetPrimary => lifetimes::intercept(call, role),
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
