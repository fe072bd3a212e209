//! The thread that runs callbacks and ends the requests of dead clients. It never calls a runtime, so it cannot hang
//! with one.

use core::ffi::c_void;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use super::callback::Callback;
use super::{Probe, threads};
use crate::os::{self, MILLISECOND};
use crate::shared::ring::{Cell, Cursors, Ring, Word};

const CLIENT_CHECK_NS: u64 = 200 * MILLISECOND;

pub struct Worker {
    started: AtomicU64,
    cursors: Cursors,
    callbacks: [Cell<1>; 1 << 15],
}

impl Worker {
    fn ring(&self) -> Ring<'_, 1> {
        Ring { cursors: &self.cursors, cells: &self.callbacks }
    }
}

impl Probe {
    #[inline]
    pub fn start_worker(&'static self) {
        if self.worker.started.get() == 0 && self.worker.started.replace(0, 1) {
            self.spawn(run);
        }
    }

    /// Gives the callback back if the worker is too far behind. Follow it with [`Self::wake_worker`].
    pub fn hand_to_worker(&self, callback: Callback) -> Result<(), Callback> {
        let ring = self.worker.ring();
        let Some(position) = ring.claim() else { return Err(callback) };
        self.shared().header.events.callbacks_waiting.add(1);
        ring.publish(position, [callback.into_word()]);
        Ok(())
    }

    pub fn wake_worker(&self) {
        let header = &self.shared().header;
        if header.events.callbacks_waiting.get() != 0 {
            os::ring(&header.worker_bell);
        }
    }

    /// A client's lock goes when it dies, so a lock that we can take marks a request that nobody reads.
    fn end_abandoned_requests(&self) {
        let shared = self.shared();
        for (index, _) in shared.requests.in_use() {
            if let Some(fd) = self.fd().filter(|&fd| os::lock(fd, index, true)) {
                shared.end_request(index);
                os::lock(fd, index, false);
            }
        }
    }
}

extern "C" fn run(probe: *mut c_void) -> *mut c_void {
    // SAFETY: `spawn` passes the probe.
    let probe = unsafe { &*probe.cast::<Probe>() };
    threads::set_name(c"stallscope-work");
    let (shared, mut checked_ns) = (probe.shared(), 0);
    loop {
        let seen = shared.header.worker_bell.load(SeqCst);
        while let Some([word]) = probe.worker.ring().pop() {
            // SAFETY: pushed by `hand_to_worker`, and popped once.
            if let Some(callback) = unsafe { Callback::from_word(word) } {
                callback.run();
            }
            shared.header.events.callbacks_waiting.add(u64::MAX);
        }
        if os::now_ns().wrapping_sub(checked_ns) >= CLIENT_CHECK_NS {
            probe.end_abandoned_requests();
            checked_ns = os::now_ns();
        }
        os::wait(&shared.header.worker_bell, seen, (shared.requests.active.get() != 0).then_some(CLIENT_CHECK_NS));
    }
}
