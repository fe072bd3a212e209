//! Cycles of waits, and pools that sleep on their work.

use facts::{Id, Pool};

use crate::motion::Activity;
use crate::why::graph::Graph;
use crate::why::meeting::Timing;
use crate::why::verdict::{Cause, Finding, Verdict};

/// The rule's name and its verdict.
pub fn judge_cycle(graph: &Graph, cycle: &[Id]) -> (&'static str, Verdict) {
    let nodes = || cycle.iter().map(|&id| &graph.nodes[id]);
    let is_watched = nodes().all(|node| node.activity != Activity::Unwatched);
    let has_timeout = nodes().any(|node| node.part.is_none() && node.has_timeout());
    let Some(timing) = nodes().filter_map(|node| Some(node.part.as_ref()?.timing)).max() else {
        return match has_timeout {
            true => ("cycle-with-timeout", if is_watched { Verdict::Stuck } else { Verdict::Unknown }),
            false => ("cycle", Verdict::Deadlock),
        };
    };
    // That one member never called what another waits in is enough: the rest only has to hold it where it is.
    let is_read = nodes().any(|node| node.part.is_some() && node.need.as_ref().is_some_and(|need| !need.is_inferred));
    let is_vague = nodes().any(|node| {
        node.need.as_ref().is_some_and(|need| need.is_inferred)
            && node.part.as_ref().is_some_and(|part| part.operation.sequence.is_none())
    });
    match timing {
        _ if is_read && !is_vague && !has_timeout && (is_watched || timing == Timing::Long) => {
            ("rank-cycle", Verdict::Deadlock)
        }
        Timing::Long => ("rank-cycle-inferred", Verdict::Stuck),
        _ => ("rank-cycle-inferred", Verdict::Unknown),
    }
}

pub fn judge_pool<'a>(graph: &Graph, pool: &Pool<'a>) -> Option<Finding<'a>> {
    let is_asleep = pool.workers.iter().all(|&id| graph.nodes[id].activity == Activity::Still);
    (pool.queued > 0 && is_asleep && !pool.workers.is_empty() && !pool.is_any_busy).then(|| Finding {
        verdict: Verdict::Stuck,
        rule: "pool-asleep",
        cause: Cause::PoolAsleep(pool.clone()),
        culprits: pool.workers.clone(),
        waiters: Vec::new(),
        chain: Vec::new(),
    })
}
