//! Giving up on a file whose storage does not answer. No flag makes `open` return on hung NFS, so a thread is left in it.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use crate::descriptors::Shortage;
use crate::proc::Dir;

const STEP: Duration = Duration::from_millis(20);
const FEWEST_STEPS: u32 = 2;
/// With this many threads left behind, no further file is tried.
const MOST_STUCK: usize = 64;

/// How many steps the first file is waited for.
static STEPS: AtomicU32 = AtomicU32::new(100);

/// Each file that was given up on, and a test of whether its thread is still in it.
type Stuck = Vec<(PathBuf, Box<dyn Fn() -> bool + Send>)>;

static STUCK: Mutex<Stuck> = Mutex::new(Vec::new());

thread_local! {
    static OPENER: Cell<Option<Opener>> = const { Cell::new(None) };
}

/// No file is waited for longer than this from now on.
pub fn limit_patience(longest: Duration) {
    STEPS.fetch_min(longest.div_duration_f32(STEP) as u32, Ordering::Relaxed);
}

/// Whether an earlier attempt on the file has still not returned.
pub fn is_stuck(path: &Path) -> bool {
    stuck().iter().any(|(other, _)| other == path)
}

fn stuck() -> MutexGuard<'static, Stuck> {
    let mut stuck = STUCK.lock().unwrap_or_else(PoisonError::into_inner);
    stuck.retain(|(_, is_blocked)| is_blocked());
    stuck
}

/// Does some work on the file at `path`, or fails with `TimedOut` once that has been blocked for two seconds.
///
/// Storage that hangs for one file does so for many, so each that is stuck halves the wait for the next.
pub fn patiently<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let timed_out = || io::Error::new(ErrorKind::TimedOut, "did not open in time, as on storage that hangs");
    let others = stuck().len();
    if others >= MOST_STUCK || is_stuck(path) {
        return Err(timed_out());
    }
    let Some(opener) = OPENER.take().or_else(Opener::start) else { return work() };
    let (sender, receiver) = mpsc::channel();
    let _ = opener.jobs.send(Box::new(move || drop(sender.send(work()))));
    let mut steps = STEPS.load(Ordering::Relaxed).unbounded_shr(others as u32).max(FEWEST_STEPS);
    while steps > 0 {
        match receiver.recv_timeout(STEP) {
            Ok(result) => {
                OPENER.set(Some(opener));
                return result.inspect_err(Shortage::note);
            }
            Err(RecvTimeoutError::Disconnected) => return Err(io::Error::other("the thread that opened it failed")),
            // On a crowded machine it may only be waiting for a processor.
            Err(RecvTimeoutError::Timeout) => steps -= u32::from(!opener.is_runnable()),
        }
    }
    stuck().push((path.into(), Box::new(move || matches!(receiver.try_recv(), Err(TryRecvError::Empty)))));
    Err(timed_out())
}

/// A thread that serves one other. On a busy machine, one that wakes gets a processor far sooner than a new one.
struct Opener {
    jobs: Sender<Box<dyn FnOnce() + Send>>,
    tid: Arc<OnceLock<u32>>,
}

impl Opener {
    fn start() -> Option<Self> {
        let ((jobs, queue), tid) = (mpsc::channel(), Arc::<OnceLock<u32>>::default());
        let opener = Self { jobs, tid: tid.clone() };
        let serve = move || {
            // SAFETY: takes nothing and cannot fail.
            tid.get_or_init(|| unsafe { libc::syscall(libc::SYS_gettid) } as u32);
            crate::perf::sampling::ask_to_wake_promptly();
            queue.into_iter().for_each(|job| job());
        };
        std::thread::Builder::new().name("opener".into()).stack_size(256 << 10).spawn(serve).ok().map(|_| opener)
    }

    fn is_runnable(&self) -> bool {
        let stat = |tid| Dir::of(tid)?.thread(tid)?.stat();
        self.tid.get().is_none_or(|&tid| stat(tid).is_ok_and(|stat| stat.state == 'R'))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn a_file_is_not_tried_again_until_it_has_answered() {
        limit_patience(Duration::from_millis(200));
        let (path, storage) = (Path::new("/hung"), Arc::new(Barrier::new(2)));
        let hung = storage.clone();
        assert_eq!(patiently(path, move || Ok(hung.wait())).unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(patiently(path, || Ok(())).unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(patiently(Path::new("/sound"), || Ok(7)).unwrap(), 7);
        storage.wait();
        while is_stuck(path) {
            std::thread::yield_now();
        }
        assert_eq!(patiently(path, || Ok(8)).unwrap(), 8);
    }
}
