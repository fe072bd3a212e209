//! This process's own descriptors, and what it may write to.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::proc::Dir;
use crate::result::{checked, descriptor};

/// Asks without opening, which would wait for a pipe's reader. False on a read-only file system, too.
pub fn may_write(path: &Path) -> bool {
    // SAFETY: the path ends in NUL.
    CString::new(path.as_os_str().as_bytes()).is_ok_and(|path| unsafe { libc::access(path.as_ptr(), libc::W_OK) } == 0)
}

/// A copy that shares the original's offset and flags.
pub fn copy_for_writing(number: RawFd) -> io::Result<File> {
    // SAFETY: the call takes no pointer.
    if checked(unsafe { libc::fcntl(number, libc::F_GETFL) })? as i32 & libc::O_ACCMODE == libc::O_RDONLY {
        return Err(io::Error::other("it is open for reading only"));
    }
    // SAFETY: the call takes no pointer, and returns a new descriptor.
    Ok(unsafe { descriptor(libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3)) }?.into())
}

/// Makes stdout another name for stderr.
pub(crate) fn send_stdout_to_stderr() {
    // SAFETY: both stay open, so nothing is left with a stale number.
    unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) };
}

/// Lets go of all that we were started with, except stderr. A pipe ends, and a lock is freed, only with its last copy.
pub(crate) fn release_inherited() {
    if let Ok(nothing) = File::options().read(true).write(true).open("/dev/null") {
        for standard in [libc::STDIN_FILENO, libc::STDOUT_FILENO] {
            // SAFETY: the number stays open.
            unsafe { libc::dup2(nothing.as_raw_fd(), standard) };
        }
    }
    let open = Dir::of(std::process::id()).and_then(|own| own.numbers_in("fd")).unwrap_or_default();
    for number in open.into_iter().map(|number| number as RawFd).filter(|&number| number > libc::STDERR_FILENO) {
        // SAFETY: all that we open is marked close-on-exec, so nothing here owns one that is not.
        unsafe {
            if libc::fcntl(number, libc::F_GETFD) == 0 {
                libc::close(number);
            }
        }
    }
}
