//! Reading another process's memory while it runs.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::checked;

pub struct RemoteMemory {
    pid: u32,
    /// `/proc/PID/mem`, where a seccomp filter denies `process_vm_readv`.
    fallback: Option<File>,
}

impl RemoteMemory {
    /// `pid` may be any live thread's id. Fails when neither way of reading is permitted.
    pub fn open(pid: u32) -> io::Result<Self> {
        let fallback = match read_direct(pid, 0, &mut [0]) {
            Err(error) if error.raw_os_error() != Some(libc::EFAULT) => Some(File::open(format!("/proc/{pid}/mem"))?),
            _ => None,
        };
        Ok(Self { pid, fallback })
    }

    pub fn is_direct(&self) -> bool {
        self.fallback.is_none()
    }

    /// Fills `buffer` up to the first unreadable page, and returns how many bytes that is.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        match &self.fallback {
            Some(file) => file.read_at(buffer, address),
            None => read_direct(self.pid, address, buffer),
        }
        .unwrap_or(0)
    }
}

fn read_direct(pid: u32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: the kernel writes only into `buffer`, and checks the remote range itself.
    checked(unsafe { libc::process_vm_readv(pid as i32, &local, 1, &remote, 1, 0) } as i64)
        .map(|length| length as usize)
}
