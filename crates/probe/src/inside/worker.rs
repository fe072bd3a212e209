//! The thread that runs callbacks and ends the requests of dead clients. It never calls a runtime, so it cannot hang
//! with one.

use core::ffi::c_void;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use super::callback::Callback;
use super::store::Store;
use super::threads::{self, Threads};
use crate::os::{self, MILLISECOND};
use crate::shared::ring::{Cell, Cursors, Ring, Word};

const CLIENT_CHECK_NS: u64 = 200 * MILLISECOND;

pub struct Worker {
    store: Store,
    threads: Threads,
    started: AtomicU64,
    queue: &'static Queue,
}

struct Queue {
    cursors: Cursors,
    callbacks: [Cell<1>; 1 << 15],
}

impl Worker {
    pub fn new(store: Store, threads: Threads) -> Option<Self> {
        // SAFETY: a queue is made of atomics.
        Some(Self { store, threads, started: AtomicU64::new(0), queue: unsafe { os::zeroed() }? })
    }

    fn ring(&self) -> Ring<'_, 1> {
        Ring { cursors: &self.queue.cursors, cells: &self.queue.callbacks }
    }

    #[inline]
    pub fn start(&'static self) {
        if self.started.get() == 0 && self.started.replace(0, 1) {
            self.threads.spawn(run, self);
        }
    }

    /// Gives the callback back if the worker is too far behind. Follow it with [`Self::wake`].
    pub fn take(&self, callback: Callback) -> Result<(), Callback> {
        let ring = self.ring();
        let Some(position) = ring.claim() else { return Err(callback) };
        self.store.shared.header.events.callbacks_waiting.add(1);
        ring.publish(position, [callback.into_word()]);
        Ok(())
    }

    pub fn wake(&self) {
        let header = &self.store.shared.header;
        if header.events.callbacks_waiting.get() != 0 {
            os::ring(&header.worker_bell);
        }
    }

    /// A client's lock goes when it dies, so a lock that we can take marks a request that nobody reads.
    fn end_abandoned_requests(&self) {
        let shared = self.store.shared;
        for (index, _) in shared.requests.in_use() {
            if let Some(fd) = self.store.fd().filter(|&fd| os::lock(fd, index, true)) {
                shared.end_request(index);
                os::lock(fd, index, false);
            }
        }
    }
}

extern "C" fn run(worker: *mut c_void) -> *mut c_void {
    // SAFETY: `spawn` passes the worker.
    let worker = unsafe { &*worker.cast::<Worker>() };
    threads::set_name(c"stallscope-work");
    let (shared, mut checked_ns) = (worker.store.shared, 0);
    loop {
        let seen = shared.header.worker_bell.load(SeqCst);
        while let Some([word]) = worker.ring().pop() {
            // SAFETY: pushed by `take`, and popped once.
            if let Some(callback) = unsafe { Callback::from_word(word) } {
                callback.run();
            }
            shared.header.events.callbacks_waiting.add(u64::MAX);
        }
        if os::now_ns().wrapping_sub(checked_ns) >= CLIENT_CHECK_NS {
            worker.end_abandoned_requests();
            checked_ns = os::now_ns();
        }
        os::wait(&shared.header.worker_bell, seen, (shared.requests.active.get() != 0).then_some(CLIENT_CHECK_NS));
    }
}
