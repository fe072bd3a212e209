//! `why --json`.

use analysis::why::{Cause, Diagnosis, Finding, Node, Standing, Verdict};
use facts::{Id, Kind, Party, Trap};
use model::{Failure, Frame};
use rustc_hash::FxHashSet;
use serde::Serialize;

use super::narrator::{Narrator, group_of};
use super::trouble::death;

/// An actor that any of many could wake has an edge to this many of them.
const MOST_TARGETS: usize = 16;
/// In a larger job, a rank has an edge only to the member that was followed.
const MANY_RANKS: usize = 1024;

#[derive(Serialize)]
pub struct Document<'a> {
    verdict: Verdict,
    summary: String,
    rule: &'static str,
    /// More on the first finding, in sentences, and what usually helps.
    remarks: Vec<String>,
    cure: Option<&'static str>,
    culprits: Vec<Culprit<'a>>,
    waits: Vec<Edge<'a>>,
    #[serde(flatten)]
    slow: crate::slow::Fields,
    watched_ms: Option<u128>,
    processes_read: usize,
    threads_read: usize,
    threads_paused: usize,
    failures: &'a [Failure],
    notices: Vec<String>,
}

/// A rank that was not read, or only from its dump, has nothing but its number.
#[derive(Clone, Copy, Serialize)]
struct Place<'a> {
    pid: Option<u32>,
    tid: Option<u32>,
    host: Option<&'a str>,
    rank: Option<u32>,
    /// The name of a task, which has the ids of the thread that runs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<&'a str>,
    /// The id of a goroutine, which has its process's first thread for a `tid`.
    #[serde(skip_serializing_if = "Option::is_none")]
    routine: Option<u64>,
}

#[derive(Serialize)]
struct Culprit<'a> {
    #[serde(flatten)]
    place: Place<'a>,
    reason: String,
    frames: &'a [Frame],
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
    #[serde(flatten)]
    collective: Option<Collective>,
}

#[derive(Clone, Serialize)]
struct Collective {
    /// What the program calls the group, which several may share; and its name, which they do not.
    group: Option<String>,
    group_name: Option<String>,
    operation: String,
    sequence: Option<u64>,
    sizes: Option<String>,
}

/// An edge through a stream leads to the thread that queued its oldest work.
#[derive(Serialize)]
struct GpuWork<'a> {
    stream: u32,
    kernel: &'a str,
    stalled_ms: u64,
    launched_at: Option<String>,
}

fn place<'a>(node: &Node<'a>) -> Place<'a> {
    let actor = &node.actor;
    let process = Some(actor.process).filter(|process| process.was_read() && !matches!(actor.kind, Kind::Missing(_)));
    let (pid, host) = process.map(|process| (process.pid, &*process.host)).unzip();
    let task = if let Kind::Task { name, .. } = actor.kind { Some(name) } else { None };
    let routine = if let Kind::Routine { id, .. } = actor.kind { Some(id) } else { None };
    Place { pid, host, task, routine, tid: process.map(|_| actor.thread.tid), rank: node.rank() }
}

/// A rank on a host that was not read is no more than a suspect. Among dumps, nothing else is left of the guilty one.
pub fn is_only_unread(node: &Node) -> bool {
    node.fault == Some(Standing::NotRead) && node.actor.process.was_read()
}

impl<'a> Document<'a> {
    pub fn new(diagnosis: &Diagnosis<'a>) -> Self {
        let (narrator, graph) = (Narrator::new(diagnosis), &diagnosis.graph);
        // A job that moves has no culprit, though its waits are still listed.
        let findings =
            diagnosis.findings.iter().filter(|it| it.verdict >= Verdict::Unknown && it.cause != Cause::AllEntered);
        let threads = &graph.nodes[..narrator.threads()];
        let mut seen = FxHashSet::default();
        Self {
            verdict: diagnosis.verdict,
            summary: narrator.summary(),
            rule: diagnosis.rule,
            remarks: diagnosis.findings.first().map(|it| narrator.remarks(it)).unwrap_or_default(),
            cure: diagnosis.findings.first().and_then(|it| narrator.cure(it)),
            culprits: findings.flat_map(|finding| culprits(&narrator, finding)).collect(),
            waits: (0..graph.nodes.len())
                .flat_map(|id| gpu_edge(&narrator, id).into_iter().chain(edges(&narrator, id)))
                .collect(),
            slow: crate::slow::Fields::new(diagnosis.slow.as_ref()),
            watched_ms: diagnosis.watched.map(|time| time.as_millis()),
            processes_read: graph.snapshot.processes.len(),
            threads_read: threads.len(),
            threads_paused: threads.iter().filter(|node| node.actor.thread.paused_us > 0).count(),
            failures: &graph.snapshot.failures,
            notices: graph.notices().filter(|&notice| seen.insert(notice)).cloned().collect(),
        }
    }
}

fn culprits<'a>(narrator: &Narrator<'_, 'a>, finding: &Finding) -> Vec<Culprit<'a>> {
    let (first, node) = (finding.culprits[0], narrator.node(finding.culprits[0]));
    let dead = |pid, reason| Culprit {
        place: Place { pid: Some(pid), tid: Some(pid), rank: None, ..place(node) },
        reason,
        frames: &[],
    };
    if let Cause::OwnerGone(Some(pid)) = finding.cause
        && node.actor.sleep_ms().is_some()
    {
        return vec![dead(pid, format!("has exited, and left {} behind", narrator.awaited(first)))];
    } else if let Cause::OwnerGone(tid @ Some(_)) = finding.cause {
        let reason = format!("holds {} and has exited, or was left behind by a fork", narrator.awaited(first));
        return vec![Culprit { place: Place { tid, ..place(node) }, reason, frames: &[] }];
    }
    let culprit = |&id: &Id| {
        let node = narrator.node(id);
        Culprit { place: place(node), reason: narrator.reason(finding, id), frames: node.actor.frames }
    };
    let has_died = finding.cause == Cause::Trapped
        && matches!(node.actor.trouble().trap, Some(Trap::HolderDied | Trap::SleeperDied));
    let deaths = if has_died { narrator.deaths(finding) } else { Vec::new() };
    let holder = match &deaths[..] {
        [only] => Some(dead(only.pid, format!("{}, and is the only process known to have died", death(only)))),
        _ => None,
    };
    // Tasks share the thread that runs their loop.
    let mut seen = FxHashSet::default();
    let is_new = |&&id: &&Id| {
        let actor = &narrator.node(id).actor;
        !matches!(actor.kind, Kind::Task { .. } | Kind::Thread) || seen.insert((actor.family, actor.thread.tid))
    };
    let listed = finding.culprits.iter().filter(|&&id| !is_only_unread(narrator.node(id))).filter(is_new);
    holder.into_iter().chain(listed.map(culprit)).collect()
}

fn gpu_edge<'a>(narrator: &Narrator<'_, 'a>, id: Id) -> Option<Edge<'a>> {
    let node = narrator.node(id);
    let work = node.actor.device?.work?;
    let (step, call) = (work.steps.last()?, work.call.as_deref()?);
    let (stream, stalled_ms, launched_at) = (step.stream, step.stalled_ms, model::gpu::site(&step.oldest.frames));
    Some(Edge {
        from: place(node),
        to: Place { tid: Some(step.oldest.tid), ..place(node) },
        via: "gpu-stream",
        evidence: if work.inferred { "inferred" } else { "read" },
        what: if node.part.is_some() { narrator.awaited(id) } else { call.into() },
        gpu: Some(GpuWork { stream, kernel: &step.oldest.name, stalled_ms, launched_at }),
        collective: None,
    })
}

fn edges<'a>(narrator: &Narrator<'_, 'a>, id: Id) -> Vec<Edge<'a>> {
    let node = narrator.node(id);
    let Some(need) = &node.need else { return Vec::new() };
    let is_large = node.part.as_ref().is_some_and(|part| narrator.diagnosis.graph.jobs[part.job].size > MANY_RANKS);
    // A pipe that a process holds both ends of leads to no other thread.
    let is_elsewhere = |&target: &Id| {
        node.part.is_some() || node.actor.is_task() || narrator.node(target).actor.family != node.actor.family
    };
    let others = need.targets.iter().copied().filter(|&target| Some(target) != node.next).filter(is_elsewhere);
    let targets = node.next.into_iter().chain(others).take(if is_large { 1 } else { MOST_TARGETS });
    let targets = targets.map(|target| narrator.node(target)).filter(|target| !is_only_unread(target)).map(place);
    let gone = node.actor.wait.iter().flat_map(|wait| &wait.parties).filter_map(|party| match *party {
        Party::Gone(tid @ Some(_)) => Some(Place { tid, ..place(node) }),
        _ => None,
    });
    let edge = |to| Edge {
        from: place(node),
        via: need.via,
        evidence: if need.is_inferred { "inferred" } else { "read" },
        what: narrator.awaited(id),
        gpu: None,
        collective: node.part.as_ref().map(|part| &*part.operation).map(|operation| Collective {
            group: group_of(operation).map(str::to_owned),
            group_name: operation.group.as_ref().map(|group| group.name.to_string()),
            operation: operation.name.to_string(),
            sequence: operation.sequence,
            sizes: operation.sizes.as_deref().map(str::to_owned),
        }),
        to,
    };
    targets.chain(gone).map(edge).collect()
}
