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

    /// Until the bell rings, one of `others` wakes us, or the time is up.
    pub fn sleep(&mut self, others: &[BorrowedFd], timeout: Duration) {
        sys::perf::wait(self.bell.rings().chain(others.iter().copied()), timeout);
        if self.bell.answer() {
            self.pace.note_ring(now());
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
    fn note_ring(&mut self, now_ns: u64) {
        if now_ns >= self.since_ns + COUNTED_NS {
            self.deaf_ns = if self.rings > self.most_rings { self.deaf_ns } else { 0 };
            (self.rings, self.since_ns) = (0, now_ns);
        }
        self.rings += 1;
        if self.rings > self.most_rings {
            self.deaf_ns = (2 * self.deaf_ns).clamp(DEAF_NS[0], DEAF_NS[1]);
            self.deaf_until_ns = now_ns + self.deaf_ns;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bell_that_keeps_ringing_is_answered_ever_more_rarely() {
        let answered = |interval_ms: usize| {
            let mut pace = Pace { most_rings: 50, ..Pace::default() };
            let mut answered = 0;
            for now_ns in (0..60_000).step_by(interval_ms).map(|ms| ms * 1_000_000) {
                if now_ns >= pace.deaf_until_ns {
                    pace.note_ring(now_ns);
                    answered += 1;
                }
            }
            answered
        };
        assert_eq!([answered(20), answered(1)], [3000, 7 * 51]);
    }
}
