//! From facts to a verdict, step by step.

use std::cmp::Reverse;
use std::time::Duration;

use facts::Facts;

use super::graph::Graph;
use super::verdict::{Cause, Finding, Unhindered, Verdict};
use super::{findings, needs, ranks};
use crate::motion::Advance;
use crate::slow::Slowness;

pub struct Diagnosis<'a> {
    pub graph: Graph<'a>,
    pub verdict: Verdict,
    /// The name of the rule that gave the verdict.
    pub rule: &'static str,
    /// The most pressing first. The first bears the verdict; if there is none, `unhindered` does.
    pub findings: Vec<Finding<'a>>,
    pub unhindered: Unhindered,
    /// The shortest time that any process was watched; absent if one was seen only once.
    pub watched: Option<Duration>,
    /// Where the time goes. Only a job that moves, and was sampled, has this.
    pub slow: Option<Slowness>,
}

pub fn diagnose(mut facts: Facts<'_>) -> Diagnosis<'_> {
    let (holds, unread) = (std::mem::take(&mut facts.holds), facts.unread.first().map(|unread| unread.1));
    let mut graph = Graph::new(facts);
    needs::add(&mut graph, &holds);
    ranks::add(&mut graph);
    graph.mark_unwakeable();
    graph.choose_targets();
    let mut findings = findings::find(&mut graph);
    // A failed GPU explains what follows from it, and a rank that was read explains more than one that was not.
    findings.sort_by_key(|it| {
        Reverse((
            it.verdict,
            it.cause == Cause::GpuFailed,
            it.cause != Cause::RankMissing,
            it.cause != Cause::Polls,
            it.waiters.len(),
            it.cause != Cause::Server,
        ))
    });

    let snapshot = graph.snapshot;
    let watched = snapshot.processes.iter().map(|process| process.watch.map(|watch| watch.duration_ms)).min().flatten();
    let unhindered = match unread {
        _ if !snapshot.failures.is_empty() => Unhindered::PartlyRead,
        _ if graph.advance() == Advance::Clear => Unhindered::Moves,
        _ if watched.is_none() => Unhindered::SeenOnce,
        Some(unread) => Unhindered::HasUnreadWaits(unread),
        None => Unhindered::WaitsForWork,
    };
    if unhindered == Unhindered::PartlyRead {
        findings.retain(|finding| finding.verdict >= Verdict::Unknown);
    }
    let (verdict, rule) =
        findings.first().map_or((unhindered.verdict(), unhindered.rule()), |it| (it.verdict, it.rule));
    Diagnosis { graph, verdict, rule, findings, unhindered, watched: watched.map(Duration::from_millis), slow: None }
}
