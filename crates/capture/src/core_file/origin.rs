//! A core file as the origin of an address space. What was not dumped is read from the binaries, once they are checked.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use model::{Bytes, Memory};
use rustc_hash::FxHashMap;
use symbols::{Elf, Files, SegmentKind, hex};
use sys::proc::Mapping;

use super::layout::{Layout, read_pieces};
use crate::space::{DebugFiles, FirstPage, MappedFile, Origin};

const PAGE: usize = 4096;

pub struct Core {
    pub layout: Layout,
    binaries: FxHashMap<PathBuf, Binary>,
    /// Where to look for a binary by its file name, when it is not at its path.
    folders: Vec<PathBuf>,
    files: Arc<DebugFiles>,
}

struct Binary {
    /// The kernel and gdb dump the first page of each ELF file, which holds its headers and its build id.
    first_page: Option<Bytes>,
    file: OnceLock<Result<Bytes, String>>,
}

impl Core {
    pub fn new(layout: Layout, folders: Vec<PathBuf>, files: Arc<DebugFiles>) -> Self {
        let mut binaries = FxHashMap::default();
        for mapping in &layout.notes.files {
            let empty = || Binary { first_page: None, file: OnceLock::new() };
            let binary = binaries.entry(mapping.path.clone()).or_insert_with(empty);
            if mapping.offset == 0 && binary.first_page.is_none() {
                let page = layout.bytes(mapping.start, PAGE).filter(|page| page.starts_with(b"\x7fELF"));
                binary.first_page = page.map(|page| Arc::new(page) as Bytes);
            }
        }
        Self { layout, binaries, folders, files }
    }

    /// Later ones replace what they overlap.
    pub fn mappings(&self) -> Vec<Mapping> {
        let vdso = self.layout.auxiliary(libc::AT_SYSINFO_EHDR);
        let anonymous = self.layout.segments.iter().map(|segment| Mapping {
            start: segment.start,
            end: segment.end,
            readable: true,
            writable: segment.writable,
            executable: segment.executable,
            path: if Some(segment.start) == vdso { "[vdso]".into() } else { PathBuf::new() },
            ..Mapping::default()
        });
        let mut mappings: Vec<Mapping> = anonymous.collect();
        for parts in self.layout.notes.files.chunk_by(|a, b| a.path == b.path && b.offset != 0) {
            let (first, binary) = (&parts[0], &self.binaries[&parts[0].path]);
            let headers = binary.first_page.clone().or_else(|| self.binary(&first.path).ok().cloned());
            let headers = headers.and_then(|bytes| Elf::parse(bytes).ok());
            // Modules are shared between cores by inode and path.
            let mut inode = DefaultHasher::new();
            binary.first_page.as_ref().map(|page| (**page).as_ref()).hash(&mut inode);
            mappings.extend(parts.iter().map(|part| {
                let (writable, executable) = match self.layout.segment_at(part.start) {
                    Some(segment) => (segment.writable, segment.executable),
                    None => (false, headers.as_ref().is_some_and(|elf| is_code(elf, first, part))),
                };
                Mapping { writable, executable, inode: inode.finish(), ..part.clone() }
            }));
        }
        mappings
    }

    /// Whether the core has the headers that binaries are checked against.
    pub fn has_headers(&self) -> bool {
        self.binaries.values().any(|binary| binary.first_page.is_some())
    }

    fn binary(&self, path: &Path) -> Result<&Bytes, &str> {
        let binary = self.binaries.get(path).ok_or("is not in the core's list of files")?;
        binary.file.get_or_init(|| self.find(path, binary)).as_ref().map_err(String::as_str)
    }

    fn find(&self, path: &Path, binary: &Binary) -> Result<Bytes, String> {
        let Some(page) = &binary.first_page else {
            let unchecked = (!self.has_headers()).then(|| self.files.candidates(path).flatten().next()).flatten();
            return unchecked.filter(|file| (**file).as_ref().starts_with(b"\x7fELF")).ok_or("was not found".into());
        };
        let build_id = |bytes: &Bytes| Elf::parse(bytes.clone()).ok()?.build_id;
        let wanted = build_id(page);
        let is_it = |file: &Bytes| match wanted {
            Some(_) => build_id(file) == wanted,
            None => (**file).as_ref().iter().zip((**page).as_ref()).all(|(ours, theirs)| ours == theirs),
        };
        let by_name = self
            .folders
            .iter()
            .filter_map(|folder| Some(MappedFile::open(&folder.join(path.file_name()?)).ok()? as Bytes));
        let candidates: Vec<Bytes> = self.files.candidates(path).flatten().chain(by_name).collect();
        if let Some(file) = candidates.iter().find(|file| is_it(file)) {
            return Ok(file.clone());
        }
        let named = |id: Option<Vec<u8>>| id.map_or("none".into(), |id| hex(&id));
        let problem = match candidates.first() {
            None if sys::files::is_stuck(path) => "did not open in time".into(),
            None => format!("was not found (build id {})", named(wanted)),
            Some(_) if wanted.is_none() => "differs from the one that ran, and is not used".into(),
            Some(file) => {
                format!("has build id {} where the core has {}, and is not used", named(build_id(file)), named(wanted))
            }
        };
        Err(format!("{problem}: put the right file beside the core, or give --sysroot"))
    }

    fn undumped_from(&self, address: u64) -> Option<&[u8]> {
        let files = &self.layout.notes.files;
        let mapping = files.get(files.partition_point(|file| file.end <= address)).filter(|m| m.contains(address))?;
        let bytes = (**self.binary(&mapping.path).ok().filter(|file| !file.has_changed())?).as_ref();
        let rest = bytes.get((mapping.offset + (address - mapping.start)) as usize..)?;
        Some(&rest[..rest.len().min((mapping.end - address) as usize)])
    }
}

/// gdb leaves a mapping out altogether where it dumps none of it, and with it the permissions.
fn is_code(elf: &Elf, first: &Mapping, part: &Mapping) -> bool {
    let mut loaded = elf.segments.iter().filter(|segment| segment.is_loaded()).peekable();
    let Some(lowest) = loaded.peek() else { return false };
    let bias = first.start.wrapping_sub(lowest.address.wrapping_sub(lowest.offset));
    loaded.filter(|segment| segment.kind == SegmentKind::Code).any(|segment| {
        let start = segment.address.wrapping_add(bias);
        start < part.end && part.start < start.saturating_add(segment.memory_size)
    })
}

impl Memory for Core {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        read_pieces(address, buffer, |address| self.layout.dumped_from(address).or_else(|| self.undumped_from(address)))
    }
}

impl Origin for Core {
    fn file(&self, mapping: &Mapping, _: FirstPage) -> Result<Bytes, String> {
        Ok(self.binary(&mapping.path)?.clone())
    }

    fn debug_files(&self) -> Arc<dyn Files> {
        self.files.clone()
    }
}
