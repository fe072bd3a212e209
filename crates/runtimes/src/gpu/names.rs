//! The libraries and functions of GPU runtimes.

use model::Frame;

use crate::runtime::{function, starts_with_any};

/// How the file names begin of the libraries that a program calls to use a GPU.
const INTERFACES: [&str; 5] = ["libcuda.", "libcudart", "libOpenCL.", "libamdhip", "libze_"];
/// The same for libraries whose own threads poll, whether or not the job moves.
const POLLING: [&str; 6] = ["libcuda.", "libcudart", "libnccl", "librccl", "libtorch", "libnvshmem"];
/// The same for the rest of what stands behind an interface.
const IMPLEMENTATIONS: [&str; 14] = [
    "libcupti",
    "libnccl",
    "libnvidia-",
    "libnvshmem",
    "libpocl",
    "libamdocl",
    "libhsa-runtime",
    "librccl",
    "libigdrcl",
    "libintelocl",
    "libMesaOpenCL",
    "libRusticlOpenCL",
    "liboclgrind",
    "libmali",
];
const NCCL_CALLS: [&str; 8] = ["All", "Broadcast", "Reduce", "Send", "Recv", "GroupEnd", "CommInitRank", "CommSplit"];

pub fn is_runtime(module: &str) -> bool {
    starts_with_any(module, &INTERFACES) || starts_with_any(module, &IMPLEMENTATIONS)
}

/// Whether a thread that began in this frame is a runtime's.
pub fn is_runtimes_entry(entry: &Frame) -> bool {
    // PyTorch has been built with NCCL linked in.
    function(entry).starts_with("nccl") || is_runtime(&entry.module)
}

pub fn is_interface(module: &str) -> bool {
    starts_with_any(module, &INTERFACES)
}

pub(super) fn polls(module: &str) -> bool {
    starts_with_any(module, &POLLING) || model::gpu::is_probe(module)
}

/// Whether the frame is part of a call of the runtime. CUDA's may be linked into the program.
pub(super) fn is_call(frame: &Frame) -> bool {
    let is_cudas = function(frame).strip_prefix("cuda").is_some_and(|rest| {
        ["StreamSynchronize", "DeviceSynchronize", "EventSynchronize", "Memcpy"].iter().any(|it| rest.starts_with(it))
    });
    !frame.is_python() && (is_cudas || is_interface(&frame.module))
}

pub(super) fn is_nccl_call(name: &str) -> bool {
    name.strip_prefix('p').unwrap_or(name).strip_prefix("nccl").is_some_and(|rest| starts_with_any(rest, &NCCL_CALLS))
}
