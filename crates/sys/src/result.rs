//! The results of system calls.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

/// Turns the -1 of a failed call into its error.
pub(crate) fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// # Safety
/// `result` comes straight from a call that returns a new descriptor or -1.
pub(crate) unsafe fn descriptor(result: impl Into<i64>) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    checked(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}
