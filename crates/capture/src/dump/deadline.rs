//! Work that a target can block or prolong without end.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Instant;

/// Nothing if the work is not done by the deadline; its thread is then left to it.
pub fn by<T: Send + 'static>(deadline: Instant, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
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
    receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()?
}
