//! Sleeping through the ticks at which there is no new wait to look at. A wakeup costs more than a look does.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use sys::perf::Doorbell;
use sys::perf::sampling::now;

/// More threads block too often for it to pay, and each takes a descriptor for each processor.
pub const MOST_THREADS: usize = 64;
const COUNTED_NS: u64 = 500_000_000;
/// For how long a bell that rang more often than the clock ticks is left unanswered, at first and at most.
const DEAF_NS: [u64; 2] = [1_000_000_000, 16_000_000_000];

pub struct Vigil {
    bell: Doorbell,
    pace: Pace,
}

impl Vigil {
    pub fn new(tids: &[u32], period_ns: u64) -> Option<Self> {
        let bell = (tids.len() <= MOST_THREADS).then(|| Doorbell::new(tids))?.ok()?;
        Some(Self { bell, pace: Pace { most_rings: COUNTED_NS / period_ns, ..Pace::default() } })
    }

    pub fn is_listening(&self) -> bool {
        now() >= self.pace.deaf_until_ns
    }

    /// Until a thread blocks or the job changes, one of `others` wakes us, or the time is up. With `any_switch`, also
    /// until a thread takes or leaves a processor.
    pub fn sleep(&mut self, others: &[BorrowedFd], timeout: Duration, any_switch: bool) {
        let deadline_ns = now().saturating_add(timeout.as_nanos() as u64);
        loop {
            let left = Duration::from_nanos(deadline_ns.saturating_sub(now()));
            sys::perf::wait(self.bell.rings().chain(others.iter().copied()), left);
            let Some(is_news) = self.bell.answer() else { return };
            if !self.pace.allows_ring(now()) || is_news || any_switch || left.is_zero() {
                return;
            }
        }
    }
}

#[derive(Default)]
struct Pace {
    most_rings: u64,
    rings: u64,
    since_ns: u64,
    deaf_ns: u64,
    deaf_until_ns: u64,
}

impl Pace {
    fn allows_ring(&mut self, now_ns: u64) -> bool {
        if now_ns >= self.since_ns + COUNTED_NS {
            self.deaf_ns = if self.rings > self.most_rings { self.deaf_ns } else { 0 };
            (self.rings, self.since_ns) = (0, now_ns);
        }
        self.rings += 1;
        if self.rings > self.most_rings {
            self.deaf_ns = (2 * self.deaf_ns).clamp(DEAF_NS[0], DEAF_NS[1]);
            self.deaf_until_ns = now_ns + self.deaf_ns;
        }
        self.rings <= self.most_rings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bell_that_keeps_ringing_is_answered_ever_more_rarely() {
        let answered = |interval_ms: usize| {
            let mut pace = Pace { most_rings: 50, ..Pace::default() };
            let times = (0..60_000).step_by(interval_ms).map(|ms| ms * 1_000_000);
            times.filter(|&now_ns| now_ns >= pace.deaf_until_ns && pace.allows_ring(now_ns)).count()
        };
        assert_eq!([answered(20), answered(1)], [3000, 7 * 50]);
    }
}
