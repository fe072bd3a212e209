//! `--save`.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::Context;
use model::{Snapshot, snapshot_file};

/// The file appears whole or not at all, and only its owner can read it.
pub fn snapshot(path: &Path, snapshot: &Snapshot) -> anyhow::Result<()> {
    write(path, snapshot).with_context(|| format!("cannot save the snapshot to {}", path.display()))
}

fn write(path: &Path, snapshot: &Snapshot) -> io::Result<()> {
    // A pipe, a device or a link such as /dev/stdout must be written to, not replaced.
    let is_systems_link = path.is_symlink() && (path.starts_with("/dev") || path.starts_with("/proc"));
    if is_systems_link || path.metadata().is_ok_and(|found| !found.is_file()) {
        return snapshot_file::write(snapshot, File::options().write(true).open(path)?);
    }
    let mut file = scratch_beside(path)?;
    snapshot_file::write(snapshot, &mut file)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// A hidden file in the same folder, which is removed when it is dropped.
pub fn scratch_beside(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    tempfile::Builder::new().prefix(".stallscope-").tempfile_in(folder)
}
