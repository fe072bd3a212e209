//! What a thread did while it was watched, and how far that shows the job to get on.

use facts::{Actor, Family, Kind, Purpose, Retries, Rut};
use model::{Frame, Process, gpu};

use super::summary::Summary;

/// Timers and heartbeats stay well below this share of a processor.
const BUSY_PERCENT: u64 = 3;
/// A native thread that wakes this often for something new is serving somebody.
const SERVING_WAKEUPS_PER_SECOND: u64 = 40;
/// A thread may be put on a processor more than once for one wakeup.
const RUNS_PER_TIMEOUT: u64 = 2;
/// A loop that polls or backs off sleeps no longer than this.
const LONGEST_BACK_OFF_MS: u64 = 64_000;
/// One try takes no longer than this, or the tries together take under a fiftieth of a processor.
const TRY_US: u64 = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It was seen only once.
    Unwatched,
    /// It never ran.
    Still,
    /// It woke only to wait again, with nothing changed.
    Polling,
    /// It keeps a processor busy inside a call that only waits.
    BusyWaiting,
    /// It woke and did a little.
    Ticking,
    /// It is in a loop of its own that only waits.
    Spinning,
    Working,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Advance {
    None,
    /// Too little to call the job progressing, and too much to call it stalled.
    Faint,
    Clear,
}

/// Whether the timeout of the thread's wait accounts for all its wakeups.
pub fn wakes_only_by_timeout(actor: &Actor, summary: Option<&Summary>) -> bool {
    let (Some(watch), Some(Summary { motion, .. })) = (actor.process.watch, summary) else { return false };
    let Some(timeout) = actor.thread.timeout_ms() else { return false };
    let timeouts = motion.span_ms.max(watch.duration_ms) / timeout.max(1);
    motion.wakeups <= timeouts.saturating_add(2).saturating_mul(RUNS_PER_TIMEOUT)
}

pub fn is_short_sleep(actor: &Actor) -> bool {
    actor.sleep_ms().is_some_and(|ms| ms <= LONGEST_BACK_OFF_MS)
}

/// Whether it sleeps at one place, and does next to nothing in between. It may count its tries, as work counts items.
pub fn only_sleeps(actor: &Actor, summary: Option<&Summary>) -> bool {
    let Some(Summary { motion, has_one_place: true, .. }) = summary else { return false };
    actor.sleep_ms().is_some()
        && motion.cpu_us <= motion.span_ms.saturating_mul(20).max(motion.wakeups.saturating_mul(TRY_US))
}

/// Whether it waits at one place, and each of its wakeups can be put down to a timeout.
pub fn only_times_out(actor: &Actor, summary: Option<&Summary>) -> bool {
    let Some(Summary { motion, has_one_place: true, .. }) = summary else { return false };
    let timeouts = actor.thread.timeout_ms().map(|timeout| motion.span_ms / timeout.max(1) + 1);
    motion.same_wait && Some(motion.wakeups) <= timeouts
}

/// Whether it is busy in a way that shows no advance.
pub fn is_in_rut(actor: &Actor, summary: Option<&Summary>) -> bool {
    match actor.trouble().rut.zip(summary) {
        Some((Rut::OneCall(_, depth), summary)) => {
            summary.motion.steady_frames.saturating_add(depth) >= actor.frames.len()
        }
        Some((Rut::Asks, summary)) => summary.has_same_variables,
        None => false,
    }
}

/// Whether a stream that has finished nothing for this long did so throughout the watch.
fn is_throughout(process: &Process, stalled_ms: u64) -> bool {
    process.watch.is_some_and(|watch| stalled_ms >= watch.duration_ms)
}

/// The actor's work on a device, if the probe saw none of it move while we watched.
pub fn stalled_work<'a>(actor: &Actor<'a>) -> Option<&'a gpu::Wait> {
    let is_stalled =
        |work: &&gpu::Wait| work.steps.last().is_some_and(|it| is_throughout(actor.process, it.stalled_ms));
    actor.device?.work.filter(is_stalled)
}

/// Whether it was in one call of a GPU runtime throughout. Without the probe, only its callers can tell.
fn waits_for_device(actor: &Actor, summary: &Summary) -> bool {
    match actor.device.filter(|device| device.call.is_some()) {
        Some(device) if device.work.is_some_and(|work| work.call.is_some()) => stalled_work(actor).is_some(),
        Some(device) => summary.motion.steady_frames.saturating_add(device.depth) >= actor.frames.len(),
        None => false,
    }
}

impl Activity {
    pub fn of(actor: &Actor, summary: Option<&Summary>) -> Self {
        let (Some(watch), Some(whole @ Summary { motion, .. })) = (actor.process.watch, summary) else {
            return match actor.kind {
                Kind::Task { has_stayed: true, .. } | Kind::Routine { has_stayed: Some(true), .. } => Self::Still,
                Kind::Routine { has_stayed: Some(false), .. } => Self::Ticking,
                _ => Self::Unwatched,
            };
        };
        let span_ms = motion.span_ms.max(watch.duration_ms).max(1);
        let only_asks_again = actor.wait.as_ref().is_some_and(|wait| wait.retries == Retries::Forever);
        let mut streams = actor.process.gpu.iter().flat_map(|gpu| &gpu.streams);
        let is_stalled = |stream: &gpu::Stream| {
            stream.oldest.is_some() && stream.doubt().is_none() && is_throughout(actor.process, stream.stalled_ms)
        };
        match () {
            // On a device that is the CPU, this thread is the kernel that does not end.
            _ if actor.purpose == Purpose::Device && streams.any(is_stalled) => Self::Polling,
            _ if motion.wakeups == 0 && motion.running_looks == 0 && !motion.changed => Self::Still,
            _ if waits_for_device(actor, whole) => Self::BusyWaiting,
            _ if motion.spins && actor.purpose == Purpose::SpinningHelper => Self::Polling,
            _ if motion.spins => Self::Spinning,
            _ if motion.running_looks.saturating_mul(2) >= watch.looks.max(1) => Self::Working,
            _ if only_asks_again && motion.same_wait && !motion.changed => Self::Polling,
            _ if only_sleeps(actor, summary) && actor.wait.is_some() => Self::Polling,
            _ if only_sleeps(actor, summary) && motion.changed => Self::Ticking,
            _ if motion.cpu_us / span_ms >= 10 * BUSY_PERCENT && !only_sleeps(actor, summary) => Self::Working,
            _ if !motion.changed && wakes_only_by_timeout(actor, summary) => Self::Polling,
            _ => Self::Ticking,
        }
    }

    pub fn stands_still(self) -> bool {
        matches!(self, Self::Unwatched | Self::Still | Self::Polling | Self::BusyWaiting)
    }

    pub fn advance(self, actor: &Actor, summary: Option<&Summary>) -> Advance {
        let (watch, motion) = (actor.process.watch.unwrap_or_default(), summary.copied().unwrap_or_default().motion);
        let is_serving = motion.wakeups.saturating_mul(1000)
            >= motion.span_ms.max(watch.duration_ms).saturating_mul(SERVING_WAKEUPS_PER_SECOND);
        let span_us = motion.span_ms.max(watch.duration_ms).saturating_mul(1000);
        match (self, actor.purpose) {
            (_, Purpose::Housekeeping) => Advance::None,
            // Its runtime tells for the whole process.
            _ if actor.is_task() => Advance::None,
            // On a crowded machine a helper that only polls is often found waiting for a processor.
            (_, Purpose::Helper) if motion.cpu_us < span_us / 100 * BUSY_PERCENT => Advance::None,
            (Self::Working, _) if is_in_rut(actor, summary) => Advance::Faint,
            (Self::Working, _) => Advance::Clear,
            (Self::Ticking, _) if only_sleeps(actor, summary) || (only_times_out(actor, summary) && !is_serving) => {
                if motion.changed {
                    Advance::Faint
                } else {
                    Advance::None
                }
            }
            (Self::Ticking, _) if is_serving || (motion.changed && actor.frames.iter().any(Frame::is_python)) => {
                Advance::Clear
            }
            // Without a timeout, only something that came can have woken it.
            (Self::Ticking, _) if motion.changed || actor.thread.timeout_ms().is_none() => Advance::Faint,
            _ => Advance::None,
        }
    }
}

/// What a process shows apart from its threads: others come and go, a device finishes work, collectives are made.
pub fn advance_of_process(process: &Process, family: &Family) -> Advance {
    let mut finished = process.gpu.iter().flat_map(|gpu| &gpu.streams).filter_map(|stream| stream.last_finished_ms);
    let has_advanced = family.log.as_ref().is_some_and(|log| log.has_advanced);
    let has_moved = |watch: model::Watch| watch.turnover || finished.any(|age_ms| age_ms < watch.duration_ms);
    if has_advanced || family.have_tasks_moved || process.watch.is_some_and(has_moved) {
        Advance::Clear
    } else {
        Advance::None
    }
}
