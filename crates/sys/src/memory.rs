//! Reading another process's memory while it runs.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::descriptors::{Kept, opening};
use crate::result::checked;

pub struct RemoteMemory {
    pid: u32,
    way: Way,
}

enum Way {
    Direct,
    /// `/proc/PID/mem`, where a seccomp filter denies `process_vm_readv`. It is open if there is room for that.
    ThroughProc(Option<Kept<File>>),
}

impl RemoteMemory {
    /// `pid` may be any live thread's id. Fails when neither way of reading is permitted.
    pub fn open(pid: u32) -> io::Result<Self> {
        let way = match read_direct(pid, 0, &mut [0]) {
            Err(error) if error.raw_os_error() != Some(libc::EFAULT) => Way::ThroughProc(Kept::new(file_of(pid)?).ok()),
            _ => Way::Direct,
        };
        Ok(Self { pid, way })
    }

    pub fn is_direct(&self) -> bool {
        matches!(self.way, Way::Direct)
    }

    /// Fills `buffer` up to the first unreadable page, and returns how many bytes that is.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        match &self.way {
            Way::Direct => read_direct(self.pid, address, buffer),
            Way::ThroughProc(Some(file)) => file.read_at(buffer, address),
            Way::ThroughProc(None) => file_of(self.pid).and_then(|file| file.read_at(buffer, address)),
        }
        .unwrap_or(0)
    }
}

fn file_of(pid: u32) -> io::Result<File> {
    opening(|| File::open(format!("/proc/{pid}/mem")))
}

fn read_direct(pid: u32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: the kernel writes only into `buffer`, and checks the remote range itself.
    checked(unsafe { libc::process_vm_readv(pid as i32, &local, 1, &remote, 1, 0) } as i64)
        .map(|length| length as usize)
}
