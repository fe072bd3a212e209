//! Opening regular files alone, as we or a target see the file system.

use std::ffi::CString;
use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::mapped::Mapped;
use crate::descriptors::{Kept, Shortage, opening};
use crate::result::descriptor;

/// False on a file system that is mounted `noexec`, too.
pub fn can_execute(path: &Path) -> bool {
    // SAFETY: the path ends in NUL.
    CString::new(path.as_os_str().as_bytes()).is_ok_and(|path| unsafe { libc::access(path.as_ptr(), libc::X_OK) } == 0)
}

/// A regular file, open for reading. Opening a FIFO could block, and opening a device can have effects.
pub struct RegularFile {
    pub file: File,
    pub metadata: Metadata,
}

impl RegularFile {
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        opening(|| Self::reopen(handle(path.as_ref())?))
    }

    fn reopen(handle: File) -> io::Result<Self> {
        let metadata = handle.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file"));
        }
        Ok(Self { file: File::open(format!("/proc/self/fd/{}", handle.as_raw_fd()))?, metadata })
    }

    pub fn map(&self) -> io::Result<Mapped> {
        Mapped::new(&self.file, self.metadata.clone()).inspect_err(Shortage::note)
    }
}

/// A process's view of the file system. While there is room to keep it open, it outlasts the process.
pub struct Root {
    path: PathBuf,
    handle: Option<Kept<File>>,
}

impl Root {
    pub fn of(pid: u32) -> io::Result<Self> {
        Self::at(Path::new(&format!("/proc/{pid}/root")))
    }

    pub fn at(folder: &Path) -> io::Result<Self> {
        Ok(Self { path: folder.into(), handle: Kept::new(opening(|| handle(folder))?).ok() })
    }

    /// Of a file or a folder, which is not opened.
    pub fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        opening(|| self.handle_of(path))?.metadata()
    }

    fn handle_of(&self, path: &Path) -> io::Result<File> {
        match &self.handle {
            Some(root) => handle_inside(root, path),
            None => handle_inside(&handle(&self.path)?, path),
        }
    }

    /// Absolute symbolic links resolve inside this root, as they do for the process.
    pub fn open(&self, path: &Path) -> io::Result<RegularFile> {
        opening(|| RegularFile::reopen(self.handle_of(path)?))
    }
}

fn handle(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path)
}

fn handle_inside(root: &File, path: &Path) -> io::Result<File> {
    match resolve(root.as_raw_fd(), path, libc::RESOLVE_IN_ROOT) {
        // Before Linux 5.6, or under a seccomp filter from that time.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM | libc::EAGAIN)) => handle(
            &Path::new(&format!("/proc/self/fd/{}", root.as_raw_fd())).join(path.strip_prefix("/").unwrap_or(path)),
        ),
        opened => opened,
    }
}

/// Whether the kernel can tell at once, without asking the storage, that there is no such file. Needs Linux 5.12.
pub fn is_known_missing(root: Option<&Root>, path: &Path) -> bool {
    let (folder, rules) = match root.map(|root| &root.handle) {
        None => (libc::AT_FDCWD, libc::RESOLVE_CACHED),
        Some(Some(root)) => (root.as_raw_fd(), libc::RESOLVE_CACHED | libc::RESOLVE_IN_ROOT),
        Some(None) => return false,
    };
    resolve(folder, path, rules).is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

fn resolve(folder: RawFd, path: &Path, rules: u64) -> io::Result<File> {
    let name = CString::new(path.as_os_str().as_bytes())?;
    // `struct open_how`: flags, mode, resolve.
    let how = [(libc::O_PATH | libc::O_CLOEXEC) as u64, 0, rules];
    // SAFETY: both pointers outlive the call, which returns a new descriptor.
    Ok(unsafe { descriptor(libc::syscall(libc::SYS_openat2, folder, name.as_ptr(), &how, size_of_val(&how))) }?.into())
}
