//! `why --json`.

use analysis::why::{Cause, Diagnosis, Id, Kind, Verdict};
use model::python::Awaited;
use model::{Failure, Holder, Via};
use serde::Serialize;

use super::sentences::Narrator;

/// A thread that any of many could wake has an edge to this many of them.
const MOST_TARGETS: usize = 16;

#[derive(Serialize)]
pub struct Document<'a> {
    verdict: Verdict,
    summary: String,
    culprits: Vec<Culprit<'a>>,
    waits: Vec<Edge<'a>>,
    watched_ms: Option<u128>,
    processes_read: usize,
    threads_read: usize,
    threads_paused: usize,
    failures: &'a [Failure],
}

#[derive(Clone, Copy, Serialize)]
struct Place<'a> {
    pid: u32,
    tid: u32,
    host: &'a str,
}

#[derive(Serialize)]
struct Culprit<'a> {
    #[serde(flatten)]
    place: Place<'a>,
    rank: Option<u32>,
    reason: String,
}

#[derive(Serialize)]
struct Edge<'a> {
    from: Place<'a>,
    to: Place<'a>,
    via: &'static str,
    evidence: &'static str,
    /// The lock, or the call, as the text shows it.
    what: String,
    #[serde(flatten)]
    gpu: Option<GpuWork<'a>>,
}

/// An edge through a stream leads to the thread that queued its oldest work.
#[derive(Serialize)]
struct GpuWork<'a> {
    stream: u32,
    kernel: &'a str,
    stalled_ms: u64,
    launched_at: Option<String>,
}

fn via(kind: Kind) -> &'static str {
    match kind {
        Kind::Native(Via::Mutex) => "mutex",
        Kind::Native(Via::RwLock) => "rwlock",
        Kind::Native(Via::Join) | Kind::Python(Awaited::Thread) => "join",
        Kind::Native(Via::FileLock) => "file-lock",
        Kind::Native(Via::PipeRead | Via::PipeWrite) => "pipe",
        Kind::Native(Via::SocketRead | Via::SocketWrite) => "socket",
        Kind::Native(Via::Poll) => "poll",
        Kind::Native(Via::Child) => "child",
        Kind::Python(Awaited::Lock) => "lock",
        Kind::Python(Awaited::RLock) => "rlock",
        Kind::Python(Awaited::Import) => "import",
        Kind::Python(Awaited::Future | Awaited::QueuedFuture | Awaited::PoolResult) => "future",
        Kind::Python(Awaited::Batch) => "dataloader",
        Kind::Gil => "gil",
        Kind::Collective => "collective",
        Kind::Native(Via::Condition | Via::SharedCondition) | Kind::Python(_) => "condition",
    }
}

impl<'a> Document<'a> {
    pub fn new(diagnosis: &Diagnosis<'a>) -> Self {
        let (narrator, nodes) = (Narrator::new(diagnosis), &diagnosis.nodes);
        let place =
            |id: Id| Place { pid: nodes[id].process.pid, tid: nodes[id].thread.tid, host: &nodes[id].process.host };

        let mut culprits = Vec::new();
        // A job that moves has no culprit, though its waits are still listed.
        for finding in diagnosis.findings.iter().filter(|finding| finding.verdict >= Verdict::Unknown) {
            let culprit = |id: Id| Culprit {
                place: place(id),
                rank: nodes[id].process.rank,
                reason: narrator.reason(finding, id),
            };
            match (&finding.cause, finding.culprits.first()) {
                (&Cause::OwnerGone(Some(tid)), Some(&waiter)) => culprits.push(Culprit {
                    place: Place { tid, ..place(waiter) },
                    reason: format!("holds {} and has exited, or was left behind by a fork", narrator.awaited(waiter)),
                    ..culprit(waiter)
                }),
                _ => culprits.extend(finding.culprits.iter().copied().map(culprit)),
            }
        }

        let mut waits = Vec::new();
        for (id, node) in nodes.iter().enumerate() {
            let gpu_wait = node.thread.gpu_wait.as_ref().filter(|wait| wait.call.is_some());
            waits.extend(gpu_wait.and_then(|wait| {
                let step = wait.steps.last()?;
                let (stream, stalled_ms, launched_at) =
                    (step.stream, step.stalled_ms, model::gpu::site(&step.oldest.frames));
                Some(Edge {
                    from: place(id),
                    to: Place { tid: step.oldest.tid, ..place(id) },
                    via: "gpu-stream",
                    evidence: if wait.inferred { "inferred" } else { "read" },
                    what: narrator.awaited(id),
                    gpu: Some(GpuWork { stream, kernel: &step.oldest.name, stalled_ms, launched_at }),
                })
            }));
            let Some(need) = &node.need else { continue };
            // A pipe that a process holds both ends of leads to no other thread.
            let is_elsewhere =
                |&target: &Id| node.next == Some(target) || !std::ptr::eq(nodes[target].process, node.process);
            let targets = need.targets.iter().copied().filter(is_elsewhere).take(MOST_TARGETS).map(place);
            let holders = node.thread.wait.iter().flat_map(|wait| &wait.on).flat_map(|on| &on.holders);
            let gone = holders.filter_map(|holder| {
                if let Holder::Exited(tid) = *holder { Some(Place { tid, ..place(id) }) } else { None }
            });
            let evidence = if need.is_inferred { "inferred" } else { "read" };
            let edge =
                |to| Edge { from: place(id), to, via: via(need.kind), evidence, what: narrator.awaited(id), gpu: None };
            waits.extend(targets.chain(gone).map(edge));
        }
        Self {
            verdict: diagnosis.verdict,
            summary: narrator.summary(),
            culprits,
            waits,
            watched_ms: diagnosis.watched.map(|time| time.as_millis()),
            processes_read: diagnosis.snapshot.processes.len(),
            threads_read: nodes.len(),
            threads_paused: nodes.iter().filter(|node| node.thread.paused_us > 0).count(),
            failures: &diagnosis.snapshot.failures,
        }
    }
}
