//! Finding the debug data that was split off a binary. A file counts only if its build id or checksum matches.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use model::Bytes;

use crate::elf::Elf;
use crate::text::hex;

const DEBUG_ROOT: &str = "/usr/lib/debug";
const LARGEST_MINI_DEBUG_INFO: usize = 256 << 20;

pub trait Files: Send + Sync {
    /// The regular files that a path can mean: the one that the target sees, then the one that we see.
    fn candidates<'a>(&'a self, path: &'a Path) -> Box<dyn Iterator<Item = io::Result<Bytes>> + 'a>;

    /// A debug file from a server, if one has it.
    fn download(&self, build_id: &[u8]) -> Option<io::Result<Bytes>>;
}

/// The search for one debug file.
pub(crate) struct Search<'a> {
    files: &'a dyn Files,
    /// The first place that did not answer, in words for the user.
    pub unanswered: Option<String>,
}

impl<'a> Search<'a> {
    pub fn new(files: &'a dyn Files) -> Self {
        Self { files, unanswered: None }
    }

    /// The separate debug file of the binary at `path`, and where it lies.
    pub fn separate(&mut self, elf: &Elf, path: &Path) -> Option<(Elf, PathBuf)> {
        let local = elf.build_id.as_ref().and_then(|build_id| self.by_build_id(build_id, None));
        let local = local.or_else(|| self.by_debuglink(elf, path));
        local.or_else(|| Some((self.downloaded(elf.build_id.as_ref()?)?, PathBuf::new())))
    }

    /// The file that dwz moved shared entries to.
    pub fn supplement(&mut self, debug: &Elf, debug_path: &Path) -> Option<Elf> {
        let (name, build_id) = debug.link(".gnu_debugaltlink", 1)?;
        let named = debug_path.parent().unwrap_or(Path::new("/")).join(name);
        self.by_build_id(&build_id, Some(named)).map(|(elf, _)| elf).or_else(|| self.downloaded(&build_id))
    }

    fn by_build_id(&mut self, build_id: &[u8], also: Option<PathBuf>) -> Option<(Elf, PathBuf)> {
        let (first, rest) = build_id.split_at_checked(1)?;
        let standard = format!("{DEBUG_ROOT}/.build-id/{}/{}.debug", hex(first), hex(rest));
        self.first_match(also.into_iter().chain([standard.into()]), |debug| debug.build_id.as_deref() == Some(build_id))
    }

    fn downloaded(&mut self, build_id: &[u8]) -> Option<Elf> {
        let debug = self.parse(Path::new("debuginfod's cache"), self.files.download(build_id)?);
        debug.filter(|debug| debug.build_id.as_deref() == Some(build_id))
    }

    fn by_debuglink(&mut self, elf: &Elf, path: &Path) -> Option<(Elf, PathBuf)> {
        let (name, checksum) = elf.link(".gnu_debuglink", 4)?;
        let (name, checksum) = (Path::new(&name).file_name()?, u32::from_le_bytes(*checksum.first_chunk()?));
        let folder = path.parent()?;
        let folders =
            [folder.into(), folder.join(".debug"), Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").ok()?)];
        // The link may bear the binary's own name.
        let paths = folders.into_iter().map(|folder| folder.join(name)).filter(|candidate| candidate != path);
        self.first_match(paths, |debug| match (&elf.build_id, &debug.build_id) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => crc32fast::hash(debug.bytes()) == checksum,
        })
    }

    fn first_match(
        &mut self,
        mut paths: impl Iterator<Item = PathBuf>,
        matches: impl Fn(&Elf) -> bool,
    ) -> Option<(Elf, PathBuf)> {
        paths.find_map(|path| {
            let found = self.files.candidates(&path).filter_map(|file| self.parse(&path, file)).find(&matches)?;
            Some((found, path))
        })
    }

    fn parse(&mut self, place: &Path, file: io::Result<Bytes>) -> Option<Elf> {
        if let Err(error) = &file
            && error.kind() == ErrorKind::TimedOut
        {
            self.unanswered.get_or_insert_with(|| format!("{} {error}", place.display()));
        }
        Elf::parse(file.ok()?).ok()
    }
}

pub(crate) fn mini_debug_info(elf: &Elf) -> Option<Elf> {
    let mut unpacked = Capped(Vec::new());
    lzma_rs::xz_decompress(&mut elf.contents(".gnu_debugdata")?.bytes(), &mut unpacked).ok()?;
    Elf::parse(Arc::new(unpacked.0)).ok()
}

struct Capped(Vec<u8>);

impl Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(&bytes[..bytes.len().min(LARGEST_MINI_DEBUG_INFO - self.0.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
