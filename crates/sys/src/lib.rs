//! Safe wrappers for /proc, ptrace, perf rings, BPF and remote reads.
#![allow(unsafe_code)]

pub mod bpf;
pub mod cpu;
pub mod files;
pub mod host;
pub mod launch;
mod memory;
pub mod nvml;
pub mod perf;
pub mod proc;
mod pthread_mutex;
pub mod ptrace;
pub mod signals;
mod unix_peer;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

pub use memory::RemoteMemory;
pub use pthread_mutex::PthreadMutex;
pub use unix_peer::UnixPeers;

/// Turns the -1 of a failed call into its error.
fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// # Safety
/// `result` comes straight from a call that returns a new descriptor or -1.
unsafe fn descriptor(result: impl Into<i64>) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    checked(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}
