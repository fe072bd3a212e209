//! Which threads wait for which work.

use model::gpu::{OpenCall, Status, Step, Stream, Wait};
use model::{Name, Thread};

use super::process::LIBRARY;

/// A call that does not name a busy stream and has taken this long is presumably behind the device.
const LONG_CALL_MS: u64 = 100;
const RUNTIMES: [&str; 4] = ["libcuda.", "libcudart", "libOpenCL", LIBRARY];

pub fn assign(status: &Status, threads: &mut [Thread]) {
    for thread in &mut *threads {
        thread.gpu_wait = match status.calls.iter().find(|call| call.tid == thread.tid) {
            Some(call) => in_call(status, call),
            None => in_runtime(status, thread),
        }
        .map(Box::new);
    }
    // Work that no thread is seen to wait for goes with the thread that queued it.
    for stream in &status.streams {
        let is_awaited =
            |thread: &Thread| thread.gpu_wait.iter().flat_map(|wait| &wait.steps).any(|step| step.stream == stream.id);
        let Some(oldest) = stream.oldest.as_ref().filter(|_| !threads.iter().any(is_awaited)) else { continue };
        let queued = Wait { inferred: true, ..behind(status, stream) };
        let stalled_ms = |wait: &Wait| wait.steps.last().map(|step| step.stalled_ms);
        let is_lesser = |wait: &Wait| wait.call.is_none() && stalled_ms(wait) < stalled_ms(&queued);
        if let Some(thread) = thread_or_first(threads, oldest.tid).filter(|_| queued.doubt.is_none())
            && thread.gpu_wait.as_deref().is_none_or(is_lesser)
        {
            thread.gpu_wait = Some(queued.into());
        }
    }
    for fault in &status.faults {
        if let Some(thread) = thread_or_first(threads, fault.work.first().map_or(0, |work| work.tid)) {
            thread.gpu_wait = Some(Wait { fault: Some(fault.clone()), ..Wait::default() }.into());
        }
    }
}

fn thread_or_first(threads: &mut [Thread], tid: u32) -> Option<&mut Thread> {
    threads.get_mut(threads.iter().position(|thread| thread.tid == tid).unwrap_or(0))
}

fn numbered(status: &Status, id: Option<u32>) -> Option<&Stream> {
    status.streams.iter().find(|stream| Some(stream.id) == id)
}

fn most_stalled<'a>(streams: impl Iterator<Item = &'a Stream>) -> Option<&'a Stream> {
    streams.filter(|stream| stream.oldest.is_some()).max_by_key(|stream| (stream.doubt().is_none(), stream.stalled_ms))
}

fn in_call(status: &Status, call: &OpenCall) -> Option<Wait> {
    let (own, is_long) = (numbered(status, call.stream), call.age_ms >= LONG_CALL_MS);
    let context = call.context.or(own.and_then(|own| own.context));
    // A call waits for nothing on another device, or that was queued after it began.
    let candidates = status.streams.iter().filter(|stream| {
        let is_earlier = stream.oldest.as_ref().is_some_and(|oldest| oldest.age_ms + LONG_CALL_MS >= call.age_ms);
        is_earlier && (context.is_none() || stream.context == context)
    });
    let (stream, inferred) = match own {
        Some(own) if own.oldest.is_some() || own.behind_stream.is_some() && is_long => (own, false),
        None if &*call.name == "cuCtxSynchronize" => (most_stalled(candidates.clone())?, candidates.count() > 1),
        _ => (most_stalled(candidates).filter(|_| is_long)?, true),
    };
    Some(Wait { call: Some(call.name.clone()), call_ms: Some(call.age_ms), inferred, ..behind(status, stream) })
}

/// The thread polls, or is in a call that the probe does not intercept.
fn in_runtime(status: &Status, thread: &Thread) -> Option<Wait> {
    let is_runtimes = |module: &str| RUNTIMES.iter().any(|start| module.starts_with(start));
    let frame =
        thread.frames.iter().rfind(|frame| is_runtimes(&frame.module)).filter(|_| thread.gpu_runtime.is_none())?;
    let name = frame.function.clone().filter(|_| !frame.module.starts_with(LIBRARY));
    let call = Some(name.unwrap_or_else(|| Name::from("the GPU runtime")));
    Some(Wait { call, inferred: true, ..behind(status, most_stalled(status.streams.iter())?) })
}

/// The stream, and on through the streams that its oldest work waits for.
fn behind(status: &Status, first: &Stream) -> Wait {
    let (mut steps, mut next, mut implicit) = (Vec::<Step>::new(), Some(first), false);
    for _ in 0..status.streams.len() {
        let Some(stream) = next.filter(|stream| steps.iter().all(|step| step.stream != stream.id)) else { break };
        if let doubt @ Some(_) = stream.doubt() {
            return Wait { doubt, ..Wait::default() };
        }
        let Stream { id, stalled_ms, longest_stall_ms, .. } = *stream;
        steps.extend(stream.oldest.clone().map(|oldest| Step {
            stream: id,
            implicit,
            stalled_ms,
            longest_stall_ms,
            oldest,
        }));
        implicit = stream.behind_stream.is_some();
        next = numbered(
            status,
            stream.behind_stream.or(stream.oldest.as_ref().and_then(|oldest| oldest.waits_for_stream)),
        );
    }
    Wait { steps, ..Wait::default() }
}
