//! Each job's ranks by host, with what each does.

use std::cmp::Reverse;

use analysis::groups::group_by;
use analysis::slow;
use analysis::why::Graph;
use facts::{Id, Kind};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use super::cast::{Cast, blames};
use crate::why::json::is_only_unread;
use crate::why::narrator::Narrator;

/// As many as the page has colours for.
const MOST_STATES: usize = 8;
/// A job that claims more ranks than this is shown with those that were read.
const LARGEST_JOB: usize = 1 << 17;
const NOT_READ: &str = "not read";

/// The ranks of a job of which nothing was read.
pub fn missing(graph: &Graph, principals: &[Id], size: usize) -> Vec<u32> {
    let read: FxHashSet<_> = principals.iter().filter_map(|&id| graph.nodes[id].rank()).collect();
    (0..if size > LARGEST_JOB { 0 } else { size as u32 }).filter(|rank| !read.contains(rank)).collect()
}

/// Without `in_full`, an operation has only its name.
fn state(narrator: &Narrator, id: Id, in_full: bool) -> String {
    let node = narrator.node(id);
    match &node.part {
        Some(part) if !in_full => part.operation.name.to_string(),
        None if node.is_busy() => "working".into(),
        None if node.actor.what.name.is_some() && !in_full => node.actor.what.noun.to_string(),
        _ => narrator.awaited(id),
    }
}

/// The culprits, and the ranks through which the waits lead to them.
fn blamed(narrator: &Narrator) -> FxHashSet<Id> {
    let findings = narrator.diagnosis.findings.iter().filter(|finding| blames(finding));
    let ids = findings.flat_map(|finding| {
        // A rank that went its own way closes a cycle with any of the others.
        let is_prime = |id: &Id| narrator.node(*id).is_prime_suspect;
        let has_prime = finding.culprits.iter().any(is_prime);
        let culprits = finding.culprits.iter().copied().filter(move |id| !has_prime || is_prime(id));
        culprits.chain(narrator.blame(finding).map(|blame| blame.followed))
    });
    ids.filter(|&id| !is_only_unread(narrator.node(id))).collect()
}

/// A cell is a rank, its state's place in the legend, its actor, and what it is marked as.
pub fn jobs(cast: &mut Cast) -> Vec<Value> {
    let (narrator, graph) = (cast.narrator, &cast.narrator.diagnosis.graph);
    let blamed = blamed(narrator);
    let blamed_families: FxHashSet<_> = blamed
        .iter()
        .map(|&id| &graph.nodes[id].actor)
        .filter(|it| !matches!(it.kind, Kind::Missing(_)))
        .map(|it| it.family)
        .collect();
    let stragglers = narrator.diagnosis.slow.iter().flat_map(|slow| &slow.bottlenecks);
    let stragglers = stragglers.filter(|it| matches!(it.cause, slow::Cause::SteadyRank { .. }));
    let stragglers: Vec<_> = stragglers.map(|it| &it.blamed.who).map(|who| (&who.host, who.pid)).collect();
    let placeholders = graph.nodes.iter().enumerate().filter(|(_, node)| matches!(node.actor.kind, Kind::Missing(_)));
    let placeholders: FxHashMap<_, _> = placeholders.filter_map(|(id, node)| Some((node.rank()?, id))).collect();

    let mut jobs = Vec::new();
    for job in &graph.jobs {
        let by_state = |in_full| group_by(job.principals.iter().copied(), |&id| state(narrator, id, in_full));
        let in_full = by_state(true).len() <= MOST_STATES;
        let mut states = by_state(in_full);
        states.sort_by_key(|same| Reverse(same.len()));
        let mut legend: Vec<_> = states.iter().map(|same| state(narrator, same[0], in_full)).collect();
        if legend.len() > MOST_STATES {
            legend.splice(MOST_STATES - 1.., ["something else".into()]);
        }
        let mut ranks: Vec<_> =
            (0..).zip(&states).flat_map(|(at, same)| same.iter().map(move |&id| (id, at))).collect();
        ranks.sort_by_key(|&(id, _)| graph.nodes[id].rank());
        let host = |id: Id| Some(graph.nodes[id].actor.process).filter(|it| it.was_read()).map(|it| &*it.host);
        let hosts = group_by(ranks, |&(id, _)| host(id)).into_iter().map(|ranks| {
            let cells = ranks.iter().map(|&(id, state): &(Id, usize)| {
                let actor = &graph.nodes[id].actor;
                let is_late = stragglers.contains(&(&actor.process.host, actor.process.pid));
                let mark =
                    blamed_families.contains(&actor.family).then_some("culprit").or(is_late.then_some("straggler"));
                json!([graph.nodes[id].rank(), state.min(MOST_STATES - 1), cast.add(id), mark])
            });
            json!([host(ranks[0].0).unwrap_or("some host"), cells.collect::<Vec<_>>()])
        });
        let mut hosts: Vec<_> = hosts.collect();
        let missing = missing(graph, &job.principals, job.size).into_iter().map(|rank| {
            let id = placeholders.get(&rank).copied().filter(|_| graph.jobs.len() == 1);
            json!([rank, -1, id.map(|id| cast.add(id)), id.filter(|id| blamed.contains(id)).map(|_| "culprit")])
        });
        let missing: Vec<_> = missing.collect();
        hosts.extend((!missing.is_empty()).then(|| json!([NOT_READ, missing])));
        jobs.push(json!({"states": legend, "hosts": hosts}));
    }
    jobs
}
