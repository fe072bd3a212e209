//! Shares a thread's wall time out between running, queueing for a processor and being blocked.
//!
//! Time off the processor is counted in the ticks of one clock that fall within it. A short wait is thus sampled in
//! proportion to its length, and how promptly we come to look has no bearing on the totals.

use super::event::State;

#[derive(Default)]
pub struct Ledger {
    pub state: State,
    period_ns: u64,
    since_ns: u64,
    /// What no sample stands for yet. A sample may come just ahead of its time, so the first may be negative.
    running_ns: i64,
    pub queued: u64,
    pub blocked: u64,
    /// Since the meter last asked.
    pub all_queued: u64,
}

impl Ledger {
    pub fn new(state: State, time_ns: u64, period_ns: u64) -> Self {
        Self { state, period_ns, since_ns: time_ns, running_ns: 0, queued: 0, blocked: 0, all_queued: 0 }
    }

    pub fn advance(&mut self, time_ns: u64) {
        let time_ns = time_ns.max(self.since_ns);
        let ticks = time_ns / self.period_ns - self.since_ns / self.period_ns;
        match self.state {
            State::Running => self.ran(time_ns - self.since_ns),
            State::Queued => (self.queued, self.all_queued) = (self.queued + ticks, self.all_queued + ticks),
            State::Blocked => self.blocked += ticks,
        }
        self.since_ns = time_ns;
    }

    pub fn ran(&mut self, nanoseconds: u64) {
        self.running_ns += nanoseconds as i64;
    }

    /// Notes that samples now stand for this much of the running.
    pub fn pay(&mut self, weight: u64) {
        self.running_ns -= (weight * self.period_ns) as i64;
    }

    /// The whole periods of running that no sample stands for.
    pub fn unpaid(&self) -> u64 {
        self.running_ns.max(0) as u64 / self.period_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_shorter_than_a_period_add_up() {
        let (mut ledger, mut time_ns) = (Ledger::new(State::Running, 0, 1000), 0);
        for (state, length) in [(State::Running, 131), (State::Queued, 60), (State::Blocked, 112)].repeat(1000) {
            ledger.state = state;
            time_ns += length;
            ledger.advance(time_ns);
        }
        ledger.pay(100);
        assert_eq!((ledger.unpaid(), ledger.queued, ledger.blocked), (31, 60, 112));
    }
}
