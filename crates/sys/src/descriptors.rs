//! Staying within the limit on open files, however many processes and threads are read.
//!
//! A descriptor is kept only while there is room, and its owner can do without. The rest are open for a moment, so a
//! thread that finds none free waits for one.

use std::cell::Cell;
use std::io;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

const MOST_KEPT: usize = 1024;
const PAUSE: Duration = Duration::from_millis(2);
const MOST_PAUSES: u32 = 250;

static KEPT: AtomicUsize = AtomicUsize::new(0);
static RESERVED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static SHORTAGE: Cell<Option<Shortage>> = const { Cell::new(None) };
}

/// How many descriptors this process may have.
pub fn limit() -> usize {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for the write.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit.rlim_cur as usize
}

/// How many it has that it cannot do without.
pub fn needed() -> usize {
    std::fs::read_dir("/proc/self/fd").map_or_else(|_| limit(), Iterator::count).saturating_sub(KEPT.load(Relaxed))
}

/// A descriptor that counts against the room for those that are kept.
pub struct Kept<T>(T);

impl<T> Kept<T> {
    /// Gives the descriptor back if there is no room.
    pub fn new(descriptor: T) -> Result<Self, T> {
        let room = MOST_KEPT.min(limit().saturating_sub(RESERVED.load(Relaxed)) / 4);
        match KEPT.fetch_update(Relaxed, Relaxed, |kept| (kept < room).then_some(kept + 1)) {
            Ok(_) => Ok(Self(descriptor)),
            Err(_) => Err(descriptor),
        }
    }
}

impl<T> Deref for Kept<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for Kept<T> {
    fn drop(&mut self) {
        KEPT.fetch_sub(1, Relaxed);
    }
}

/// A number of descriptors that their owner cannot do without. They leave less room for those that are kept.
pub struct Reservation(usize);

impl Reservation {
    pub fn new(count: usize) -> Self {
        RESERVED.fetch_add(count, Relaxed);
        Self(count)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        RESERVED.fetch_sub(self.0, Relaxed);
    }
}

/// What ran out when a file was to be opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Ours,
    Systems,
    Memory,
}

impl Shortage {
    pub fn of(error: &io::Error) -> Option<Self> {
        match error.raw_os_error()? {
            libc::EMFILE => Some(Self::Ours),
            libc::ENFILE => Some(Self::Systems),
            libc::ENOMEM => Some(Self::Memory),
            _ => None,
        }
    }

    /// Any that this thread has met since it last asked. Many a caller takes a file that does not open for one that is
    /// gone, so whoever reports what was read has to ask.
    pub fn take() -> Option<Self> {
        SHORTAGE.take()
    }

    pub(crate) fn note(error: &io::Error) {
        SHORTAGE.set(Self::of(error).or(SHORTAGE.get()));
    }
}

impl std::fmt::Display for Shortage {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ours => {
                write!(out, "stallscope ran out of descriptors at its limit of {}; raise `ulimit -n`", limit())
            }
            Self::Systems => write!(out, "the machine ran out of open files; raise fs.file-max"),
            Self::Memory => write!(out, "stallscope ran out of memory; raise `ulimit -v`, or its cgroup's limit"),
        }
    }
}

/// Runs a call that makes a descriptor, again for a while if there is none free.
pub fn opening<T>(mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let mut pauses = if SHORTAGE.get().is_some() { 0 } else { MOST_PAUSES };
    loop {
        match open() {
            Err(error) if pauses > 0 && Shortage::of(&error) == Some(Shortage::Ours) => pauses -= 1,
            result => return result.inspect_err(Shortage::note),
        }
        std::thread::sleep(PAUSE);
    }
}
