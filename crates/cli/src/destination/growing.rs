//! An output that can be read while it grows.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::place::Place;
use super::replace;

/// Until [`Growing::begin`], dropping it leaves the place as it was found.
pub struct Growing {
    file: File,
    /// The file, if we made it and nothing has begun.
    created: Cell<Option<PathBuf>>,
    /// What was written while the old contents were still being kept.
    held_back: RefCell<Option<Vec<u8>>>,
    is_gzipped: bool,
}

impl Growing {
    /// Fails with `AlreadyExists` if there is a file that `may_replace` refuses, given its length.
    pub(super) fn open(place: Place, may_replace: impl FnOnce(u64) -> bool) -> io::Result<Self> {
        let new = |file, created, held_back| Self { file, created: Cell::new(created), held_back, is_gzipped: false };
        let path = match place {
            Place::Open { file, .. } => return Ok(new(file, None, RefCell::new(None))),
            Place::File(path) | Place::Special(path) => path,
        };
        match File::options().write(true).create_new(true).mode(replace::OWNER_ONLY).open(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let found = path.metadata()?;
                if found.is_file() && !may_replace(found.len()) {
                    return Err(error);
                }
                Ok(new(File::options().write(true).open(&path)?, None, found.is_file().then(Vec::new).into()))
            }
            created => Ok(new(created?, Some(path), RefCell::new(None))),
        }
    }

    /// Each write is then a gzip member of its own, so that all of them so far can be unpacked.
    pub(super) fn gzipped(mut self, is_gzipped: bool) -> Self {
        self.is_gzipped = is_gzipped;
        self
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        match &mut *self.held_back.borrow_mut() {
            Some(held_back) => held_back.write_all(bytes),
            None => (&self.file).write_all(bytes),
        }
    }

    pub fn begin(&self) -> io::Result<()> {
        self.created.take();
        let Some(bytes) = self.held_back.take() else { return Ok(()) };
        replace::empty(&self.file, true)?;
        (&self.file).write_all(&bytes)
    }
}

impl Write for &Growing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_gzipped {
            return self.append(bytes).map(|()| bytes.len());
        }
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(bytes)?;
        self.append(&packer.finish()?).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Growing {
    fn drop(&mut self) {
        if let Some(path) = self.created.take() {
            let _ = std::fs::remove_file(path);
        }
    }
}
