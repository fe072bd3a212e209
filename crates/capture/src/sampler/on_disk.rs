//! Binaries by their paths alone, for a process that has exited or may not be read.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use model::{Bytes, Memory};
use rustc_hash::FxHashMap;
use symbols::{Elf, Files};
use sys::proc::Mapping;

use crate::space::{AddressSpace, DebugFiles, FirstPage, Live, MappedFile, Modules, Origin};

#[derive(Default)]
pub struct OnDisk {
    /// What perf noted of the files that were mapped.
    pub build_ids: Arc<FxHashMap<PathBuf, Vec<u8>>>,
    /// The process whose perf map is to be read.
    pub pid: Option<u32>,
}

impl Memory for OnDisk {
    fn read(&self, _: u64, _: &mut [u8]) -> usize {
        0
    }
}

impl Origin for OnDisk {
    fn file(&self, mapping: &Mapping, _: FirstPage) -> Result<Bytes, String> {
        let file = MappedFile::open(&mapping.path);
        let missing = match &file {
            Ok(_) => "is not the file that ran".into(),
            Err(error) if error.kind() == ErrorKind::TimedOut => error.to_string(),
            Err(_) => "is not on this machine".into(),
        };
        let Some(expected) = self.build_ids.get(&mapping.path) else {
            return Ok(file.ok().filter(|file| [0, file.0.metadata.ino()].contains(&mapping.inode)).ok_or(missing)?);
        };
        // perf pads a short id with zeros, and keeps a copy of each binary under ~/.debug.
        let fits = |bytes: &Arc<MappedFile>| {
            let id = Elf::parse(bytes.clone()).ok().and_then(|elf| elf.build_id);
            id.is_some_and(|id| !id.is_empty() && expected.starts_with(&id))
        };
        let cached = || {
            let hex = symbols::hex(expected);
            let (folder, rest) = hex.split_at_checked(2)?;
            MappedFile::open(&std::env::home_dir()?.join(format!(".debug/.build-id/{folder}/{rest}/elf"))).ok()
        };
        Ok(file.ok().filter(fits).or_else(|| cached().filter(fits)).ok_or(missing)?)
    }

    fn debug_files(&self) -> Arc<dyn Files> {
        Arc::new(DebugFiles::default())
    }

    fn perf_map(&self) -> Option<Bytes> {
        Some(MappedFile::open(format!("/tmp/perf-{}.map", self.pid?).as_ref()).ok()?)
    }
}

/// Loads our own vDSO, which is every process's under this kernel. It stays among `modules` while the result lives.
pub fn own_vdso(modules: &Arc<Modules>) -> Option<AddressSpace> {
    let live = Arc::new(Live::open(std::process::id(), None).ok()?);
    let mapping = live.dir.maps().ok()?.into_iter().find(|mapping| mapping.path.as_os_str() == "[vdso]")?;
    let (mut space, start) = (AddressSpace::new(live, modules.clone()), mapping.start);
    space.insert(mapping);
    space.module_at(start)?;
    Some(space)
}
