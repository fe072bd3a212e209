//! What the probe adds to a dump: the streams, the runtime's threads, and which threads wait for which work.

use model::Process;
use model::gpu::Status;

use super::shared::Shared;
use crate::gpu::{LIBRARY, Probe, waits};
use crate::space::AddressSpace;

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
    }
    waits::assign(&status, &mut process.threads);
    process.notices.extend(probe.limits());
    process.gpu = Some(Status { unknown_entry_points: Vec::new(), ..status });
}
