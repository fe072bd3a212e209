//! A profile, and adding to it.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::gauge::Gauge;
use super::parts::{Measure, Process, ProcessId, Quality, Sample, Thread, ThreadId, Unit};
use super::stacks::{Location, StackId, Stacks};
use super::timeline::Timeline;

/// The times, in microseconds, of a profile that selects nothing out.
pub const ALL_TIME: Range<u64> = 0..u64::MAX;

/// The one thread of a profile that does not tell its threads apart.
pub const ALL_THREADS: &str = "[all threads]";

#[derive(Debug, thiserror::Error)]
#[error("{0} and {1} cannot be added up; report on them one at a time")]
pub struct DifferentUnits(String, String);

#[derive(Clone, Debug)]
pub struct Profile {
    pub measure: Measure,
    /// The files that it came from, in words for the user; may be empty.
    pub source: String,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub stacks: Stacks,
    /// Milliseconds since the Unix epoch; zero if unknown.
    pub started_at_ms: u64,
    /// The length of the whole input; zero if it has no times. `add` stretches it to cover each sample.
    pub duration_us: u64,
    /// `add` drops the samples outside these times.
    pub window: Range<u64>,
    pub quality: Quality,
    pub gauges: Vec<Gauge>,
    /// Some threads were dropped.
    pub is_excerpt: bool,
    totals: FxHashMap<(ThreadId, StackId), u64>,
    total: u64,
    timeline: Timeline,
}

impl Profile {
    pub fn new(measure: Measure) -> Self {
        Self {
            measure,
            source: String::new(),
            processes: Vec::new(),
            threads: Vec::new(),
            stacks: Stacks::default(),
            started_at_ms: 0,
            duration_us: 0,
            window: ALL_TIME,
            quality: Quality::default(),
            gauges: Vec::new(),
            is_excerpt: false,
            totals: FxHashMap::default(),
            total: 0,
            timeline: Timeline::default(),
        }
    }

    pub fn add_process(&mut self, process: Process) -> ProcessId {
        self.processes.push(process);
        ProcessId(self.processes.len() as u32 - 1)
    }

    pub fn add_thread(&mut self, thread: Thread) -> ThreadId {
        self.threads.push(thread);
        ThreadId(self.threads.len() as u32 - 1)
    }

    pub fn add(&mut self, sample: Sample) {
        self.add_all(&mut [sample]);
    }

    /// The totals of a long recording outgrow the cache. In a loop of their own, their misses overlap.
    pub(crate) fn add_all(&mut self, samples: &mut [Sample]) {
        for sample in samples.iter_mut() {
            self.duration_us = self.duration_us.max(sample.time_us);
            sample.weight = if self.window.contains(&sample.time_us) { self.room_for(sample.weight) } else { 0 };
            self.total += sample.weight;
        }
        let counted = || samples.iter().filter(|sample| sample.weight > 0);
        for sample in counted() {
            *self.totals.entry((sample.thread, sample.stack)).or_default() += sample.weight;
        }
        counted().for_each(|&sample| self.timeline.push(sample));
    }

    /// Keeps the total, and so every sum of weights, within a signed 64-bit number.
    fn room_for(&self, weight: u64) -> u64 {
        weight.min(i64::MAX as u64 - self.total)
    }

    fn add_total(&mut self, thread: ThreadId, stack: StackId, weight: u64) {
        let weight = self.room_for(weight);
        *self.totals.entry((thread, stack)).or_default() += weight;
        self.total += weight;
    }

    /// The exact weight of each stack in each thread.
    pub fn totals(&self) -> impl Iterator<Item = (ThreadId, StackId, u64)> + '_ {
        self.totals.iter().map(|(&(thread, stack), &weight)| (thread, stack, weight))
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.0 as usize]
    }

    pub fn process_of(&self, thread: ThreadId) -> &Process {
        &self.processes[self.thread(thread).process.0 as usize]
    }

    /// The times that the profile covers: its input's, within the window.
    pub fn span(&self) -> Range<u64> {
        self.window.start.min(self.duration_us)..self.window.end.min(self.duration_us)
    }

    pub fn span_us(&self) -> u64 {
        self.span().end.saturating_sub(self.span().start)
    }

    /// The weight of the stacks under `[truncated]`.
    pub fn truncated(&self) -> u64 {
        let truncated = self.stacks.holding(Location::is_truncated);
        self.totals().filter(|(_, stack, _)| truncated[stack.0 as usize]).map(|(.., weight)| weight).sum()
    }

    /// Moves the start of the window, for a view that rolls on.
    pub fn forget_before(&mut self, time_us: u64) {
        self.window.start = time_us;
        self.gauges.retain(|gauge| gauge.time_us > time_us);
        self.timeline.retain(|sample| sample.time_us >= time_us);
        (self.totals, self.total) = Default::default();
        for index in 0..self.timeline.samples().len() {
            let sample = self.timeline.samples()[index];
            self.add_total(sample.thread, sample.stack, sample.weight);
        }
    }

    /// Drops the weight of every other thread.
    pub fn keep_threads(&mut self, keep: impl Fn(ThreadId) -> bool) {
        self.is_excerpt = true;
        self.totals.retain(|&(thread, _), _| keep(thread));
        self.total = self.totals.values().sum();
        self.timeline.retain(|sample| keep(sample.thread));
    }

    /// Adds another input. The times of each count from its own start, since the clocks of hosts differ.
    pub fn merge(&mut self, mut other: Self) -> Result<(), DifferentUnits> {
        self.agree_on_unit(&mut other)?;
        for profile in [&mut *self, &mut other] {
            let observed_us = profile.span_us();
            for process in &mut profile.processes {
                process.observed_us.get_or_insert(observed_us);
                process.began_at_ms.get_or_insert(profile.started_at_ms);
            }
        }
        if !self.measure.subject.contains(&other.measure.subject) {
            self.measure.subject = format!("{} and {}", self.measure.subject, other.measure.subject);
        }
        self.duration_us = self.duration_us.max(other.duration_us);
        self.quality.add(other.quality);

        let (processes, threads) = (self.processes.len() as u32, self.threads.len() as u32);
        self.processes.extend(other.processes);
        self.gauges.extend(other.gauges.into_iter().map(|gauge| Gauge { process: gauge.process + processes, ..gauge }));
        let moved = |thread: Thread| Thread { process: ProcessId(thread.process.0 + processes), ..thread };
        self.threads.extend(other.threads.into_iter().map(moved));
        let locations: Vec<_> = other.stacks.locations().iter().map(|found| self.stacks.location_id(found)).collect();
        let stacks =
            other.stacks.derive(StackId::EMPTY, |caller, id| self.stacks.call(caller, locations[id.0 as usize]));
        for ((thread, stack), weight) in other.totals {
            self.add_total(ThreadId(thread.0 + threads), stacks[stack.0 as usize], weight);
        }
        self.timeline.append(other.timeline, |sample| Sample {
            thread: ThreadId(sample.thread.0 + threads),
            stack: stacks[sample.stack.0 as usize],
            ..sample
        });
        Ok(())
    }

    /// Turns both profiles' weights into time where they are times in different units.
    pub fn agree_on_unit(&mut self, other: &mut Self) -> Result<(), DifferentUnits> {
        let counts_other_events = self.measure.unit == Unit::Events && self.measure.subject != other.measure.subject;
        match (self.measure.nanoseconds(), other.measure.nanoseconds()) {
            (Some(ours), Some(theirs)) if ours != theirs || self.measure.unit != other.measure.unit => {
                self.turn_into_time(ours);
                other.turn_into_time(theirs);
            }
            _ if self.measure.unit != other.measure.unit || counts_other_events => {
                return Err(DifferentUnits(self.measure.subject.clone(), other.measure.subject.clone()));
            }
            (ours, theirs) if ours != theirs => (self.measure.period_ns, other.measure.period_ns) = (None, None),
            _ => {}
        }
        let decimals = self.measure.decimals.max(other.measure.decimals);
        for profile in [self, other] {
            profile.scale(10u64.pow((decimals - profile.measure.decimals).into()));
            profile.measure.decimals = decimals;
        }
        Ok(())
    }

    fn turn_into_time(&mut self, nanoseconds: u64) {
        self.measure = Measure::new(&self.measure.subject, Unit::Nanoseconds);
        self.scale(nanoseconds);
    }

    fn scale(&mut self, factor: u64) {
        if factor > 1 {
            self.timeline.scale(factor);
            self.total = 0;
            for ((thread, stack), weight) in std::mem::take(&mut self.totals) {
                self.add_total(thread, stack, weight.saturating_mul(factor));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::stacks::Kind;

    fn one_sample(measure: Measure, weight: u64) -> Profile {
        let mut profile = Profile::new(measure);
        let process = profile.add_process(Process::default());
        let thread = profile.add_thread(Thread::named(process, 1, "main"));
        let stack = profile.stacks.push(StackId::EMPTY, &Location::new(Kind::Native, "work"));
        profile.add(Sample { time_us: 5, weight, thread, stack });
        profile
    }

    #[test]
    fn samples_at_different_rates_add_up_as_time() {
        let mut profile = one_sample(Measure::samples("CPU time", Some(1000)), 2);
        profile.merge(one_sample(Measure::samples("CPU time", Some(10)), 3)).unwrap();
        profile.merge(one_sample(Measure::new("GPU time", Unit::Nanoseconds), 7)).unwrap();
        assert_eq!(profile.measure, Measure::new("CPU time and GPU time", Unit::Nanoseconds));
        assert_eq!((profile.total(), profile.stacks.calls().len(), profile.threads.len()), (2037, 1, 3));
        assert!(profile.merge(one_sample(Measure::new("memory", Unit::Bytes), 1)).is_err());
    }

    #[test]
    fn the_total_cannot_overflow() {
        let mut profile = one_sample(Measure::samples("samples", None), u64::MAX);
        profile.merge(profile.clone()).unwrap();
        assert_eq!(profile.total(), i64::MAX as u64);
    }
}
