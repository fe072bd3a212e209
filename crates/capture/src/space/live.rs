//! A running process as the origin of an address space.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use model::{Bytes, Memory};
use symbols::{Debuginfod, Files};
use sys::RemoteMemory;
use sys::files::Root;
use sys::proc::{Dir, Mapping};

use super::debug_files::DebugFiles;
use super::mapped_file::MappedFile;
use super::origin::{FirstPage, Origin};

const LARGEST_PERF_MAP: usize = 256 << 20;
/// File times and start times are both coarse.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

pub struct Live {
    /// `/proc/ID` of the thread that was opened.
    pub dir: Dir,
    pub memory: RemoteMemory,
    files: Arc<DebugFiles>,
}

impl Live {
    /// `id` is that of any live thread: a leader that has exited has neither memory nor files.
    pub fn open(id: u32, servers: Option<Arc<Debuginfod>>) -> io::Result<Self> {
        let (dir, memory) = (Dir::of(id)?, RemoteMemory::open(id)?);
        Ok(Self { dir, memory, files: Arc::new(DebugFiles { root: Root::of(id).ok().map(Arc::new), servers }) })
    }
}

impl Memory for Live {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.memory.read(address, buffer)
    }
}

impl Origin for Live {
    fn file(&self, mapping: &Mapping, first_page: FirstPage) -> Result<Bytes, String> {
        let ways = [
            (self.files.root.as_ref(), mapping.path.clone()),
            (None, self.dir.path(&format!("map_files/{:x}-{:x}", mapping.start, mapping.end))),
            (None, self.dir.path("exe")),
            // The paths of a process in a chroot are written as we see them.
            (None, mapping.path.clone()),
        ];
        let is_mapped = |file: &Arc<MappedFile>| {
            let (contents, metadata) = (&file.0, &file.0.metadata);
            let is_same = (metadata.dev(), metadata.ino()) == (mapping.device, mapping.inode);
            // Overlay and btrfs number their devices differently here and there. A rebuilt file can keep its first
            // page unless a build id is in it.
            let is_same_inode = metadata.ino() == mapping.inode;
            let has_same_start = || first_page().map(|page| page.iter().zip(contents.iter()).all(|(a, b)| a == b));
            let has_build_id = || symbols::Elf::parse(file.clone()).is_ok_and(|elf| elf.build_id.is_some());
            is_same || has_same_start().map_or(is_same_inode, |same| same && (is_same_inode || has_build_id()))
        };
        for (root, way) in ways {
            match MappedFile::reached(&mapping.path, root, &way) {
                Ok(file) if is_mapped(&file) => return Ok(file),
                Err(error) if error.kind() == io::ErrorKind::TimedOut => return Err(error.to_string()),
                _ => {}
            }
        }
        Err(match mapping.deleted {
            true => "was deleted or replaced, and only root may open the old file".into(),
            false => "could not be opened".into(),
        })
    }

    fn debug_files(&self) -> Arc<dyn Files> {
        self.files.clone()
    }

    fn perf_map(&self) -> Option<Bytes> {
        let pid = self.dir.status().ok()?.pid()?;
        let leader = Dir::of(pid).ok()?;
        let status = leader.status().ok()?;
        let age = sys::host::uptime().saturating_sub(sys::host::ticks(leader.stat().ok()?.started_at_ticks));
        let started = SystemTime::now() - age - CLOCK_SLACK;
        let path = |pid| PathBuf::from(format!("/tmp/perf-{pid}.map"));
        let inside = MappedFile::inside(self.files.root.as_ref(), &path(status.inner_id().unwrap_or(pid)));
        // Anyone can write to /tmp, and an earlier process may have had this pid.
        let is_its_own = |file: &Arc<MappedFile>| {
            [Some(0), status.user_id()].contains(&Some(file.0.metadata.uid()))
                && file.0.metadata.modified().is_ok_and(|written| written >= started)
        };
        let file = [inside, MappedFile::open(&path(pid))].into_iter().flatten().find(is_its_own)?;
        let text = file.0[..file.0.len().min(LARGEST_PERF_MAP)].to_vec();
        (!file.0.has_changed()).then(|| Arc::new(text) as Bytes)
    }
}
