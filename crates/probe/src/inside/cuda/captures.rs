//! Keeps markers out of graph captures, even those that another thread is just beginning.
//!
//! A marker on a capturing stream could never be queried, and one on the legacy stream ends a blocking stream's capture.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use crate::inside::threads::Threads;
use crate::os;
use crate::shared::ring::Word;

#[derive(Default)]
pub struct Captures {
    open: AtomicU64,
    /// Calls under way that may put a stream into a capture.
    beginning: AtomicU64,
}

impl Captures {
    #[inline]
    pub fn is_any_open(&self) -> bool {
        self.open.get() != 0
    }

    /// To be read after the thread has set its `marking`, with a fence between.
    #[inline]
    pub fn is_any_beginning(&self) -> bool {
        self.beginning.read(SeqCst) != 0
    }

    /// Makes a call that may put a stream into a capture, once no thread is about to record a marker.
    pub fn exclude_markers(&self, threads: &Threads, call: impl FnOnce() -> u64) -> u64 {
        self.beginning.add(1);
        os::wait_until(os::SECOND, || threads.all().all(|thread| thread.marking.read(SeqCst) == 0));
        let result = call();
        self.beginning.add(u64::MAX);
        result
    }

    pub fn note_begun(&self, result: i32) {
        self.open.add((result == 0).into());
    }

    pub fn note_ended(&self, result: i32) {
        const INVALIDATED: i32 = 901;
        const UNJOINED: i32 = 904;
        if matches!(result, 0 | INVALIDATED | UNJOINED) {
            self.open.modify(|open| open.checked_sub(1));
        }
    }
}
