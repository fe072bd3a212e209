//! A limit on the share of the time that some dear reading may take.

use sys::perf::sampling::now;

pub struct Budget {
    /// One part in this many.
    parts: u64,
    /// How much may be spent at once, after a quiet time.
    burst_ns: u64,
    /// When all that was spent will have been earned.
    even_ns: u64,
}

impl Budget {
    pub fn new(parts: u64, burst_ns: u64) -> Self {
        Self { parts, burst_ns, even_ns: 0 }
    }

    /// Nothing if it is used up.
    pub fn spend<T>(&mut self, work: impl FnOnce() -> T) -> Option<T> {
        let start_ns = now();
        if self.even_ns > start_ns + self.burst_ns * self.parts {
            return None;
        }
        // By our own processor time, so that a crowded machine does not use it up.
        let used = || sys::host::clock(libc::CLOCK_THREAD_CPUTIME_ID).as_nanos() as u64;
        let (before, result) = (used(), work());
        self.even_ns = self.even_ns.max(start_ns) + (used() - before) * self.parts;
        Some(result)
    }
}
