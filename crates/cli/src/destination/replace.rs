//! Writing a regular file so that it appears whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use tempfile::NamedTempFile;

use super::place::folder_of;

pub const OWNER_ONLY: u32 = 0o600;
const ANYONE: u32 = 0o666;

/// Fails if `write` would, as far as that can be told beforehand.
pub fn check(path: &Path) -> io::Result<()> {
    match draft(path, true) {
        Err(_) if can_write_in_place(path) => Ok(()),
        result => result.map(drop),
    }
}

pub fn write(path: &Path, is_private: bool, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let draft = match draft(path, is_private) {
        // The file is ours to write, and its folder is not.
        Err(_) if can_write_in_place(path) => return fill(&in_place(path, is_private)?),
        draft => draft?,
    };
    if let Ok(old) = path.metadata()
        && !is_private
    {
        // Whoever could read the old file can read the new one, where we may arrange that.
        let _ = fchown(&draft, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(&draft, None, Some(old.gid())));
        let _ = draft.as_file().set_permissions(Permissions::from_mode(old.mode() & 0o777));
    }
    fill(draft.as_file())?;
    // A snapshot cannot be taken again if its host goes down. A report can be made again, and may be large.
    if is_private {
        draft.as_file().sync_all()?;
    }
    match draft.persist(path) {
        // It is a mount point, as a single file that a container is given is, or another user's in /tmp.
        Err(mut refusal) if can_write_in_place(path) => {
            refusal.file.rewind()?;
            io::copy(&mut refusal.file, &mut in_place(path, is_private)?).map(drop)
        }
        result => Ok(_ = result?),
    }
}

/// A hidden file in the same folder, which is removed when it is dropped.
fn draft(path: &Path, is_private: bool) -> io::Result<NamedTempFile> {
    let mode = if is_private { OWNER_ONLY } else { ANYONE };
    let create = |path: &Path| File::options().read(true).write(true).create_new(true).mode(mode).open(path);
    tempfile::Builder::new().prefix(".stallscope-").make_in(folder_of(path), create)
}

fn can_write_in_place(path: &Path) -> bool {
    path.is_file() && sys::streams::may_write(path)
}

fn in_place(path: &Path, is_private: bool) -> io::Result<File> {
    let file = File::options().write(true).open(path)?;
    empty(&file, is_private).map(|()| file)
}

/// Readies an existing file for new contents.
pub fn empty(file: &File, is_private: bool) -> io::Result<()> {
    if is_private {
        file.set_permissions(Permissions::from_mode(OWNER_ONLY)).or_else(|error| {
            // Some file systems keep no modes. Another user's file, though, would show that user what we write.
            if file.metadata()?.uid() == sys::host::user_id() { Ok(()) } else { Err(error) }
        })?;
    }
    file.set_len(0)
}
