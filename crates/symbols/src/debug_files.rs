//! Finding the debug data that was split off a binary. A file counts only if its build id or checksum matches.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use model::Bytes;

use crate::{Elf, hex};

const DEBUG_ROOT: &str = "/usr/lib/debug";
const LARGEST_MINI_DEBUG_INFO: usize = 256 << 20;

pub trait Files: Send + Sync {
    /// The regular files that a path can mean: the one that the target sees, then the one that we see.
    fn candidates(&self, path: &Path) -> Vec<Bytes>;

    /// A debug file from a server.
    fn download(&self, build_id: &[u8]) -> Option<Bytes>;
}

/// The separate debug file of the binary at `path`, and where it lies.
pub(crate) fn separate(elf: &Elf, path: &Path, files: &dyn Files) -> Option<(Elf, PathBuf)> {
    let local = || by_build_id(elf.build_id.as_ref()?, None, files);
    let remote = || Some((downloaded(elf.build_id.as_ref()?, files)?, PathBuf::new()));
    local().or_else(|| by_debuglink(elf, path, files)).or_else(remote)
}

/// The file that dwz moved shared entries to.
pub(crate) fn supplement(debug: &Elf, debug_path: &Path, files: &dyn Files) -> Option<Elf> {
    let (name, build_id) = debug.link(".gnu_debugaltlink", 1)?;
    let named = debug_path.parent().unwrap_or(Path::new("/")).join(name);
    by_build_id(&build_id, Some(named), files).map(|(elf, _)| elf).or_else(|| downloaded(&build_id, files))
}

pub(crate) fn mini_debug_info(elf: &Elf) -> Option<Elf> {
    let mut unpacked = Capped(Vec::new());
    lzma_rs::xz_decompress(&mut elf.contents(".gnu_debugdata")?.bytes(), &mut unpacked).ok()?;
    Elf::parse(Arc::new(unpacked.0)).ok()
}

fn by_build_id(build_id: &[u8], also: Option<PathBuf>, files: &dyn Files) -> Option<(Elf, PathBuf)> {
    let (first, rest) = build_id.split_at_checked(1)?;
    let standard = format!("{DEBUG_ROOT}/.build-id/{}/{}.debug", hex(first), hex(rest));
    first_match(also.into_iter().chain([standard.into()]), files, |debug| debug.build_id.as_deref() == Some(build_id))
}

fn downloaded(build_id: &[u8], files: &dyn Files) -> Option<Elf> {
    Elf::parse(files.download(build_id)?).ok().filter(|debug| debug.build_id.as_deref() == Some(build_id))
}

fn by_debuglink(elf: &Elf, path: &Path, files: &dyn Files) -> Option<(Elf, PathBuf)> {
    let (name, checksum) = elf.link(".gnu_debuglink", 4)?;
    let (name, checksum) = (Path::new(&name).file_name()?, u32::from_le_bytes(*checksum.first_chunk()?));
    let folder = path.parent()?;
    let folders = [folder.into(), folder.join(".debug"), Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").ok()?)];
    // The link may bear the binary's own name.
    let paths = folders.into_iter().map(|folder| folder.join(name)).filter(|candidate| candidate != path);
    first_match(paths, files, |debug| match (&elf.build_id, &debug.build_id) {
        (Some(ours), Some(theirs)) => ours == theirs,
        _ => crc32fast::hash(debug.bytes()) == checksum,
    })
}

fn first_match(
    mut paths: impl Iterator<Item = PathBuf>,
    files: &dyn Files,
    matches: impl Fn(&Elf) -> bool,
) -> Option<(Elf, PathBuf)> {
    paths.find_map(|path| Some((files.candidates(&path).into_iter().flat_map(Elf::parse).find(&matches)?, path)))
}

struct Capped(Vec<u8>);

impl Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.write(&bytes[..bytes.len().min(LARGEST_MINI_DEBUG_INFO - self.0.len())])
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
