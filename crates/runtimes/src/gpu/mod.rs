//! CUDA, OpenCL and NCCL: their own threads, and the threads that wait for a device, with or without the probe.

pub mod names;
mod time;

use std::rc::Rc;

use facts::{Actor, ByStack, Call, Device, Facts, Operation, Purpose, Role, Sampled, Shape, What};
use model::profile::Location;
use model::{Frame, Process, gpu};

use crate::runtime::{Runtime, function, native_part};

const NCCL: &str = "NCCL";
/// The driver names its threads, which tells them where their entry could not be found.
const DRIVER_THREADS: [&str; 2] = ["cuda-EvtHandlr", "cuda0000"];

pub struct Gpu;

/// The places of the outermost frames of a call of the runtime, and of NCCL.
type Calls = (Option<usize>, Option<usize>);

impl Runtime for Gpu {
    fn explain(&self, facts: &mut Facts) {
        let mut calls = ByStack::<Calls>::default();
        for actor in &mut facts.actors {
            let starter = actor.thread.gpu_runtime.as_deref();
            if starter.is_some_and(|library| library.starts_with("libnccl") || library.starts_with("librccl")) {
                facts.families[actor.family].device_backend = Some(NCCL);
            }
            let is_drivers = crate::runtime::starts_with_any(&actor.thread.name, &DRIVER_THREADS);
            match starter {
                _ if is_drivers || starter.is_some_and(names::polls) => actor.purpose = Purpose::Housekeeping,
                Some(_) => actor.purpose = Purpose::Device,
                None if actor.kind == facts::Kind::Thread => {
                    let native = || native_part(actor.frames).iter();
                    let find = || (native().rposition(names::is_call), native().rposition(is_in_nccl));
                    let found = *calls.get(actor.frames, find);
                    explain(actor, found);
                }
                None => {}
            }
        }
    }

    fn role(&self, _: &Process, frame: &Frame) -> Option<Role> {
        let is_behind = names::is_runtime(&frame.module) || model::gpu::is_probe(&frame.module);
        if names::is_call(frame) || is_in_nccl(frame) {
            Some(Role::Waiting)
        } else {
            is_behind.then_some(Role::Plumbing)
        }
    }

    fn sampled(&self, location: &Location) -> Option<Sampled> {
        let name = location.name.to_lowercase();
        let parts = ["nccl", "streamsynchronize", "devicesynchronize", "eventsynchronize"];
        parts.iter().any(|part| name.contains(part)).then_some(Sampled::Collective)
    }

    fn meaning(&self, location: &Location) -> Option<facts::Meaning> {
        time::meaning(location)
    }
}

fn is_in_nccl(frame: &Frame) -> bool {
    !frame.is_python() && names::is_nccl_call(function(frame))
}

/// Where the probe does not know what is unfinished, the thread is judged as it would be without the probe.
fn is_evidence(process: &Process, work: &gpu::Wait) -> bool {
    // Older snapshots say only of the whole process that its answers are stale.
    let is_all_stale =
        |status: &gpu::Status| status.stale_ms.is_some() && status.streams.iter().all(|it| it.stale_ms.is_none());
    if work.fault.is_some() || work.doubt.is_none() && !process.gpu.as_ref().is_some_and(is_all_stale) {
        return true;
    }
    // A call that began during the watch still shows that the thread gets on.
    work.call_ms.zip(process.watch).is_some_and(|(call_ms, watch)| call_ms < watch.duration_ms)
}

fn explain(actor: &mut Actor, (in_runtime, in_nccl): Calls) {
    let (frames, work) = (actor.frames, actor.thread.gpu_wait.as_deref());
    let seen = in_runtime.map(|at| frames[at].function.as_deref().unwrap_or("the GPU runtime"));
    let call = work.and_then(|work| work.call.as_deref()).or(seen);
    let work = work.filter(|work| is_evidence(actor.process, work));
    if call.is_some() || work.is_some() {
        actor.device = Some(Device { call, depth: in_runtime.map_or(0, |at| at + 1), work });
    }
    actor.what = call.map_or(actor.what.clone(), |call| What::new(call, None));

    let collective = |name, depth| {
        let operation = Operation { backend: Some(NCCL.into()), ..Operation::new(name, Shape::Collective) };
        Call { operation: Rc::new(operation), depth }
    };
    let awaited = work.filter(|work| work.call.is_some()).and_then(|work| work.steps.last());
    let kernel = awaited.and_then(|step| step.oldest.name.split('(').next()).filter(|name| name.starts_with("nccl"));
    let on_stack = || in_nccl.map(|at| collective(function(&frames[at]), at + 1));
    actor.call = kernel.map(|name| collective(name, 0)).or_else(on_stack);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_answer_is_no_evidence_of_a_stall() {
        let process = |stale_ms| Process {
            gpu: Some(gpu::Status { stale_ms, ..Default::default() }),
            watch: Some(model::Watch { duration_ms: 1000, ..Default::default() }),
            ..Default::default()
        };
        let stalled =
            gpu::Wait { steps: vec![gpu::Step { stalled_ms: 5000, ..Default::default() }], ..Default::default() };
        assert!(is_evidence(&process(None), &stalled) && !is_evidence(&process(Some(5000)), &stalled));

        let doubt = Some(gpu::Doubt::Unmarked { stream: 1 });
        let in_call = |call_ms| is_evidence(&process(None), &gpu::Wait { doubt, call_ms, ..Default::default() });
        assert_eq!([Some(100), Some(5000), None].map(in_call), [true, false, false]);
    }
}
