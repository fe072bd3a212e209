//! The thread that does whatever cannot wait: emptying perf's rings, and reading the targets' memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use sys::descriptors::Shortage;
use sys::perf::sampling::now;

use super::by_perf::ByPerf;
use super::by_polling::ByPolling;
use super::event::{Change, Event};
use super::meter::Meter;
use super::watched::Watched;

/// Each delivery wakes the other thread.
const BATCH_NS: u64 = 250_000_000;
const BATCH_BYTES: usize = 2 << 20;
/// Copies pile up while the other thread reads a large debug file. Past this, samples are dropped and counted.
const MOST_QUEUED_BYTES: usize = 96 << 20;
const LONGEST_POLLING_SLEEP: Duration = Duration::from_millis(50);

pub enum Source {
    Perf(Box<ByPerf>),
    Polling(ByPolling),
}

#[derive(Default)]
pub struct Shared {
    pub stop: AtomicBool,
    pub queued_bytes: AtomicUsize,
}

pub struct Batch {
    pub events: Vec<Event>,
    pub bytes: usize,
    pub until_ns: u64,
}

pub struct Collector {
    pub watched: Watched,
    pub source: Source,
    /// Only in wall mode.
    pub meter: Option<Meter>,
    pub deadline_ns: u64,
    pub shared: Arc<Shared>,
    pub batches: Sender<Batch>,
    /// Pids, each with the address of its `_PyRuntime`.
    pub pythons: Receiver<(u32, u64)>,
}

impl Collector {
    pub fn run(mut self) {
        sys::perf::sampling::ask_to_wake_promptly();
        let mut delivered_ns = now();
        loop {
            let is_last = self.shared.stop.load(Ordering::Relaxed);
            let now_ns = now().min(self.deadline_ns);
            self.pythons.try_iter().for_each(|(pid, runtime)| self.watched.learn_of_python(pid, runtime));
            self.watched.catch_up(now_ns);
            match &mut self.source {
                Source::Perf(source) => source.collect(&mut self.watched, now_ns),
                Source::Polling(source) => source.collect(&mut self.watched, now_ns),
            }
            if self.watched.wall {
                let looks_early = matches!(&self.source, Source::Perf(source) if source.looks_early(&self.watched));
                self.watched.count_waits(now_ns, !self.is_congested(), looks_early);
            }
            let is_last = is_last || now_ns == self.deadline_ns || self.watched.processes.is_empty();
            self.meter.iter_mut().for_each(|meter| meter.read_if_due(&mut self.watched, now_ns, is_last));
            if is_last {
                let tids: Vec<u32> = self.watched.threads.keys().copied().collect();
                tids.into_iter().for_each(|tid| self.watched.settle(tid, now_ns));
                if let Source::Perf(source) = &self.source {
                    source.tell_of_short_lives(&mut self.watched);
                }
                return self.deliver(now_ns);
            }
            let events = &self.watched.events;
            // A mapping may be an interpreter's, or a file that is about to be deleted.
            let is_urgent = events.iter().any(|event| matches!(event.change, Change::Mapped(_) | Change::Surveyed(_)));
            if is_urgent
                || now_ns >= delivered_ns + BATCH_NS
                || events.iter().map(Event::size).sum::<usize>() > BATCH_BYTES
            {
                self.deliver(now_ns);
                delivered_ns = now_ns;
            }
            self.sleep(now_ns);
        }
    }

    fn sleep(&mut self, woke_ns: u64) {
        let (now_ns, period_ns) = (now(), self.watched.period_ns);
        let until = |time_ns: u64| Duration::from_nanos(time_ns.min(self.deadline_ns).saturating_sub(now_ns));
        let to_tick = until((woke_ns + 1).next_multiple_of(period_ns));
        match &mut self.source {
            Source::Perf(source) => {
                source.sleep(&self.watched, if self.watched.wall { to_tick } else { until(u64::MAX) }, until(u64::MAX))
            }
            // With thousands of threads a round outlasts the period; half a core is the most that it may take.
            Source::Polling(_) => {
                std::thread::sleep(to_tick.min(LONGEST_POLLING_SLEEP).max(until(2 * now_ns - woke_ns)))
            }
        }
    }

    fn is_congested(&self) -> bool {
        self.shared.queued_bytes.load(Ordering::Relaxed) > MOST_QUEUED_BYTES
    }

    fn deliver(&mut self, until_ns: u64) {
        if let Some(shortage) = Shortage::take() {
            self.watched.notice(format!("some threads and waits may be missing, because {shortage}"));
        }
        let mut events = std::mem::take(&mut self.watched.events);
        for event in events.iter_mut().filter(|_| self.is_congested()) {
            if let Change::Sampled(seen) = &event.change
                && seen.wait.is_none()
            {
                event.change = Change::Lost(seen.weight + seen.queued);
            }
        }
        let bytes = events.iter().map(Event::size).sum();
        self.shared.queued_bytes.fetch_add(bytes, Ordering::Relaxed);
        // The other end goes only after it has asked us to stop.
        let _ = self.batches.send(Batch { events, bytes, until_ns });
    }
}
