//! The OpenCL back end, in front of the ICD loader. A command's own event is its marker.

pub mod loader;
mod memory;
mod polling;
mod queues;
pub(super) mod tables;
mod work;

use loader::Loader;
pub(super) use polling::Polling;

use super::call::Call;
use crate::shared::calls::OpenCl;

#[inline]
pub(super) fn intercept(call: &mut Call, role: OpenCl) -> u64 {
    let Some(loader) = Loader::get(call.target.real) else { return work::forward(call) };
    match role {
        OpenCl::Enqueue(_, size) | OpenCl::Map(size) => work::enqueue(call, loader, size, &mut None),
        OpenCl::Finish | OpenCl::WaitForEvents => work::wait(call, loader, role),
        OpenCl::CreateContext => work::forward(call),
        OpenCl::CreateBuffer(_) | OpenCl::SvmAllocate | OpenCl::SvmFree | OpenCl::EnqueueSvmFree => {
            memory::intercept(call, loader, role)
        }
        _ => queues::intercept(call, loader, role),
    }
}
