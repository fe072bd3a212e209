//! A running process as the origin of an address space.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use model::{Bytes, Memory};
use symbols::{Debuginfod, Files};
use sys::RemoteMemory;
use sys::files::{RegularFile, Root};
use sys::proc::{Dir, Mapping};

use super::{AddressSpace, DebugFiles, Origin, map};

const LARGEST_PERF_MAP: u64 = 256 << 20;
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
        Ok(Self { dir, memory, files: Arc::new(DebugFiles { root: Root::of(id).ok(), servers }) })
    }

    fn open_as_target(&self, path: &std::path::Path) -> io::Result<RegularFile> {
        self.files.root.as_ref().map_or_else(|| RegularFile::open(path), |root| root.open(path))
    }
}

impl Memory for Live {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.memory.read(address, buffer)
    }
}

impl Origin for Live {
    fn file(&self, mapping: &Mapping, space: &AddressSpace) -> Result<Bytes, String> {
        let ways: [&dyn Fn() -> io::Result<RegularFile>; 4] = [
            &|| self.open_as_target(&mapping.path),
            &|| RegularFile::open(self.dir.path(&format!("map_files/{:x}-{:x}", mapping.start, mapping.end))),
            &|| RegularFile::open(self.dir.path("exe")),
            // The paths of a process in a chroot are written as we see them.
            &|| RegularFile::open(&mapping.path),
        ];
        let if_mapped = |file: RegularFile| {
            let is_same = (file.metadata.dev(), file.metadata.ino()) == (mapping.device, mapping.inode);
            // Overlay and btrfs number their devices differently here and there. A rebuilt file can keep its first
            // page unless a build id is in it.
            let is_same_inode = file.metadata.ino() == mapping.inode;
            let bytes = map(Ok(file))?;
            let contents = (*bytes).as_ref();
            let has_same_start =
                || space.first_page(mapping).map(|page| page.iter().zip(contents).all(|(a, b)| a == b));
            let has_build_id = || symbols::Elf::parse(bytes.clone()).is_ok_and(|elf| elf.build_id.is_some());
            let fits =
                is_same || has_same_start().map_or(is_same_inode, |same| same && (is_same_inode || has_build_id()));
            fits.then(|| bytes.clone())
        };
        ways.iter().find_map(|open| if_mapped(open().ok()?)).ok_or_else(|| match mapping.deleted {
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
        let path = |pid| std::path::PathBuf::from(format!("/tmp/perf-{pid}.map"));
        let inside = self.open_as_target(&path(status.inner_id().unwrap_or(pid)));
        // Anyone can write to /tmp, and an earlier process may have had this pid.
        let is_its_own = |file: &RegularFile| {
            [Some(0), status.user_id()].contains(&Some(file.metadata.uid()))
                && file.metadata.modified().is_ok_and(|written| written >= started)
        };
        let file = [inside, RegularFile::open(path(pid))].into_iter().flatten().find(is_its_own)?;
        let mut text = Vec::new();
        file.file.take(LARGEST_PERF_MAP).read_to_end(&mut text).ok()?;
        Some(Arc::new(text))
    }
}
