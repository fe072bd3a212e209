//! When a job that is watched again and again has stalled.

use std::time::{Duration, Instant};

use analysis::stall::{held_up, is_stalled};
use analysis::why::{Diagnosis, diagnose};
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
        let diagnosis = diagnose(runtimes::explain(&snapshot));
        let held = held_up(&diagnosis);
        if !is_stalled(&diagnosis, &runtimes::explain(&self.previous), &runtimes::explain(&snapshot)) {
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
