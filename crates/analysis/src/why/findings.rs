//! Following the waits to their cycles and roots.

use model::Via;
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::Graph;
use super::roots::Judge;
use super::{Cause, Finding, Id, Kind, Node, Urgency, Verdict};

/// Programs whose whole purpose is to wait for the one that they started.
const WRAPPERS: [&str; 26] = [
    "sh",
    "bash",
    "dash",
    "ash",
    "zsh",
    "ksh",
    "fish",
    "tcsh",
    "csh",
    "sudo",
    "su",
    "runuser",
    "time",
    "timeout",
    "tini",
    "dumb-init",
    "docker-init",
    "unshare",
    "nsenter",
    "setsid",
    "slurmstepd",
    "slurm_script",
    "stallscope",
    "uv",
    "bwrap",
    "script",
];
/// How many further absent ranks are followed for culprits.
const MOST_OTHER_RANKS: usize = 16;

pub(super) fn find<'a>(graph: &mut Graph<'a>) -> Vec<Finding<'a>> {
    let cycles = firm_cycles(graph);
    let graph = &*graph;
    let mut waited_by = vec![Vec::new(); graph.nodes.len()];
    for (id, node) in graph.nodes.iter().enumerate() {
        waited_by[node.next.unwrap_or(id)].extend(node.next.map(|_| id));
    }
    let judge = Judge::new(graph);
    let finding = |(verdict, cause), culprits: Vec<Id>| {
        let (waiters, chain) = held_up(graph, &waited_by, &culprits);
        Finding { verdict, cause, culprits, waiters, chain }
    };

    let mut findings: Vec<_> =
        cycles.into_iter().map(|cycle| finding((judge.cycle(&cycle), Cause::Cycle), cycle)).collect();
    for root in (0..graph.nodes.len()).filter(|&id| graph.nodes[id].next.is_none()) {
        let mut found = finding((Verdict::Idle, Cause::Blocked), vec![root]);
        let demand = found.waiters.iter().filter_map(|&id| demand(graph, id)).max();
        if let Some((verdict, cause)) = judge.root(root, demand, &waited_by[root]) {
            // Those that wait for work from it are not the news.
            if demand <= Some(Urgency::Work)
                && matches!(cause, Cause::Unwakeable | Cause::Server | Cause::BlocksEventLoop)
            {
                (found.waiters, found.chain) = Default::default();
            }
            (found.verdict, found.cause) = (verdict, cause);
            found.culprits.extend(other_absent_ranks(graph, &found));
            findings.push(found);
        }
    }
    findings.extend(judge.python_findings());
    let mut findings = merge_alike(graph, findings);
    // A thread that nothing can wake is no news once the reason is known.
    if findings.iter().any(|finding| finding.verdict >= Verdict::Stuck) {
        findings.retain(|finding| finding.verdict >= Verdict::Stuck);
    }
    findings
}

/// How much it matters that this thread waits for its target.
fn demand(graph: &Graph, id: Id) -> Option<Urgency> {
    let node = &graph.nodes[id];
    let (need, target) = (node.need.as_ref()?, &graph.nodes[node.next?]);
    match need.kind {
        // A parent is inside vfork only for a moment.
        Kind::Native(Via::Child) if node.thread.state == 'D' => Some(Urgency::Prompt),
        _ if need.kind.urgency() < Urgency::Prompt && is_wrapper(node) => None,
        // A child that reads from its parent waits for work. Any other main thread waits for a result.
        Kind::Native(Via::PipeRead | Via::SocketRead | Via::Poll) => {
            let is_worker = node.process.parent == target.process.pid || node.thread.tid != node.process.pid;
            Some(if is_worker { Urgency::Work } else { Urgency::Completion })
        }
        kind => Some(kind.urgency()),
    }
}

fn is_wrapper(node: &Node) -> bool {
    // A script's process is named after the script.
    let program = node.process.command.first().and_then(|path| path.rsplit('/').next());
    WRAPPERS.contains(&&*node.process.name)
        || program.is_some_and(|name| WRAPPERS.contains(&name.trim_start_matches('-')))
}

/// Finds the cycles that nothing can break, and cuts the others at their weakest wait.
fn firm_cycles(graph: &mut Graph) -> Vec<Vec<Id>> {
    let mut visited_from = vec![None; graph.nodes.len()];
    let mut cycles = Vec::new();
    for start in 0..graph.nodes.len() {
        let mut at = Some(start);
        while let Some(id) = at.filter(|&id| visited_from[id].is_none()) {
            visited_from[id] = Some(start);
            at = graph.nodes[id].next;
        }
        let Some(entry) = at.filter(|&id| visited_from[id] == Some(start)) else { continue };
        let mut cycle: Vec<_> =
            std::iter::successors(Some(entry), |&id| graph.nodes[id].next.filter(|&next| next != entry)).collect();
        let is_weak = |&id: &Id| {
            let node = &graph.nodes[id];
            let Some(need) = node.need.as_ref().filter(|need| !node.is_unwakeable && need.kind != Kind::Collective)
            else {
                return false;
            };
            let is_busy = |target: Id| graph.siblings(target).any(|id| graph.nodes[id].is_busy());
            need.kind.urgency() == Urgency::Work
                || need.targets.len() > 1
                || (need.is_by_process && need.targets.iter().any(|&t| is_busy(t)))
        };
        match cycle.iter().copied().filter(is_weak).min_by_key(|&id| demand(graph, id)) {
            Some(weakest) => graph.nodes[weakest].next = None,
            None => {
                let first = (0..cycle.len()).min_by_key(|&index| cycle[index]).unwrap_or(0);
                cycle.rotate_left(first);
                cycles.push(cycle);
            }
        }
    }
    cycles
}

/// Everyone whose wait leads to the culprits, and the chain to show.
fn held_up(graph: &Graph, waited_by: &[Vec<Id>], culprits: &[Id]) -> (Vec<Id>, Vec<Vec<Id>>) {
    let members: FxHashSet<_> = culprits.iter().copied().collect();
    let waiting_for = |id: Id| waited_by[id].iter().copied().filter(|id| !members.contains(id));
    // Breadth first, so the last of any urgency is the farthest.
    let mut all: Vec<_> = culprits.iter().flat_map(|&id| waiting_for(id)).collect();
    let mut index = 0;
    while let Some(&id) = all.get(index) {
        all.extend(waiting_for(id));
        index += 1;
    }
    let Some(farthest) = all.iter().copied().max_by_key(|&id| demand(graph, id)) else { return (all, Vec::new()) };
    let urgency = demand(graph, farthest);
    let spine =
        std::iter::successors(Some(farthest), |&id| graph.nodes[id].next.filter(|next| !members.contains(next)));
    let step = |id: Id| {
        let is_alike = |&other: &Id| other != id && demand(graph, other) >= demand(graph, id);
        std::iter::once(id).chain(graph.nodes[id].next.into_iter().flat_map(waiting_for).filter(is_alike)).collect()
    };
    let chain: Vec<Vec<_>> = spine.map(step).collect();
    // Those that merely wait for the whole thing to end are not held up by it.
    let on_chain: FxHashSet<_> = chain.iter().flatten().copied().collect();
    all.retain(|&id| demand(graph, id) >= urgency || on_chain.contains(&id));
    (all, chain)
}

/// Where several ranks are absent from a collective, the ends of the others' waits.
fn other_absent_ranks(graph: &Graph, finding: &Finding) -> Vec<Id> {
    let needs = finding.waiters.iter().filter_map(|&id| graph.nodes[id].need.as_ref());
    let Some(need) = needs.into_iter().find(|need| need.kind == Kind::Collective) else { return Vec::new() };
    let end =
        |&start: &Id| std::iter::successors(Some(start), |&id| graph.nodes[id].next).take(graph.nodes.len()).last();
    let mut ends: Vec<_> = need.targets.iter().skip(1).take(MOST_OTHER_RANKS).filter_map(end).collect();
    ends.retain(|end| !finding.culprits.contains(end));
    ends.dedup();
    ends
}

/// Threads that are stuck alone, in the same way and place, make one finding.
fn merge_alike<'a>(graph: &Graph<'a>, findings: Vec<Finding<'a>>) -> Vec<Finding<'a>> {
    let (mut merged, mut index) = (Vec::<Finding>::new(), FxHashMap::default());
    for finding in findings {
        let node = finding.culprits.first().map(|&id| &graph.nodes[id]);
        let key = match (&finding.cause, node) {
            (Cause::OwnerGone(tid), Some(node)) => Some((node.process_index, *tid, None)),
            (
                Cause::OwnerUnknown
                | Cause::Unwakeable
                | Cause::Server
                | Cause::Stopped
                | Cause::Spins
                | Cause::Uninterruptible,
                Some(node),
            ) => {
                let native = node.thread.wait.as_ref().and_then(|wait| wait.on.as_ref());
                let python = node.thread.python.as_ref().and_then(|python| python.wait.as_ref());
                let awaited = (native.map(|on| (on.via, &on.name)), python.map(|wait| (wait.on, &wait.name)));
                Some((node.process_index, None, Some(awaited)))
            }
            _ => None,
        };
        let key = key.map(|key| (key, std::mem::discriminant(&finding.cause), finding.verdict as u8));
        match key.map(|key| *index.entry(key).or_insert(merged.len())).and_then(|at| merged.get_mut(at)) {
            Some(first) => {
                let mut other = finding;
                // The one that others wait for stays in front.
                if other.waiters.len() > first.waiters.len() {
                    std::mem::swap(first, &mut other);
                }
                first.culprits.append(&mut other.culprits);
                first.waiters.append(&mut other.waiters);
            }
            None => merged.push(finding),
        }
    }
    merged
}
