//! When a job that is watched again and again has stalled.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use analysis::why::{Activity, Diagnosis, Verdict, diagnose};
use model::Snapshot;

pub struct Timer {
    limit: Duration,
    since: Instant,
    /// Who was held up in the stall that was last told, while it lasts.
    told: Option<Vec<u32>>,
    previous: Snapshot,
}

impl Timer {
    pub fn new(limit: Duration) -> Self {
        Self { limit, since: Instant::now(), told: None, previous: Snapshot::default() }
    }

    pub fn restart(&mut self) {
        self.since = Instant::now();
    }

    /// Calls `tell` once for each stall that has lasted for the limit, with how long it has.
    pub fn observe(&mut self, snapshot: Snapshot, tell: impl FnOnce(&Diagnosis, Duration)) {
        let diagnosis = diagnose(&snapshot);
        let held = held_up(&diagnosis);
        if !is_stalled(&diagnosis) || moved_unseen(&self.previous, &diagnosis) {
            (self.since, self.told) = (Instant::now(), None);
        } else if self.told.as_ref().is_some_and(|told| held.iter().all(|tid| told.contains(tid))) {
            self.restart();
        } else if self.since.elapsed() >= self.limit {
            tell(&diagnosis, self.since.elapsed());
            self.told.get_or_insert_default().extend(held);
        }
        self.previous = snapshot;
    }
}

/// A job in which nobody waits for anybody is stalled too, if nothing at all happens in it.
fn is_stalled(diagnosis: &Diagnosis) -> bool {
    let has_turnover = diagnosis.snapshot.processes.iter().any(|process| process.watch.is_some_and(|it| it.turnover));
    let moves = |node: &analysis::why::Node| {
        // Without a timeout, only something that came can have woken it.
        let was_woken = node.activity == Activity::Ticking && node.thread.timeout_ms().is_none();
        node.activity == Activity::Working || was_woken || node.thread.motion.is_some_and(|motion| motion.changed)
    };
    match diagnosis.verdict {
        Verdict::Stuck | Verdict::Deadlock => true,
        Verdict::Progressing => false,
        Verdict::Idle | Verdict::Unknown => !has_turnover && !diagnosis.nodes.iter().any(moves),
    }
}

/// Whether a thread got on in the moment between two watches. One that a timer woke in the same place did not.
fn moved_unseen(previous: &Snapshot, diagnosis: &Diagnosis) -> bool {
    let movement = analysis::movement::between(&previous.processes, &diagnosis.snapshot.processes);
    let [moved, ran] =
        [&movement.moved, &movement.ran].map(|list| list.iter().map(|it| it.tid).collect::<HashSet<_>>());
    let mut still = diagnosis.nodes.iter().filter(|node| node.activity == Activity::Still).map(|node| node.thread);
    still.any(|thread| moved.contains(&thread.tid) || (ran.contains(&thread.tid) && thread.timeout_ms().is_none()))
}

fn held_up(diagnosis: &Diagnosis) -> Vec<u32> {
    let findings = diagnosis.findings.iter().filter(|finding| finding.verdict >= Verdict::Stuck);
    let nodes = findings.flat_map(|finding| finding.culprits.iter().chain(&finding.waiters));
    nodes.map(|&id| diagnosis.nodes[id].thread.tid).collect()
}
