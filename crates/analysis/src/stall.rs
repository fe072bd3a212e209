//! Whether a job that is watched again and again stands still.

use facts::{Facts, Kind};
use rustc_hash::FxHashSet;

use crate::motion::{Activity, Advance, Movement, between};
use crate::why::{Cause, Diagnosis, Verdict};

/// The tids of those who are held up, and of those who hold them up.
pub fn held_up(diagnosis: &Diagnosis) -> FxHashSet<u32> {
    let findings = diagnosis.findings.iter().filter(|finding| finding.verdict >= Verdict::Stuck);
    let nodes = findings.flat_map(|finding| finding.culprits.iter().chain(&finding.waiters));
    nodes.map(|&id| diagnosis.graph.nodes[id].actor.thread.tid).collect()
}

/// `before` and `after` are the facts of the watch before, and of the one that was diagnosed.
pub fn is_stalled(diagnosis: &Diagnosis, before: &Facts, after: &Facts) -> bool {
    let stands_still = match diagnosis.verdict {
        Verdict::Stuck | Verdict::Deadlock => true,
        Verdict::Progressing => false,
        // A job in which nobody waits for anybody is stalled too, if nothing at all happens in it.
        Verdict::Idle | Verdict::Unknown => {
            let is_serving = diagnosis.findings.first().is_some_and(|finding| finding.cause == Cause::Serving);
            !is_serving && diagnosis.graph.advance() == Advance::None
        }
    };
    stands_still && !moved_unseen(diagnosis, &between(before, after))
}

/// Whether a thread got on in the moment between two watches. One that a timer woke in the same place did not.
fn moved_unseen(diagnosis: &Diagnosis, movement: &Movement) -> bool {
    let tids = |list: &[crate::motion::Change]| list.iter().map(|it| it.tid).collect::<FxHashSet<_>>();
    let (moved, ran, held) = (tids(&movement.moved), tids(&movement.ran), held_up(diagnosis));
    let mut nodes = diagnosis
        .graph
        .nodes
        .iter()
        .filter(|node| !node.actor.is_runtimes() && !matches!(node.actor.kind, Kind::Routine { .. }));
    nodes.any(|node| {
        let (thread, is_still) = (node.actor.thread, node.activity == Activity::Still);
        let was_woken = is_still && ran.contains(&thread.tid) && thread.timeout_ms().is_none();
        let has_moved = (is_still || node.activity == Activity::BusyWaiting) && moved.contains(&thread.tid);
        // Another job under the same parent may move all it likes.
        (held.is_empty() || held.contains(&thread.tid)) && (was_woken || has_moved)
    })
}
