//! Turning the signals that would end this process into a request to finish.

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

static ASKED: AtomicBool = AtomicBool::new(false);
static HEIR: AtomicI32 = AtomicI32::new(0);

/// From now on SIGINT, SIGTERM and SIGHUP only set [`asked_to_finish`], and a file that is too large fails its write.
pub fn catch() {
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].into_iter().for_each(handle);
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// The same for the signals by which a scheduler or a user asks a job to checkpoint or to print its state.
pub fn catch_requests() {
    [libc::SIGUSR1, libc::SIGUSR2, libc::SIGQUIT].into_iter().for_each(handle);
}

fn handle(signal: i32) {
    // SAFETY: zeroes are a valid `sigaction`, and the handler does only what is safe in one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        // Under nohup, a hangup is to change nothing.
        if signal != libc::SIGHUP || action.sa_sigaction != libc::SIG_IGN {
            action.sa_sigaction = on_signal as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

pub fn asked_to_finish() -> bool {
    ASKED.load(Ordering::Relaxed)
}

/// Passes the caught signals on to this child, which we stand in for. Call it with `None` once that has exited.
pub fn pass_on_to(child: Option<u32>) {
    HEIR.store(child.unwrap_or(0) as i32, Ordering::Relaxed);
}

extern "C" fn on_signal(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    ASKED.store(true, Ordering::Relaxed);
    let heir = HEIR.load(Ordering::Relaxed);
    // SAFETY: the kernel passes a valid `info`, and these calls are safe in a handler.
    unsafe {
        // The terminal signals the whole group, so the child has that one already.
        if heir > 0 && (*info).si_code != libc::SI_KERNEL && (*info).si_pid() != heir {
            let error = *libc::__errno_location();
            libc::kill(heir, signal);
            *libc::__errno_location() = error;
        }
    }
}
