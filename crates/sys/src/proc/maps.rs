//! `/proc/PID/maps`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    pub offset: u64,
    /// As `stat` gives it.
    pub device: u64,
    pub inode: u64,
    /// A file, a name such as `[stack]`, or empty.
    pub path: PathBuf,
    pub deleted: bool,
}

impl Mapping {
    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = text()?.split_once('-')?;
        let &[read, write, execute, share] = text()?.as_bytes() else { return None };
        let (offset, (major, minor), inode) = (text()?, text()?.split_once(':')?, text()?);
        let mut mapping = Self {
            start: hex(start)?,
            end: hex(end)?,
            readable: read == b'r',
            writable: write == b'w',
            executable: execute == b'x',
            shared: share == b's',
            offset: hex(offset)?,
            device: libc::makedev(hex(major)? as u32, hex(minor)? as u32),
            inode: inode.parse().ok()?,
            ..Self::default()
        };
        mapping.set_path(fields.next().unwrap_or_default().trim_ascii_start());
        Some(mapping)
    }

    /// From the kernel's way of writing it, here and in perf records and core files.
    pub fn set_path(&mut self, written: &[u8]) {
        let undeleted = written.strip_suffix(b" (deleted)");
        self.deleted = undeleted.is_some();
        self.path = OsStr::from_bytes(undeleted.unwrap_or(written)).into();
    }

    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    pub fn is_file(&self) -> bool {
        // perf writes `//anon` for anonymous memory, and shared anonymous memory shows as a deleted file.
        let path = self.path.as_os_str().as_bytes();
        path.starts_with(b"/") && !matches!(path, b"//anon" | b"/dev/zero" | b"/anon_hugepage")
    }

    /// Reading a device's memory can have effects.
    pub fn is_device(&self) -> bool {
        self.is_file() && self.path.starts_with("/dev") && !self.path.starts_with("/dev/shm")
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        (self.device, self.inode, self.path.as_os_str()) == (other.device, other.inode, other.path.as_os_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_spaces_and_notes_deletion() {
        let mapping = Mapping::parse(b"1000-3000 r-xp 00002000 fe:01 77      /opt/my app/lib.so (deleted)").unwrap();
        assert_eq!((mapping.start, mapping.end, mapping.offset, mapping.inode), (0x1000, 0x3000, 0x2000, 77));
        assert_eq!(mapping.path, PathBuf::from("/opt/my app/lib.so"));
        assert!(mapping.deleted && mapping.executable && !mapping.writable);
        assert!(!Mapping::parse(b"1000-3000 rw-p 00000000 00:00 0 ").unwrap().is_file());
    }
}
