//! Forking and waiting.

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc;

use crate::result::checked;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Ended,
    Stopped(i32),
    Continued,
}

/// The child's pid, or in the child nothing.
///
/// # Safety
/// The process has one thread.
pub unsafe fn fork() -> io::Result<Option<u32>> {
    // SAFETY: no other thread can hold a lock that the child needs.
    Ok(Some(checked(unsafe { libc::fork() })? as u32).filter(|&pid| pid != 0))
}

/// Returns only when the thread bears its name, which it has to give itself.
pub fn start_thread(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let (running, has_run) = mpsc::channel::<()>();
    std::thread::Builder::new().name(name.into()).spawn(|| {
        drop(running);
        work();
    })?;
    let _ = has_run.recv();
    Ok(())
}

/// Exits without running what the process that we were forked from will run at its own exit.
pub fn leave(status: u8) -> ! {
    // SAFETY: the call takes no pointer.
    unsafe { libc::_exit(status.into()) }
}

/// From now on a descendant whose parent ends becomes our child. Children do not inherit this.
pub fn adopt_orphans() -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    checked(unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1usize, 0usize, 0usize, 0usize) }).map(drop)
}

/// Waits for any child to end, and collects it. Nothing if there is no child.
pub fn reap() -> Option<(u32, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` is valid for the write.
    let pid = retry(|| unsafe { libc::waitpid(-1, &mut status, 0) }).ok()?;
    Some((pid as u32, ExitStatus::from_raw(status)))
}

/// Waits for any child to change, and leaves the change to be taken. Nothing if there is no child.
pub fn peek_at_children() -> Option<(u32, Change)> {
    wait(libc::P_ALL, 0, libc::WEXITED | libc::WSTOPPED | libc::WCONTINUED | libc::WNOWAIT).ok()?
}

/// The child's latest change, which is then not told again.
pub fn take_change(pid: u32, end_too: bool) -> Option<Change> {
    let flags = libc::WSTOPPED | libc::WCONTINUED | libc::WNOHANG | if end_too { libc::WEXITED } else { 0 };
    Some(wait(libc::P_PID, pid, flags).ok()??.1)
}

/// Whether a child has ended, after waiting for that if asked to. It is not collected, so its pid stays its own.
pub fn has_ended(pid: u32, waits: bool) -> bool {
    let flags = libc::WEXITED | libc::WNOWAIT | if waits { 0 } else { libc::WNOHANG };
    !matches!(wait(libc::P_PID, pid, flags), Ok(None))
}

fn wait(kind: libc::idtype_t, id: u32, flags: i32) -> io::Result<Option<(u32, Change)>> {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: all zeros is a valid siginfo, and `waitid` fills in the fields that are read here.
    let (pid, code, status) = unsafe {
        retry(|| libc::waitid(kind, id, info.as_mut_ptr(), flags))?;
        let info = info.assume_init();
        (info.si_pid() as u32, info.si_code, info.si_status())
    };
    let change = match code {
        libc::CLD_STOPPED | libc::CLD_TRAPPED => Change::Stopped(status),
        libc::CLD_CONTINUED => Change::Continued,
        _ => Change::Ended,
    };
    Ok((pid != 0).then_some((pid, change)))
}

fn retry(mut call: impl FnMut() -> i32) -> io::Result<i64> {
    loop {
        match checked(call()) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}
