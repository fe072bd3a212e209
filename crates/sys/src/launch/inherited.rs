//! What this process was started with, which a command is given back.

use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use crate::signals::{self, Set};

/// Those whose disposition the Rust runtime or we may change before a command starts.
const CHANGED: [i32; 3] = [libc::SIGPIPE, libc::SIGCHLD, libc::SIGXFSZ];

struct Inherited {
    ignored: [bool; CHANGED.len()],
    blocked: Set,
    /// Of stdin, stdout and stderr.
    closed: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

/// The loader calls this before the Rust runtime ignores SIGPIPE and opens /dev/null on closed streams.
#[used]
#[unsafe(link_section = ".init_array")]
static REMEMBER: extern "C" fn() = remember;

extern "C" fn remember() {
    // SAFETY: the call takes no pointer.
    let closed = [0, 1, 2].map(|number| unsafe { libc::fcntl(number, libc::F_GETFD) } == -1);
    let blocked = Set::of([]).unblock();
    let _ = INHERITED.set(Inherited { ignored: CHANGED.map(signals::is_ignored), blocked, closed });
}

/// Becomes the command, and so returns only on failure. A script with no `#!` is given to /bin/sh, as `execvp` does.
pub fn exec(command: &mut Command) -> io::Error {
    // The standard library resets SIGPIPE just before it calls this.
    let hook = || {
        restore();
        Ok(())
    };
    // SAFETY: the hook only makes system calls.
    unsafe { command.pre_exec(hook) }.exec()
}

/// Has the command lift Yama's rule for itself, so that any process of its user may read it.
pub fn make_readable(command: &mut Command) {
    let hook = || {
        // SAFETY: the call takes no pointer. It fails where there is no Yama.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY, 0usize, 0usize, 0usize) };
        Ok(())
    };
    // SAFETY: the hook only makes a system call.
    unsafe { command.pre_exec(hook) };
}

pub fn restore() {
    let Some(inherited) = INHERITED.get() else { return };
    for (number, _) in (0..).zip(inherited.closed).filter(|&(_, was_closed)| was_closed) {
        // SAFETY: the call takes no pointer, and closes nothing before an `exec`.
        unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    CHANGED.into_iter().zip(inherited.ignored).for_each(|(signal, was)| signals::set_ignored(signal, was));
    inherited.blocked.block_only();
}

/// The exit status for a command that could not be started, as a shell has it.
pub fn status_of_failure(error: &io::Error) -> u8 {
    if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
}
