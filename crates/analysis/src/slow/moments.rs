//! What each thread was doing at a given time.

use model::profile::{Sample, StackId, ThreadId};

use super::cast::Cast;

/// Times are in seconds, on the clock of the input that began first.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: f64,
    pub end: f64,
    /// When the stack was read.
    pub seen: f64,
    pub stack: StackId,
}

pub struct Moments {
    spans: Vec<Vec<Span>>,
    period: f64,
}

impl Moments {
    /// Empty for a profile that holds only a random choice of its samples.
    pub fn new(cast: &Cast, seconds_per_weight: f64) -> Self {
        let profile = cast.profile;
        let mut samples = vec![Vec::<&Sample>::new(); profile.threads.len()];
        for sample in profile.timeline().samples().iter().filter(|_| !profile.timeline().is_thinned()) {
            samples[sample.thread.0 as usize].push(sample);
        }
        let first_ms = profile.processes.iter().filter_map(|process| process.began_at_ms).min().unwrap_or(0);
        let spans = samples.into_iter().map(|mut samples| {
            // A thread queues on its way to the sample that tells of it.
            samples.sort_by_key(|sample| (sample.time_us, !cast.states.of(sample.stack).is_queued));
            let mut next = f64::INFINITY;
            let span = |sample: &Sample| {
                let late_ms = profile.process_of(sample.thread).began_at_ms.map_or(0, |began| began - first_ms);
                let seen = sample.time_us as f64 / 1e6 + late_ms as f64 / 1e3;
                let end = next.min(seen + cast.period / 2.0);
                next = end - sample.weight as f64 * seconds_per_weight;
                Span { start: next, end, seen, stack: sample.stack }
            };
            let mut spans: Vec<_> = samples.into_iter().rev().map(span).collect();
            spans.reverse();
            spans
        });
        Self { spans: spans.collect(), period: cast.period }
    }

    pub fn of(&self, thread: ThreadId) -> &[Span] {
        &self.spans[thread.0 as usize]
    }

    pub fn at(&self, thread: ThreadId, time: f64) -> Option<StackId> {
        let spans = self.of(thread);
        let next = spans.partition_point(|span| span.end <= time);
        let distance = |span: &Span| (span.start - time).max(time - span.end);
        let near = spans[next.saturating_sub(1)..].iter().take(2).filter(|span| distance(span) < self.period);
        near.min_by(|a, b| distance(a).total_cmp(&distance(b))).map(|span| span.stack)
    }
}
