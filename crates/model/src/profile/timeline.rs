//! When the weight of a profile fell, in bounded memory.

use super::parts::Sample;

const MOST_SAMPLES: usize = 1 << 20;

/// Every sample, up to about a million. Past that it is a random choice of them, weighted to stand for the rest.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    samples: Vec<Sample>,
    /// A lighter sample is kept with the chance `weight / floor`, and then weighs this much.
    floor: u64,
    draws: u64,
}

impl Timeline {
    pub fn samples(&self) -> &[Sample] {
        &self.samples
    }

    pub fn is_thinned(&self) -> bool {
        self.floor > 0
    }

    pub(super) fn push(&mut self, sample: Sample) {
        self.offer(sample);
        if self.samples.len() >= MOST_SAMPLES {
            let samples = std::mem::take(&mut self.samples);
            let mean = samples.iter().map(|sample| u128::from(sample.weight)).sum::<u128>() / samples.len() as u128;
            // Twice the mean leaves about half of them, or fewer.
            self.floor = (mean as u64).saturating_mul(2).max(self.floor);
            samples.into_iter().for_each(|sample| self.offer(sample));
        }
    }

    pub(super) fn append(&mut self, other: Self, convert: impl Fn(Sample) -> Sample) {
        self.floor = self.floor.max(u64::from(other.is_thinned()));
        other.samples.into_iter().for_each(|sample| self.push(convert(sample)));
    }

    pub(super) fn scale(&mut self, factor: u64) {
        self.floor = self.floor.saturating_mul(factor);
        self.samples.iter_mut().for_each(|sample| sample.weight = sample.weight.saturating_mul(factor));
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Sample) -> bool) {
        self.samples.retain(keep);
    }

    fn offer(&mut self, sample: Sample) {
        if sample.weight >= self.floor || self.draw() < sample.weight {
            self.samples.push(Sample { weight: sample.weight.max(self.floor), ..sample });
        }
    }

    /// A number below the floor, from a fixed sequence so that one input always gives one report.
    fn draw(&mut self) -> u64 {
        self.draws = self.draws.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((u128::from(self.draws) * u128::from(self.floor)) >> 64) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::parts::ThreadId;
    use crate::profile::stacks::StackId;

    #[test]
    fn thinning_keeps_the_shares_of_a_periodic_load() {
        let mut timeline = Timeline::default();
        for time_us in 0..4_000_000 {
            let (stack, weight) = if time_us % 4 == 0 { (1, 3) } else { (2, 1) };
            timeline.push(Sample { time_us, weight, thread: ThreadId(0), stack: StackId(stack) });
        }
        assert!(timeline.is_thinned() && timeline.samples().len() < MOST_SAMPLES);
        for stack in [1, 2] {
            let weight: u64 = timeline.samples().iter().filter(|s| s.stack.0 == stack).map(|s| s.weight).sum();
            assert!(weight.abs_diff(3_000_000) < 30_000, "{weight}");
        }
    }
}
