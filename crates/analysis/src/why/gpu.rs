//! Threads that wait for a GPU stream. They may spin in the driver, so only the stream tells whether they get anywhere.

use model::gpu::Wait;
use model::{Process, Thread};

use super::{Cause, Collective, Node, Verdict};

/// Whether a stream that has finished nothing for this long did so throughout the watch.
fn is_throughout(process: &Process, stalled_ms: u64) -> bool {
    process.watch.is_some_and(|watch| stalled_ms >= watch.duration_ms)
}

/// The thread's wait, if the work at its end did not move while we watched.
pub(super) fn stalled_wait<'a>(process: &Process, thread: &'a Thread) -> Option<&'a Wait> {
    let is_stalled = |wait: &&Wait| wait.steps.last().is_some_and(|step| is_throughout(process, step.stalled_ms));
    thread.gpu_wait.as_ref().filter(is_stalled)
}

/// Whether the thread's use of a processor says nothing: it is the probe's, or spins for work that stands still, or
/// is running that very work on a device that is the CPU.
pub(super) fn is_marking_time(process: &Process, thread: &Thread) -> bool {
    let mut streams = process.gpu.iter().flat_map(|gpu| &gpu.streams);
    match &thread.gpu_runtime {
        Some(library) if library.starts_with("libstallscope") => true,
        Some(_) => streams.any(|stream| stream.oldest.is_some() && is_throughout(process, stream.stalled_ms)),
        None => stalled_wait(process, thread).is_some_and(|wait| wait.call.is_some()),
    }
}

pub(super) fn has_moved(process: &Process) -> bool {
    let mut finished = process.gpu.iter().flat_map(|gpu| &gpu.streams).filter_map(|stream| stream.last_finished_ms);
    process.watch.is_some_and(|watch| finished.any(|age_ms| age_ms < watch.duration_ms))
}

/// Work that nobody waits for may be a kernel that is meant to stay.
pub(super) fn judge<'a>(node: &Node, is_anything_moving: bool) -> Option<(Verdict, Cause<'a>)> {
    let wait = stalled_wait(node.process, node.thread)?;
    let (is_waiting, may_be_slow) = (wait.call.is_some(), wait.steps.last()?.has_precedent());
    match node.thread.state {
        'T' | 't' => None,
        _ if is_waiting && !may_be_slow && !has_moved(node.process) => Some((Verdict::Stuck, Cause::Gpu)),
        _ => (is_waiting || !is_anything_moving).then_some((Verdict::Unknown, Cause::Gpu)),
    }
}

/// For a thread behind stalled work: the collective, if that work is one of NCCL's kernels.
pub(super) fn collective<'a>(node: &Node<'a>) -> Option<Option<Collective<'a>>> {
    let wait = stalled_wait(node.process, node.thread).filter(|wait| wait.call.is_some())?;
    let operation = wait.steps.last()?.oldest.name.split('(').next()?;
    Some(operation.starts_with("nccl").then_some(Collective { operation, backend: Some("NCCL"), depth: 0 }))
}
