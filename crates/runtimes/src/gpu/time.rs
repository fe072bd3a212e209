//! What the frames of GPU runtimes say about sampled time.

use facts::{Meaning, Purport};
use model::profile::{Kind, Location};

use super::names;
use crate::runtime::starts_with_any;

/// How the names begin, after `cuda`, `cu` or `hip`, of the calls that return when the device has got somewhere.
const WAITS: [&str; 5] = ["StreamSynchronize", "DeviceSynchronize", "EventSynchronize", "CtxSynchronize", "Memcpy"];
const OTHER_WAITS: [&str; 6] = [
    "clFinish",
    "clWaitForEvents",
    "POclFinish",
    "POclWaitForEvents",
    "c10::cuda::memcpy_and_sync",
    "c10::cuda::stream_synchronize",
];

pub fn meaning(location: &Location) -> Option<Meaning> {
    let (name, module) = (&*location.name, location.module.as_deref().filter(|_| location.kind == Kind::Native)?);
    let call = ["cuda", "cu", "hip"].iter().find_map(|prefix| name.strip_prefix(prefix));
    let waits = call.is_some_and(|call| starts_with_any(call, &WAITS) && !call.contains("Async"));
    Some(match () {
        _ if waits || starts_with_any(name, &OTHER_WAITS) => Meaning::Call(Purport::DeviceWait),
        _ if names::is_nccl_call(name) => Meaning::Call(Purport::Collective),
        _ if names::is_runtime(module) || model::gpu::is_probe(module) => Meaning::Plumbing,
        _ => return None,
    })
}
