//! The C library's mutex, which unlike Rust's records its owner. The demo deadlocks on two of them.

use std::cell::UnsafeCell;

#[repr(transparent)]
pub struct PthreadMutex(UnsafeCell<libc::pthread_mutex_t>);

// SAFETY: it is made to be shared between threads, and is only reached through the C library.
unsafe impl Sync for PthreadMutex {}

impl PthreadMutex {
    pub const fn unlocked() -> Self {
        Self(UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER))
    }

    /// Holds the lock while `work` runs.
    #[inline(always)]
    pub fn hold(&'static self, work: impl FnOnce()) {
        // SAFETY: the mutex is initialised and, being static, never moves.
        unsafe { libc::pthread_mutex_lock(self.0.get()) };
        work();
        // SAFETY: as above, and this thread holds it.
        unsafe { libc::pthread_mutex_unlock(self.0.get()) };
    }
}
