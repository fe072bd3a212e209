//! The folder of one process or thread.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use super::maps::Mapping;
use super::sockets::{self, Socket};
use super::stat::{Schedule, Stat, Status, parse_short};
use super::syscall::Blocked;
use crate::descriptors::{Kept, opening};
use crate::result::{checked, descriptor};

/// More than the maps of a process with a million mappings.
const LARGEST_FILE: u64 = 256 << 20;

/// `/proc/ID` or `/proc/PID/task/TID`. While there is room to keep it open, it never comes to mean another process
/// that reuses the id.
pub struct Dir {
    pub id: u32,
    path: String,
    handle: Option<Kept<File>>,
}

impl Dir {
    pub fn of(id: u32) -> io::Result<Self> {
        let path = format!("/proc/{id}");
        Ok(Self { id, handle: Kept::new(opening(|| File::open(&path))?).ok(), path })
    }

    pub fn thread(&self, tid: u32) -> io::Result<Self> {
        let name = format!("task/{tid}");
        Ok(Self { id: tid, handle: self.keep(&name)?, path: format!("{}/{name}", self.path) })
    }

    /// An entry as the `at` calls take it.
    fn at(&self, name: &str) -> io::Result<(i32, CString)> {
        Ok(match &self.handle {
            Some(handle) => (handle.as_raw_fd(), CString::new(name)?),
            None => (libc::AT_FDCWD, CString::new(format!("{}/{name}", self.path))?),
        })
    }

    pub fn open(&self, name: &str) -> io::Result<File> {
        let ((folder, name), flags) = (self.at(name)?, libc::O_RDONLY | libc::O_CLOEXEC);
        // SAFETY: `name` outlives the call, which returns a new descriptor.
        Ok(opening(|| unsafe { descriptor(libc::openat(folder, name.as_ptr(), flags)) })?.into())
    }

    /// Opens an entry to read it again and again, if there is room for that.
    pub fn keep(&self, name: &str) -> io::Result<Option<Kept<File>>> {
        Ok(Kept::new(self.open(name)?).ok())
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
        match &self.handle {
            Some(handle) => format!("/proc/self/fd/{}/{name}", handle.as_raw_fd()).into(),
            None => format!("{}/{name}", self.path).into(),
        }
    }

    pub fn link(&self, name: &str) -> io::Result<String> {
        let ((folder, name), mut target) = (self.at(name)?, [0u8; libc::PATH_MAX as usize]);
        // SAFETY: both pointers outlive the call, which writes no more than the length given.
        let length = unsafe { libc::readlinkat(folder, name.as_ptr(), target.as_mut_ptr().cast(), target.len()) };
        Ok(String::from_utf8_lossy(&target[..checked(length as i64)? as usize]).into_owned())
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

    /// From `schedstat`, which the caller may have kept open. Nothing on a kernel that lacks it.
    pub fn schedule(&self, kept: Option<&File>) -> io::Result<Option<Schedule>> {
        match kept.map_or_else(|| Schedule::read(&self.open("schedstat")?), Schedule::read) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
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

    /// The one kernel function that anyone who may read the thread is told. Before Linux 5.16, x86-64 tells it only if
    /// the kernel has frame pointers, and else gives `0`. Root then takes it from the kernel's stack.
    pub fn wait_channel(&self) -> io::Result<String> {
        let innermost = || Some(self.kernel_stack().ok()?.split_once("] ")?.1.split_once('+')?.0.into());
        self.first_page("wchan").map(|name| if name == "0" { innermost().unwrap_or(name) } else { name })
    }

    /// The sockets of the process's network namespace.
    pub fn sockets(&self) -> Vec<Socket> {
        sockets::from_tables(|table| self.text(&format!("net/{table}")).unwrap_or_default())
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

/// Whether a process lives that /proc does not show us, as it does not those of other users under `hidepid`.
pub fn is_hidden(pid: u32) -> bool {
    // SAFETY: signal 0 is never sent.
    let ask = || checked(unsafe { libc::kill(pid as i32, 0) });
    let lives = || pid as i32 > 0 && !ask().is_err_and(|error| is_gone(&error));
    let hides = |mount: &str| mount.contains(" /proc proc ") && mount.contains("hidepid=");
    lives()
        && Dir::of(pid).is_err_and(|error| is_gone(&error))
        && std::fs::read_to_string("/proc/self/mounts").is_ok_and(|mounts| mounts.lines().any(hides))
        && lives()
}

/// The address of the thread's robust-mutex list, which glibc keeps inside the thread's own descriptor.
pub fn robust_list(tid: u32) -> Option<u64> {
    let (mut head, mut length) = (0u64, 0usize);
    // SAFETY: both pointers are valid for the one word that the kernel writes to each.
    checked(unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &mut head, &mut length) }).ok()?;
    (head != 0).then_some(head)
}

fn numbers_in(path: PathBuf) -> io::Result<Vec<u32>> {
    Ok(opening(|| std::fs::read_dir(&path))?
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect())
}
