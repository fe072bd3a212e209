//! What the probe adds to a dump: the streams, the runtime's threads, and which threads wait for which work.

use model::gpu::{Status, Step, Stream, Wait};
use model::{Process, Thread};

use super::Shared;
use crate::gpu::{LIBRARY, Probe};
use crate::space::AddressSpace;

/// A call that names no stream and has taken this long is presumably behind the device.
const LONG_CALL_MS: u64 = 100;
const RUNTIMES: [&str; 4] = ["libcuda.", "libcudart", "libOpenCL", LIBRARY];

fn probe(shared: &Shared, space: &AddressSpace, pid: u32) -> Option<Result<Probe, crate::gpu::Error>> {
    space
        .code_mappings()
        .filter_map(|mapping| mapping.path.file_name()?.to_str())
        .find(|name| name.starts_with(LIBRARY))?;
    Probe::find(pid, &shared.modules).transpose()
}

/// The threads that the probe saw a runtime start.
pub fn runtime_tids(shared: &Shared, space: &AddressSpace, pid: u32) -> Vec<u32> {
    let threads = probe(shared, space, pid).and_then(Result::ok).map(|mut probe| probe.runtime_threads());
    threads.into_iter().flatten().map(|(tid, _)| tid).collect()
}

pub fn add(shared: &Shared, space: &AddressSpace, process: &mut Process) {
    let mut probe = match probe(shared, space, process.pid) {
        Some(Ok(probe)) => probe,
        Some(Err(error)) => return process.notices.push(format!("GPU state is left out: {error}")),
        None => return,
    };
    let (runtime_threads, status) = (probe.runtime_threads(), probe.status(0));
    for thread in &mut process.threads {
        let listed = runtime_threads.iter().find(|(tid, _)| *tid == thread.tid).map(|(_, library)| library.clone());
        thread.gpu_runtime = thread.gpu_runtime.take().or(listed);
        thread.gpu_wait = wait(&status, thread);
    }
    // Work that no thread is seen to wait for goes with the thread that queued it.
    for stream in &status.streams {
        let is_awaited =
            |thread: &Thread| thread.gpu_wait.iter().flat_map(|wait| &wait.steps).any(|step| step.stream == stream.id);
        let Some(oldest) = stream.oldest.as_ref().filter(|_| !process.threads.iter().any(is_awaited)) else { continue };
        let index = process.threads.iter().position(|thread| thread.tid == oldest.tid).unwrap_or(0);
        let steps = steps(&status, stream);
        let stalled_ms = |steps: &[Step]| steps.last().map(|step| step.stalled_ms);
        let is_lesser = |wait: &Wait| wait.call.is_none() && stalled_ms(&wait.steps) < stalled_ms(&steps);
        if let Some(thread) =
            process.threads.get_mut(index).filter(|thread| thread.gpu_wait.as_ref().is_none_or(is_lesser))
        {
            thread.gpu_wait = Some(Wait { call: None, inferred: true, steps });
        }
    }
    process.gpu = Some(Status { unknown_entry_points: Vec::new(), ..status });
}

fn wait(status: &Status, thread: &Thread) -> Option<Wait> {
    let busy = || status.streams.iter().filter(|stream| stream.oldest.is_some());
    let most_stalled = || busy().max_by_key(|stream| stream.stalled_ms);
    let (call, stream, inferred) = match status.calls.iter().find(|call| call.tid == thread.tid) {
        Some(call) if call.stream.is_some() => {
            let own = busy().find(|stream| Some(stream.id) == call.stream);
            // The default stream waits for the others too.
            let other = || most_stalled().filter(|_| call.age_ms >= LONG_CALL_MS);
            (call.name.clone(), own.or_else(other)?, own.is_none())
        }
        Some(call) if &*call.name == "cuCtxSynchronize" => (call.name.clone(), most_stalled()?, busy().count() > 1),
        Some(call) => (call.name.clone(), most_stalled().filter(|_| call.age_ms >= LONG_CALL_MS)?, true),
        // It polls, or is in a call that the probe does not intercept.
        None => {
            let is_runtimes = |module: &str| RUNTIMES.iter().any(|start| module.starts_with(start));
            let frame = thread
                .frames
                .iter()
                .rfind(|frame| is_runtimes(&frame.module))
                .filter(|_| thread.gpu_runtime.is_none())?;
            let name = frame.function.clone().filter(|_| !frame.module.starts_with(LIBRARY));
            (name.unwrap_or_else(|| "the GPU runtime".into()), most_stalled()?, true)
        }
    };
    Some(Wait { call: Some(call), inferred, steps: steps(status, stream) })
}

/// The stream, and on through the streams that its oldest work waits for.
fn steps(status: &Status, first: &Stream) -> Vec<Step> {
    let (mut steps, mut next) = (Vec::<Step>::new(), Some(first));
    while let Some(Stream { id, stalled_ms, longest_stall_ms, oldest: Some(oldest), .. }) = next
        && steps.iter().all(|step| step.stream != *id)
    {
        steps.push(Step {
            stream: *id,
            stalled_ms: *stalled_ms,
            longest_stall_ms: *longest_stall_ms,
            oldest: oldest.clone(),
        });
        next = status.streams.iter().find(|stream| Some(stream.id) == oldest.waits_for_stream);
    }
    steps
}
