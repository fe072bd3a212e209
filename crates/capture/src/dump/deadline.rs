//! Work that a target can block or prolong without end.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

/// How long work may go on once the user has asked us to finish.
const GRACE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(100);

/// Brought forward, if the user has asked us to finish.
pub fn hastened(deadline: Instant) -> Instant {
    if sys::signals::asked_to_finish() { deadline.min(Instant::now() + GRACE) } else { deadline }
}

/// Nothing if the work is not done by the deadline; its thread is then left to it.
pub fn by<T: Send + 'static>(mut deadline: Instant, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, receiver) = mpsc::channel();
    let work = Arc::new(Mutex::new(Some(work)));
    let run = move || {
        let work = work.lock().ok().and_then(|mut work| work.take());
        let _ = sender.send(work.map(|work| work()));
    };
    if std::thread::Builder::new().spawn(run.clone()).is_err() {
        run();
    }
    drop(run);
    loop {
        deadline = hastened(deadline);
        match receiver.recv_timeout(POLL.min(deadline.saturating_duration_since(Instant::now()))) {
            Err(mpsc::RecvTimeoutError::Timeout) if Instant::now() < deadline => {}
            result => return result.ok()?,
        }
    }
}
