//! One binary's unwind data and names, shared by every process that maps it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use model::{Bytes, FoundBy, Frame, Name, Stack};
use rustc_hash::FxHashMap;
use symbols::{Binary, Elf, Files, SegmentKind, Slice, Symbol};
use sys::proc::Mapping;
use unwind::{Cfi, CfiSection, CfiTable};

const MOST_CACHED_ADDRESSES: usize = 1 << 16;

type Slot = Arc<Mutex<Option<Arc<Module>>>>;

/// The modules of one machine, by device, inode and path.
#[derive(Default)]
pub struct Modules(Mutex<FxHashMap<(u64, u64, PathBuf), Slot>>);

impl Modules {
    /// A failure is not kept, because another process may reach the same file. Nor is a file that has been written
    /// over, as `cp` does, which keeps its inode.
    pub(super) fn get(
        &self,
        mapping: &Mapping,
        load: impl FnOnce() -> Result<Module, String>,
    ) -> Result<Arc<Module>, Name> {
        let key = (mapping.device, mapping.inode, mapping.path.clone());
        let slot = self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        match &*slot {
            Some(module) if !module.binary.elf.has_changed() => Ok(module.clone()),
            _ => Ok(slot.insert(Arc::new(load()?)).clone()),
        }
    }

    /// Lets go of the modules that no address space holds any more.
    pub fn drop_unused(&self) {
        let is_used = |slot: &Slot| match slot.try_lock() {
            Ok(module) => module.as_ref().is_some_and(|module| Arc::strong_count(module) > 1),
            Err(_) => true,
        };
        self.0.lock().unwrap_or_else(PoisonError::into_inner).retain(|_, slot| is_used(slot));
    }
}

/// Addresses are the file's own unless a bias comes with them.
pub struct Module {
    pub name: Name,
    pub binary: Binary,
    /// Why the file itself could not be had, if this is its image in memory.
    lacks_file: Option<String>,
    eh_frame: Option<CfiTable>,
    debug_frame: OnceLock<Option<CfiTable>>,
    frames: Mutex<FxHashMap<u64, Stack>>,
}

pub(super) fn name_of(mapping: &Mapping) -> Name {
    mapping.path.file_name().unwrap_or_default().to_string_lossy().into()
}

impl Module {
    pub(super) fn new(
        bytes: Bytes,
        mapping: &Mapping,
        files: Arc<dyn Files>,
        lacks_file: Option<String>,
    ) -> Result<Self, String> {
        let elf = Elf::parse(bytes).map_err(|error| format!("cannot be used: {error}"))?;
        let bias = bias(&elf, mapping).unwrap_or(0);
        Ok(Self {
            name: name_of(mapping),
            eh_frame: eh_frame(&elf),
            binary: Binary::new(elf, mapping.path.clone(), bias, files),
            lacks_file,
            debug_frame: OnceLock::new(),
            frames: Mutex::default(),
        })
    }

    /// What its frames lack and why, in words that follow the file's name.
    pub fn problem(&self) -> Option<String> {
        if self.binary.elf.has_changed() {
            return Some(
                "was cut short or written over while it was being read; its frames lack names and unwind data".into(),
            );
        }
        let from_memory = |reason| format!("{reason}; it was read from memory, which lacks its private names");
        let from_debug_file = || Some(format!("lacks private names and lines: {}", self.binary.debug_file_problem()?));
        self.lacks_file.as_ref().map(from_memory).or_else(from_debug_file)
    }

    pub(super) fn bias(&self, mapping: &Mapping) -> Option<u64> {
        bias(&self.binary.elf, mapping)
    }

    fn debug_frame(&self) -> Option<&CfiTable> {
        let load = || self.binary.holder_of(".debug_frame")?.contents(".debug_frame");
        self.debug_frame.get_or_init(|| Some(CfiTable::debug_frame(section(load()?, 0)))).as_ref()
    }

    pub(super) fn cfi(&self, address: u64, bias: u64) -> Option<Cfi> {
        let lookup = |table: &CfiTable| table.lookup(address, bias);
        let own = self.binary.if_unchanged(self.eh_frame.as_ref().and_then(lookup));
        own.or_else(|| self.binary.if_all_unchanged(lookup(self.debug_frame()?)))
    }

    /// The name of the best table to unwind by.
    pub fn unwind_data(&self) -> Option<&'static str> {
        let go = || self.binary.is_go().then_some("pclntab");
        go().or(self.eh_frame.as_ref().map(|_| ".eh_frame")).or_else(|| self.debug_frame().map(|_| ".debug_frame"))
    }

    /// A symbol without a size counts only while nothing shows that another function has begun.
    pub(crate) fn function_at(&self, address: u64) -> Option<Symbol> {
        self.binary.function_at(address).filter(|symbol| {
            symbol.size > 0
                || (self.cfi(address, 0).is_none_or(|cfi| cfi.start <= symbol.address)
                    && !self.binary.elf.has_boundary_between(symbol.address, address))
        })
    }

    /// Innermost first, and at least one. Their offsets and `found_by` are left to the caller.
    pub(super) fn frames_at(&self, address: u64) -> Stack {
        let cache = || self.frames.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(frames) = cache().get(&address) {
            return frames.clone();
        }
        let places = self.binary.places(address, self.function_at(address).as_ref());
        let count = places.len();
        let frame = |(index, place): (usize, symbols::Place)| Frame {
            function: place.function.map(Name::from),
            file: place.file.map(Name::from),
            line: place.line,
            inlined: index + 1 < count,
            ..Frame::native(self.name.clone(), address, FoundBy::Cfi)
        };
        let frames: Stack = places.into_iter().enumerate().map(frame).collect();
        let mut cache = cache();
        if cache.len() == MOST_CACHED_ADDRESSES {
            cache.clear();
        }
        cache.insert(address, frames.clone());
        frames
    }
}

fn bias(elf: &Elf, mapping: &Mapping) -> Option<u64> {
    elf.bias(mapping.start, mapping.end - mapping.start, mapping.offset)
}

fn section(slice: Slice, address: u64) -> CfiSection {
    CfiSection { file: slice.file, range: slice.range, address }
}

fn eh_frame(elf: &Elf) -> Option<CfiTable> {
    let segment = elf.segments.iter().find(|segment| segment.kind == SegmentKind::EhFrameHeader);
    let header = segment.and_then(|segment| Some(section(elf.loaded_from(segment.address)?, segment.address)));
    let by_name = || Some(section(elf.contents(".eh_frame")?, elf.section(".eh_frame")?.address));
    let by_header = || {
        let address = CfiTable::eh_frame_address(header.as_ref()?)?;
        Some(section(elf.loaded_from(address)?, address))
    };
    Some(CfiTable::eh_frame(by_name().or_else(by_header)?, header))
}
