//! What a thread did while it was watched.

use model::python::Gil;
use model::{Frame, Process, Thread};

/// Timers and heartbeats stay well below this share of a processor.
const BUSY_PERCENT: u64 = 3;
/// A native thread that wakes this often for something new is serving somebody.
const SERVING_WAKEUPS_PER_SECOND: u64 = 40;
/// A thread may be put on a processor more than once for one wakeup.
const RUNS_PER_TIMEOUT: u64 = 2;

/// Pools whose idle workers may be set to spin.
const SPINNING_POOLS: [&str; 6] = ["libgomp", "libiomp", "libomp", "libopenblas", "libscipy_openblas", "libtbb"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It was seen only once.
    Unwatched,
    /// It never ran.
    Still,
    /// It woke only to wait again, with nothing changed.
    Polling,
    /// It woke and did a little.
    Ticking,
    Spinning,
    Working,
}

/// Whether the timeout of the thread's wait accounts for all its wakeups.
pub(super) fn wakes_only_by_timeout(process: &Process, thread: &Thread) -> bool {
    let timeout = thread.timeout_ms();
    let (Some(watch), Some(motion), Some(timeout)) = (process.watch, thread.motion, timeout) else { return false };
    let timeouts = motion.span_ms.max(watch.duration_ms) / timeout.max(1);
    motion.wakeups <= timeouts.saturating_add(2).saturating_mul(RUNS_PER_TIMEOUT)
}

impl Activity {
    pub fn of(process: &Process, thread: &Thread) -> Self {
        let (Some(watch), Some(motion)) = (process.watch, thread.motion) else { return Self::Unwatched };
        let span_ms = motion.span_ms.max(watch.duration_ms).max(1);
        let waits_for_gil = thread.python.as_ref().is_some_and(|python| python.gil == Some(Gil::Waits));
        let is_in_pool = || {
            let module = |frame: &Frame| SPINNING_POOLS.iter().any(|pool| frame.module.starts_with(pool));
            thread.tid != process.pid && thread.frames.iter().take(3).any(module)
        };
        match () {
            _ if super::gpu::is_marking_time(process, thread) => Self::Polling,
            _ if motion.spins && is_in_pool() => Self::Polling,
            _ if motion.spins => Self::Spinning,
            _ if motion.running_looks.saturating_mul(2) >= watch.looks.max(1) => Self::Working,
            _ if motion.wakeups == 0 && motion.running_looks == 0 && !motion.changed => Self::Still,
            _ if waits_for_gil && motion.same_wait && !motion.changed => Self::Polling,
            _ if motion.cpu_us / span_ms >= 10 * BUSY_PERCENT => Self::Working,
            _ if !motion.changed && wakes_only_by_timeout(process, thread) => Self::Polling,
            _ => Self::Ticking,
        }
    }

    /// Whether the thread shows that the job as a whole gets somewhere.
    pub fn is_progress(self, process: &Process, thread: &Thread) -> bool {
        let (watch, motion) = (process.watch.unwrap_or_default(), thread.motion.unwrap_or_default());
        let is_serving = motion.wakeups.saturating_mul(1000)
            >= motion.span_ms.max(watch.duration_ms).saturating_mul(SERVING_WAKEUPS_PER_SECOND);
        let runs_python = thread.frames.iter().any(Frame::is_python);
        self == Self::Working || (self == Self::Ticking && (is_serving || (runs_python && motion.changed)))
    }

    pub(super) fn stands_still(self) -> bool {
        matches!(self, Self::Unwatched | Self::Still | Self::Polling)
    }
}
