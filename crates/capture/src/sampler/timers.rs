//! When a thread's next sample is due. Without privilege the kernel drops a sample that lands in the kernel, and tells
//! nothing. Knowing when it was due, we can still read the Python frames that it would have had.

/// How long after its time a sample counts as dropped.
const GRACE_NS: u64 = 200_000;

/// A thread has a timer on each processor, which runs while the thread does there.
#[derive(Default)]
pub struct Timers {
    /// Processors, each with how far its timer had got when the thread left it.
    elapsed: Vec<(u32, u64)>,
    /// The processor that it is on, and when the timer there would have begun had it never stopped.
    running: Option<(u32, u64)>,
}

impl Timers {
    pub fn enter(&mut self, cpu: u32, time_ns: u64) {
        let elapsed = self.elapsed.iter().find(|timer| timer.0 == cpu).map_or(0, |timer| timer.1);
        self.running = Some((cpu, time_ns.saturating_sub(elapsed)));
    }

    pub fn leave(&mut self, time_ns: u64, period_ns: u64) {
        let Some((cpu, began_ns)) = self.running.take() else { return };
        self.elapsed.retain(|timer| timer.0 != cpu);
        self.elapsed.push((cpu, time_ns.saturating_sub(began_ns) % period_ns));
    }

    pub fn fire(&mut self, cpu: u32, time_ns: u64) {
        self.running = Some((cpu, time_ns));
    }

    /// When the next sample will count as dropped, unless the thread stops first.
    pub fn overdue_ns(&self, period_ns: u64) -> Option<u64> {
        self.running.map(|(_, began_ns)| began_ns + period_ns + GRACE_NS)
    }

    /// Whether one has been dropped since the last call.
    pub fn take_dropped(&mut self, now_ns: u64, period_ns: u64) -> bool {
        let Some((_, began_ns)) = &mut self.running else { return false };
        let periods = now_ns.saturating_sub(*began_ns + GRACE_NS) / period_ns;
        *began_ns += periods * period_ns;
        periods > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_processor_keeps_its_own_time() {
        const MS: u64 = 1_000_000;
        let mut timers = Timers::default();
        timers.fire(0, 0);
        timers.leave(7 * MS, 10 * MS);
        timers.enter(1, 20 * MS);
        assert_eq!(timers.overdue_ns(10 * MS), Some(30 * MS + GRACE_NS));
        timers.leave(21 * MS, 10 * MS);
        timers.enter(0, 50 * MS);
        assert_eq!([53, 54, 55, 64].map(|ms| timers.take_dropped(ms * MS, 10 * MS)), [false, true, false, true]);
    }
}
