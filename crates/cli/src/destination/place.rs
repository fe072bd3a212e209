//! Where an output's name leads.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

/// The kernel's own limit.
const MOST_LINKS: usize = 40;

pub enum Place {
    /// A regular file or a free name, with every link followed.
    File(PathBuf),
    /// A pipe, a device, or another process's descriptor. It is opened late, since a pipe waits for its reader.
    Special(PathBuf),
    /// A copy of one of our own descriptors. Opening `/dev/stdout` afresh would empty a file that is appended to.
    Open { number: i32, file: File },
}

impl Place {
    pub fn of(name: &Path) -> io::Result<Self> {
        if name == Path::new("-") {
            return Self::descriptor(1);
        }
        // The kernel follows the links first, so that we follow none that it would refuse to.
        let kind = match name.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            found => Some(found?.file_type()),
        };
        if kind.is_some_and(|kind| kind.is_dir()) {
            return Err(io::Error::other("it is a folder; name a file"));
        }
        let mut path = name.to_owned();
        for _ in 0..MOST_LINKS {
            let Ok(next) = fs::read_link(&path) else { break };
            let folder = folder_of(&path).canonicalize()?;
            if folder.starts_with("/proc") {
                let is_ours = Path::new("/proc/self/fd").canonicalize().is_ok_and(|ours| ours == folder);
                let number = path.file_name().and_then(|number| number.to_str()?.parse().ok());
                return number.filter(|_| is_ours).map_or(Ok(Self::Special(path)), Self::descriptor);
            }
            path = folder.join(next);
        }
        match kind {
            Some(kind) if kind.is_socket() => Err(io::Error::other("it is a socket; name a file")),
            Some(kind) if !kind.is_file() => Ok(Self::Special(path)),
            None if names_folder(&path) || !folder_of(&path).is_dir() => {
                Err(io::Error::new(ErrorKind::NotFound, "there is no such folder; create it first"))
            }
            _ => Ok(Self::File(path)),
        }
    }

    fn descriptor(number: i32) -> io::Result<Self> {
        Ok(Self::Open { number, file: sys::streams::copy_for_writing(number)? })
    }
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

/// `Path` itself reads `a/` and `a/.` as `a`.
fn names_folder(path: &Path) -> bool {
    matches!(path.as_os_str().as_encoded_bytes().rsplit(|&byte| byte == b'/').next(), Some(b"" | b"." | b".."))
}
