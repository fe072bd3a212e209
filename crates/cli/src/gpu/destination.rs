//! An output file that appears whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tempfile::NamedTempFile;

pub struct Destination(pub PathBuf);

impl Destination {
    /// Finds out before the work is done whether its result can be written.
    pub fn checked(path: &Path) -> anyhow::Result<Self> {
        ensure!(!path.is_dir(), "{} is a folder; name a file", path.display());
        let destination = Self(path.into());
        destination.temporary().with_context(|| destination.failure())?;
        Ok(destination)
    }

    /// `trace.json` for process 7 is `trace_7.json`, as in dynolog.
    pub fn for_process(&self, pid: u32) -> Self {
        let mut name = self.0.file_stem().unwrap_or_default().to_owned();
        name.push(format!("_{pid}"));
        self.0.extension().inspect(|extension| name.extend([".".as_ref(), *extension]));
        Self(self.0.with_file_name(name))
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.0.display())
    }

    /// Nothing for a pipe, a device or a link, which is written in place.
    fn temporary(&self) -> io::Result<Option<NamedTempFile>> {
        if self.0.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return Ok(None);
        }
        let folder = self.0.parent().filter(|folder| folder != &Path::new("")).unwrap_or(Path::new("."));
        let created = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder);
        created.map(Some).map_err(|error| error.kind().into())
    }

    pub fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
        let fill = |file: &File| {
            let mut out = BufWriter::with_capacity(1 << 18, file);
            write(&mut out).and_then(|()| out.flush())
        };
        let written = self.temporary().and_then(|temporary| match temporary {
            Some(temporary) => fill(temporary.as_file()).and_then(|()| Ok(_ = temporary.persist(&self.0)?)),
            None => fill(&File::create(&self.0)?),
        });
        written.with_context(|| self.failure())
    }
}
