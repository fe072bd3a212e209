//! Opening files that a target names, without being blocked or misled by them.

use std::ffi::CString;
use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub use memmap2::Mmap;

/// False on a file system that is mounted `noexec`, too.
pub fn can_execute(path: &Path) -> bool {
    // SAFETY: the path ends in NUL.
    CString::new(path.as_os_str().as_bytes()).is_ok_and(|path| unsafe { libc::access(path.as_ptr(), libc::X_OK) } == 0)
}

use crate::descriptor;

/// A regular file, open for reading. Opening a FIFO could block, and opening a device can have effects.
pub struct RegularFile {
    pub file: File,
    pub metadata: Metadata,
}

impl RegularFile {
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::reopen(handle(path.as_ref())?)
    }

    fn reopen(handle: File) -> io::Result<Self> {
        let metadata = handle.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file"));
        }
        Ok(Self { file: File::open(format!("/proc/self/fd/{}", handle.as_raw_fd()))?, metadata })
    }

    pub fn map(&self) -> io::Result<Mmap> {
        // SAFETY: the mapping is read-only, and its readers check every offset whatever the bytes turn into.
        unsafe { Mmap::map(&self.file) }
    }
}

/// A process's view of the file system. It stays usable after the process has gone.
pub struct Root(OwnedFd);

impl Root {
    pub fn of(pid: u32) -> io::Result<Self> {
        Self::at(Path::new(&format!("/proc/{pid}/root")))
    }

    pub fn at(folder: &Path) -> io::Result<Self> {
        Ok(Self(handle(folder)?.into()))
    }

    /// Absolute symbolic links resolve inside this root, as they do for the process.
    pub fn open(&self, path: &Path) -> io::Result<RegularFile> {
        let name = CString::new(path.as_os_str().as_bytes())?;
        // `struct open_how`: flags, mode, resolve.
        let how = [(libc::O_PATH | libc::O_CLOEXEC) as u64, 0, libc::RESOLVE_IN_ROOT];
        // SAFETY: both pointers outlive the call, which returns a new descriptor.
        let opened = unsafe {
            descriptor(libc::syscall(libc::SYS_openat2, self.0.as_raw_fd(), name.as_ptr(), &how, size_of_val(&how)))
        };
        match opened {
            Ok(handle) => RegularFile::reopen(handle.into()),
            // Before Linux 5.6, or under a seccomp filter from that time.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM | libc::EAGAIN)) => {
                let root = format!("/proc/self/fd/{}", self.0.as_raw_fd());
                RegularFile::open(Path::new(&root).join(path.strip_prefix("/").unwrap_or(path)))
            }
            Err(error) => Err(error),
        }
    }
}

fn handle(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path)
}
