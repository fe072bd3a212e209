//! Turning the signals that would end this process into a request to finish.

use std::sync::atomic::{AtomicBool, Ordering};

/// The signals by which a user, a scheduler or a closed terminal asks a process to end.
pub(crate) const ENDING: [i32; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];

static ASKED: AtomicBool = AtomicBool::new(false);

/// From now on SIGINT, SIGTERM and SIGHUP only set [`asked_to_finish`], and a file that is too large fails its write.
pub fn catch() {
    ENDING.into_iter().for_each(handle);
    Set::of(ENDING).unblock();
    fail_large_writes();
}

/// While it lives, those signals only set [`asked_to_finish`]. One that is ignored stays so.
pub struct Deferral(Vec<i32>);

pub fn defer() -> Deferral {
    Deferral(ENDING.into_iter().filter(|&signal| !is_ignored(signal)).inspect(|&signal| handle(signal)).collect())
}

impl Drop for Deferral {
    fn drop(&mut self) {
        self.0.iter().for_each(|&signal| set_ignored(signal, false));
    }
}

/// From now on a write past `ulimit -f` fails, where it would have killed us.
pub fn fail_large_writes() {
    set_ignored(libc::SIGXFSZ, true);
}

pub fn asked_to_finish() -> bool {
    ASKED.load(Ordering::Relaxed)
}

fn handle(signal: i32) {
    extern "C" fn on_signal(_: i32) {
        ASKED.store(true, Ordering::Relaxed);
    }
    // Under nohup, a hangup is to change nothing.
    if signal != libc::SIGHUP || !is_ignored(signal) {
        // SAFETY: the handler does only what is safe in one. The C library asks for system calls to be restarted.
        unsafe { libc::signal(signal, on_signal as *const () as usize) };
    }
}

pub(crate) fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Ignores the signal, or gives it its default action.
pub(crate) fn set_ignored(signal: i32, is_ignored: bool) {
    // SAFETY: neither runs any code of ours.
    unsafe { libc::signal(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// A set of signals. Its methods change the mask of the calling thread, and return the mask as it was.
#[derive(Clone, Copy)]
pub(crate) struct Set(pub libc::sigset_t);

impl Set {
    pub fn of(signals: impl IntoIterator<Item = i32>) -> Self {
        // SAFETY: zeroes are the empty set, and `sigaddset` refuses a number that does not fit.
        unsafe {
            let mut set = std::mem::zeroed();
            signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
            Self(set)
        }
    }

    pub fn all() -> Self {
        Self::of(1..=libc::SIGRTMAX())
    }

    pub fn block_only(self) -> Self {
        self.apply(libc::SIG_SETMASK)
    }

    pub fn unblock(self) -> Self {
        self.apply(libc::SIG_UNBLOCK)
    }

    fn apply(self, how: i32) -> Self {
        let mut before = Self::of([]);
        // SAFETY: both sets are valid.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut before.0) };
        before
    }
}
