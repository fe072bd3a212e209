//! The files of one process or thread under /proc.

mod maps;
mod sockets;
mod stat;
mod syscall;

use std::ffi::CString;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

pub use maps::Mapping;
pub use sockets::{Protocol, Socket};
pub use stat::{Schedule, Stat, Status};
pub use syscall::{Blocked, Syscall};

use crate::{checked, descriptor};

/// More than the maps of a process with a million mappings.
const LARGEST_FILE: u64 = 256 << 20;

/// An open `/proc/ID` or `/proc/PID/task/TID`. It never comes to mean another process that reuses the id.
pub struct Dir {
    pub id: u32,
    handle: File,
}

impl Dir {
    pub fn of(id: u32) -> io::Result<Self> {
        Ok(Self { id, handle: File::open(format!("/proc/{id}"))? })
    }

    pub fn thread(&self, tid: u32) -> io::Result<Self> {
        Ok(Self { id: tid, handle: self.open(&format!("task/{tid}"))? })
    }

    pub fn open(&self, name: &str) -> io::Result<File> {
        let name = CString::new(name)?;
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        // SAFETY: `name` outlives the call, which returns a new descriptor.
        Ok(unsafe { descriptor(libc::openat(self.handle.as_raw_fd(), name.as_ptr(), flags)) }?.into())
    }

    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        self.open(name)?.take(LARGEST_FILE).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn text(&self, name: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.read(name)?).into_owned())
    }

    /// The start of a file, in one system call.
    pub fn first_page(&self, name: &str) -> io::Result<String> {
        parse_short(&self.open(name)?, |text| Some(String::from_utf8_lossy(text).into_owned()))
    }

    /// A path to one of the entries, for calls that take no directory handle.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.handle.as_raw_fd()).into()
    }

    pub fn link(&self, name: &str) -> io::Result<String> {
        Ok(std::fs::read_link(self.path(name))?.to_string_lossy().into_owned())
    }

    /// The entries of `task` or `fd`.
    pub fn numbers_in(&self, name: &str) -> io::Result<Vec<u32>> {
        numbers_in(self.path(name))
    }

    /// The strings of `cmdline` or `environ`.
    pub fn strings(&self, name: &str) -> io::Result<Vec<String>> {
        Ok(self.text(name)?.trim_end_matches('\0').split_terminator('\0').map(String::from).collect())
    }

    pub fn stat(&self) -> io::Result<Stat> {
        parse_short(&self.open("stat")?, Stat::parse)
    }

    pub fn status(&self) -> io::Result<Status> {
        self.text("status").map(Status)
    }

    pub fn maps(&self) -> io::Result<Vec<Mapping>> {
        Ok(self.read("maps")?.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect())
    }

    /// `None` while the thread is running or waiting for a processor.
    pub fn blocked(&self) -> io::Result<Option<Blocked>> {
        parse_short(&self.open("syscall")?, |line| Some(Blocked::parse(line)))
    }

    /// Kernel functions, innermost first. Needs CAP_SYS_ADMIN.
    pub fn kernel_stack(&self) -> io::Result<String> {
        self.first_page("stack")
    }

    /// The one kernel function that anyone who may read the thread is told.
    pub fn wait_channel(&self) -> io::Result<String> {
        self.first_page("wchan")
    }

    /// The sockets of the process's network namespace.
    pub fn sockets(&self) -> Vec<Socket> {
        sockets::of(self)
    }

    /// The pids of this thread's children, or `None` on a kernel that does not list them.
    pub fn children(&self) -> Option<Vec<u32>> {
        Some(self.text("children").ok()?.split_whitespace().filter_map(|pid| pid.parse().ok()).collect())
    }
}

pub fn all_pids() -> io::Result<Vec<u32>> {
    numbers_in("/proc".into())
}

/// Whether the error means that the process or thread has exited.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH))
}

/// The address of the thread's robust-mutex list, which glibc keeps inside the thread's own descriptor.
pub fn robust_list(tid: u32) -> Option<u64> {
    let (mut head, mut length) = (0u64, 0usize);
    // SAFETY: both pointers are valid for the one word that the kernel writes to each.
    checked(unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &mut head, &mut length) }).ok()?;
    (head != 0).then_some(head)
}

fn numbers_in(path: PathBuf) -> io::Result<Vec<u32>> {
    Ok(std::fs::read_dir(path)?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// Reads a one-record file with one system call; a dump reads several for each thread.
fn parse_short<T>(file: &File, parse: impl FnOnce(&[u8]) -> Option<T>) -> io::Result<T> {
    let mut buffer = [0; 4096];
    let length = file.read_at(&mut buffer, 0)?;
    parse(&buffer[..length]).ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "unexpected contents in /proc"))
}
