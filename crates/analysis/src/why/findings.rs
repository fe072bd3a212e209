//! Following the waits to their cycles and roots.

use std::rc::Rc;

use facts::{Id, Kind, Nature, Urgency};
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::Graph;
use super::meeting::Standing;
use super::rules::{self, Case, Circumstances};
use super::verdict::{Cause, Finding, Verdict};

/// How many further absent ranks are followed for culprits.
const MOST_OTHER_RANKS: usize = 16;

pub fn find<'a>(graph: &mut Graph<'a>) -> Vec<Finding<'a>> {
    let cycles = firm_cycles(graph);
    let graph = &*graph;
    let mut waited_by = vec![Vec::new(); graph.nodes.len()];
    for (id, node) in graph.nodes.iter().enumerate() {
        waited_by[node.next.unwrap_or(id)].extend(node.next.map(|_| id));
    }
    let circumstances = Circumstances::of(graph);

    let mut findings = Vec::new();
    for culprits in cycles {
        let ((rule, verdict), (waiters, chain)) =
            (rules::judge_cycle(graph, &culprits), held_up(graph, &waited_by, &culprits));
        findings.push(Finding { verdict, rule, cause: Cause::Cycle, culprits, waiters, chain });
    }
    let is_root = |&id: &Id| graph.nodes[id].next.is_none() || rules::has_lost_device(&graph.nodes[id].actor);
    for root in (0..graph.nodes.len()).filter(is_root) {
        let (mut waiters, mut chain) = held_up(graph, &waited_by, &[root]);
        let case = Case::new(graph, &circumstances, root, &waited_by[root], &waiters);
        let Some((rule, verdict, cause)) = rules::judge_root(&case) else { continue };
        // Those that wait for work from it are not the news.
        if case.demand <= Some(Urgency::Work)
            && matches!(
                cause,
                Cause::Unwakeable
                    | Cause::Trapped
                    | Cause::InRut
                    | Cause::Polls
                    | Cause::Server
                    | Cause::BlocksTasks(_)
                    | Cause::NotUnderstood
            )
        {
            (waiters, chain) = Default::default();
        }
        let culprits = std::iter::once(root).chain(other_absent_ranks(graph, root, &waiters)).collect();
        findings.push(Finding { verdict, rule, cause, culprits, waiters, chain });
    }
    findings.extend(graph.pools.iter().filter_map(|pool| rules::judge_pool(graph, pool)));
    let is_in_job = |id: &Id| !graph.nodes[*id].actor.process.is_outside;
    findings.retain(|finding| finding.culprits.iter().chain(&finding.waiters).any(is_in_job));
    let mut findings = merge_alike(graph, findings);
    // A thread that nothing can wake is no news once the reason is known.
    if findings.iter().any(|finding| finding.verdict >= Verdict::Stuck) {
        findings.retain(|finding| finding.verdict >= Verdict::Stuck);
    }
    let most_telling = findings.iter().filter_map(|finding| Some((finding.verdict, telling(graph, finding)?))).max();
    let is_explained = findings.iter().any(|it| telling(graph, it).is_none() && it.verdict >= Verdict::Stuck);
    // One that waits to hand something over is not waiting for work.
    let hands_over =
        |it: &Finding| graph.nodes[it.culprits[0]].need.as_ref().is_some_and(|it| it.nature == Nature::Handover);
    let is_kept = |it: &Finding, own| !is_explained && (Some((it.verdict, own)) == most_telling || hands_over(it));
    findings.retain(|it| telling(graph, it).is_none_or(|own| is_kept(it, own)));
    // Nor is a batch of transfers whose other sides are entered, since those stand in batches that may be held up.
    let is_batch = |it: &Finding| {
        let part = graph.nodes[it.culprits[0]].part.as_ref();
        it.cause == Cause::AllEntered && part.is_some_and(|part| part.operation.legs().len() > 1)
    };
    if !findings.iter().all(is_batch) {
        findings.retain(|finding| !is_batch(finding));
    }
    // Nor is a further absent rank, which the finding on the first has named.
    let named: FxHashSet<_> = findings.iter().flat_map(|finding| finding.culprits.iter().skip(1)).copied().collect();
    findings.retain(|finding| !finding.waiters.is_empty() || !named.contains(&finding.culprits[0]));
    findings
}

/// Where all a process's threads are held up, those that only wait for work cannot be woken either. Among such findings,
/// how much each tells; nothing for any other.
fn telling(graph: &Graph, finding: &Finding) -> Option<(bool, bool, bool)> {
    let any = |test: fn(&super::graph::Node) -> bool| finding.culprits.iter().any(|&id| test(&graph.nodes[id]));
    let is_for_work = |id: &Id| graph.nodes[*id].need.as_ref().is_some_and(|need| need.nature == Nature::Input);
    let is_aside = match finding.cause {
        Cause::Unwakeable => finding.waiters.is_empty(),
        Cause::Cycle => finding.culprits.iter().all(is_for_work),
        _ => false,
    };
    let is_cycle = finding.cause == Cause::Cycle;
    is_aside.then(|| {
        (any(|it| it.actor.is_task()), is_cycle || any(|it| it.actor.is_lead), any(|it| !it.actor.is_runtimes()))
    })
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
        match cycle.iter().copied().filter(|&id| is_weak(graph, id)).min_by_key(|&id| graph.demand(id)) {
            Some(weakest) => graph.nodes[weakest].next = None,
            None => {
                let first = (0..cycle.len()).min_by_key(|&at| (!graph.nodes[cycle[at]].is_prime_suspect, cycle[at]));
                cycle.rotate_left(first.unwrap_or(0));
                cycles.push(cycle);
            }
        }
    }
    cycles
}

/// Whether something outside the cycle may yet end this wait.
fn is_weak(graph: &Graph, id: Id) -> bool {
    let node = &graph.nodes[id];
    let Some(need) = node.need.as_ref().filter(|_| !node.is_unwakeable) else { return false };
    let is_busy = |target: Id| graph.siblings(target).any(|id| graph.nodes[id].is_busy());
    let has_other_way = need.targets.len() > 1 || (need.is_by_process && need.targets.iter().any(|&it| is_busy(it)));
    need.nature.urgency() == Urgency::Work || (has_other_way && node.part.is_none())
}

/// Everyone whose wait leads to the culprits, and the chain to show.
fn held_up(graph: &Graph, waited_by: &[Vec<Id>], culprits: &[Id]) -> (Vec<Id>, Vec<Vec<Id>>) {
    if culprits.iter().all(|&id| waited_by[id].is_empty()) {
        return Default::default();
    }
    let members: FxHashSet<_> = culprits.iter().copied().collect();
    let waiting_for = |id: Id| waited_by[id].iter().copied().filter(|id| !members.contains(id));
    // Breadth first, so the last of any urgency is the farthest.
    let mut all: Vec<_> = culprits.iter().flat_map(|&id| waiting_for(id)).collect();
    let mut index = 0;
    while let Some(&id) = all.get(index) {
        all.extend(waiting_for(id));
        index += 1;
    }
    let Some(farthest) = all.iter().copied().max_by_key(|&id| graph.demand(id)) else { return (all, Vec::new()) };
    let urgency = graph.demand(farthest);
    // A client is what was asked about, however much more urgent the waits inside its server are.
    let has_asked = |id: &Id| graph.nodes[*id].need.as_ref().is_some_and(|need| need.nature == Nature::Reply);
    let farthest = all.iter().copied().rfind(has_asked).unwrap_or(farthest);
    let spine =
        std::iter::successors(Some(farthest), |&id| graph.nodes[id].next.filter(|next| !members.contains(next)));
    let step = |id: Id| {
        let is_alike = |&other: &Id| other != id && graph.demand(other) >= graph.demand(id);
        std::iter::once(id).chain(graph.nodes[id].next.into_iter().flat_map(waiting_for).filter(is_alike)).collect()
    };
    let chain: Vec<Vec<_>> = spine.map(step).collect();
    // Those that merely wait for the whole thing to end are not held up by it.
    let on_chain: FxHashSet<_> = chain.iter().flatten().copied().collect();
    all.retain(|&id| graph.demand(id) >= urgency || on_chain.contains(&id));
    (all, chain)
}

/// Where several ranks are absent from a collective in the same way, the ends of the others' waits.
fn other_absent_ranks(graph: &Graph, root: Id, waiters: &[Id]) -> Vec<Id> {
    let nearest =
        waiters.iter().map(|&id| &graph.nodes[id]).find_map(|it| Some((it.part.as_ref()?.meeting.as_ref()?, it.next?)));
    let Some((meeting, followed)) = nearest else { return Vec::new() };
    let standing = meeting.standing_of(followed).filter(|&standing| standing != Standing::Queued);
    // A rank that itself waits for ranks is held up, and no further culprit.
    let is_alike = |it: &&super::meeting::Absence| {
        Some(it.standing) == standing && (graph.nodes[it.node].part.is_none() || graph.nodes[it.node].fault.is_some())
    };
    let end = |start: Id| std::iter::successors(Some(start), |&id| graph.nodes[id].next).take(graph.nodes.len()).last();
    let others = meeting.absences.iter().filter(is_alike).take(MOST_OTHER_RANKS + 1).filter_map(|it| end(it.node));
    // With no majority, the ranks that wait are as likely to be wrong.
    let rival = waiters.first().copied().filter(|_| meeting.is_tie);
    let mut seen = FxHashSet::from_iter([root]);
    others.chain(rival).filter(|&id| seen.insert(id)).collect()
}

/// Actors that are stuck alone, in the same way and place, make one finding.
fn merge_alike<'a>(graph: &Graph<'a>, findings: Vec<Finding<'a>>) -> Vec<Finding<'a>> {
    let (mut merged, mut index) = (Vec::<Finding>::new(), FxHashMap::default());
    for finding in findings {
        let node = &graph.nodes[finding.culprits[0]];
        let (family, meeting) = (node.actor.family, node.part.as_ref().and_then(|part| part.meeting.as_ref()));
        let key = match finding.cause {
            Cause::OwnerGone(tid) => Some((family, tid, None)),
            Cause::Stopped => Some((family, None, None)),
            Cause::Blocked if matches!(node.actor.kind, Kind::Routine { .. }) && finding.waiters.is_empty() => {
                Some((family, None, Some(&node.actor.what)))
            }
            Cause::Trapped if node.actor.what.name.is_some() || node.is_rank => {
                Some((usize::MAX, None, Some(&node.actor.what)))
            }
            Cause::Polls => Some((usize::MAX, None, Some(&node.actor.what))),
            Cause::AllEntered | Cause::Departs => meeting.map(|meeting| (Rc::as_ptr(meeting).addr(), None, None)),
            Cause::GpuUnseen if node.is_rank && node.actor.kind == Kind::Thread => Some((usize::MAX, None, None)),
            Cause::OwnerUnknown
            | Cause::Unwakeable
            | Cause::Server
            | Cause::Spins
            | Cause::Trapped
            | Cause::Uninterruptible
            | Cause::NotUnderstood => Some((family, None, Some(&node.actor.what))),
            _ => None,
        };
        let key = key.map(|key| (key, finding.rule, finding.verdict as u8));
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
    for finding in &mut merged {
        let mut seen = FxHashSet::default();
        finding.culprits.retain(|&id| seen.insert(id));
    }
    merged
}
