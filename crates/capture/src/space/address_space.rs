//! A target's address space: what is mapped where, how to unwind through it, and what its addresses are called.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::{Arc, OnceLock};

use model::{Bytes, Frame, Memory, Name};
use runtimes::GeneratedCode;
use symbols::{Binary, GoFrame, PerfMap, Symbol};
use sys::proc::Mapping;
use unwind::{Cfi, Code, RawFrame, Registers, Run, RuntimeFrame};

use super::module::{self, Module, Modules};
use super::origin::Origin;

/// The largest binary that is put together from memory when its file is out of reach.
const LARGEST_IMAGE: u64 = 128 << 20;
/// How many mappings may lie between a binary's first and its last.
const MAPPINGS_PER_BINARY: usize = 16;

/// Cloning is cheap enough for a fork, and shares all that was loaded.
#[derive(Clone)]
pub struct AddressSpace {
    origin: Arc<dyn Origin>,
    modules: Arc<Modules>,
    /// By end address; no two overlap.
    regions: BTreeMap<u64, Region>,
    perf_map: OnceLock<Arc<PerfMap>>,
    generated: OnceLock<Option<Arc<dyn GeneratedCode>>>,
}

#[derive(Clone)]
struct Region {
    mapping: Mapping,
    loaded: OnceLock<Result<Loaded, Name>>,
}

/// A module at the place where one process has it.
#[derive(Clone)]
pub struct Loaded {
    pub module: Arc<Module>,
    /// What the loader added to the file's addresses.
    pub bias: u64,
}

impl Loaded {
    /// The address of any symbol of the module.
    pub fn symbol(&self, name: &str) -> Option<u64> {
        Some(self.module.binary.symbol(name)?.address.wrapping_add(self.bias))
    }

    /// The address of a symbol that the module exports. Opens no debug file.
    pub fn exported(&self, name: &str) -> Option<u64> {
        Some(self.module.binary.exported_symbol(name)?.address.wrapping_add(self.bias))
    }
}

impl AddressSpace {
    pub fn new(origin: Arc<dyn Origin>, modules: Arc<Modules>) -> Self {
        sys::files::survive_faults();
        Self { origin, modules, regions: BTreeMap::new(), perf_map: OnceLock::new(), generated: OnceLock::new() }
    }

    /// The same mappings in another process.
    pub fn forked(&self, origin: Arc<dyn Origin>) -> Self {
        Self { origin, ..self.clone() }
    }

    /// Replaces whatever the mapping overlaps, as `mmap` does.
    pub fn insert(&mut self, mapping: Mapping) {
        if mapping.start < mapping.end {
            self.remove(mapping.start, mapping.end);
            self.expect_new_runtime();
            self.regions.insert(mapping.end, Region { mapping, loaded: OnceLock::new() });
        }
    }

    pub fn remove(&mut self, start: u64, end: u64) {
        while let Some(key) = self.region_from(start).filter(|next| next.mapping.start < end).map(|r| r.mapping.end) {
            let Some(mut region) = self.regions.remove(&key) else { break };
            if region.mapping.start < start {
                let mut before = region.clone();
                before.mapping.end = start;
                self.regions.insert(start, before);
            }
            if key > end {
                region.mapping.offset = region.mapping.offset.wrapping_add(end - region.mapping.start);
                region.mapping.start = end;
                self.regions.insert(key, region);
            }
        }
    }

    /// Takes a whole new list of mappings, and tells whether the code among them changed.
    pub fn replace(&mut self, mappings: Vec<Mapping>) -> bool {
        let changed = !self.code_mappings().eq(mappings.iter().filter(|mapping| mapping.executable));
        let region = |mapping: Mapping| {
            let old = self.regions.get(&mapping.end).filter(|old| old.mapping == mapping);
            (mapping.end, Region { loaded: old.map(|old| old.loaded.clone()).unwrap_or_default(), mapping })
        };
        self.regions = mappings.into_iter().map(region).collect();
        self.forget_perf_map();
        self.expect_new_runtime();
        changed
    }

    /// One that was found stays, since walks refer to its sites.
    fn expect_new_runtime(&mut self) {
        if let Some(None) = self.generated.get() {
            self.generated.take();
        }
    }

    /// Makes the next name of generated code come from a fresh read of the perf map.
    pub fn forget_perf_map(&mut self) {
        self.perf_map.take();
    }

    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.regions.values().map(|region| &region.mapping)
    }

    pub fn code_mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.mappings().filter(|mapping| mapping.executable)
    }

    pub fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        self.region_at(address).map(|region| &region.mapping)
    }

    /// The region that holds the address, or else the next.
    fn region_from(&self, address: u64) -> Option<&Region> {
        self.regions.range((Excluded(address), Unbounded)).next().map(|(_, region)| region)
    }

    fn region_at(&self, address: u64) -> Option<&Region> {
        self.region_from(address).filter(|region| region.mapping.start <= address)
    }

    /// The mappings of the same file around this one, in order of address.
    pub fn parts_of<'a>(&'a self, mapping: &Mapping) -> Vec<&'a Mapping> {
        let before = self.regions.range(..mapping.end).rev().take(MAPPINGS_PER_BINARY);
        let near = before.chain(self.regions.range(mapping.end..).take(MAPPINGS_PER_BINARY));
        let mut parts: Vec<_> = near.map(|(_, region)| &region.mapping).filter(|m| m.is_same_file(mapping)).collect();
        parts.sort_by_key(|part| part.start);
        parts
    }

    /// The first page of the file behind a mapping, as the target has it. It holds the headers and the build id.
    pub fn first_page(&self, mapping: &Mapping) -> Option<Vec<u8>> {
        self.bytes(
            self.parts_of(mapping).iter().rfind(|part| part.offset == 0 && part.start <= mapping.start)?.start,
            4096,
        )
    }

    /// The file behind a mapping as far as it is loaded: unwind data and exported names, but no symbol table.
    fn image(&self, mapping: &Mapping) -> Option<Bytes> {
        let parts: Vec<_> = self.parts_of(mapping).into_iter().filter(|part| part.readable).collect();
        let end = |part: &Mapping| part.offset.saturating_add(part.end - part.start);
        let length = parts.iter().map(|part| end(part)).max().filter(|&length| length <= LARGEST_IMAGE)?;
        let mut image = vec![0; length as usize];
        for part in parts {
            let length = self.read(part.start, &mut image[part.offset as usize..end(part) as usize]);
            // A core file holds a binary's headers, and none of its code.
            (length > 0 || !part.executable).then_some(())?;
        }
        image.starts_with(b"\x7fELF").then(|| Arc::new(image) as Bytes)
    }

    /// The module whose code is at the address, read now if nobody has asked before.
    pub fn module_at(&self, address: u64) -> Option<&Loaded> {
        let region =
            self.region_at(address).filter(|region| region.mapping.executable && is_binary(&region.mapping))?;
        region.loaded.get_or_init(|| self.load(&region.mapping)).as_ref().ok()
    }

    fn load(&self, mapping: &Mapping) -> Result<Loaded, Name> {
        let module = self.modules.get(mapping, || {
            let (bytes, lacks) =
                match mapping.is_file().then(|| self.origin.file(mapping, &|| self.first_page(mapping))) {
                    Some(Ok(bytes)) => (bytes, None),
                    // Its pages would come from the same storage.
                    Some(Err(reason)) if sys::files::is_stuck(&mapping.path) => return Err(reason),
                    Some(Err(reason)) => (self.image(mapping).ok_or_else(|| reason.clone())?, Some(reason)),
                    None => (self.image(mapping).ok_or("could not be read")?, None),
                };
            Module::new(bytes, mapping, self.origin.debug_files(), lacks)
        })?;
        let bias = module.bias(mapping).ok_or("does not fit its mapping")?;
        Ok(Loaded { module, bias })
    }

    /// What is amiss with the modules that were needed so far, in words for the user.
    pub fn problems(&self) -> Vec<String> {
        let problem = |region: &Region| {
            let path = region.mapping.path.display();
            match region.loaded.get()? {
                // Generated code may live in a file that is no binary.
                Err(_) if region.mapping.path.to_string_lossy().starts_with("/memfd:") => None,
                Err(reason) => Some(format!("{path} {reason}; its frames have no names or unwind data")),
                Ok(loaded) => Some(format!("{path} {}", loaded.module.problem()?)),
            }
        };
        let mut problems: Vec<_> = self.regions.values().filter_map(problem).collect();
        problems.dedup();
        problems
    }

    /// Appends the functions at a frame's address: those that were inlined there, then the one that holds them.
    pub fn name(&self, raw: &RawFrame, frames: &mut Vec<Frame>) {
        let address = raw.address();
        if let Some(named) = self.generated.get().filter(|_| raw.site != 0).and_then(|it| it.as_ref()?.frames(raw.site))
        {
            return frames.extend(named.iter().map(|frame| Frame { found_by: raw.found_by, ..frame.clone() }));
        } else if let Some(Loaded { module, bias }) = self.module_at(address) {
            let offset = Some(raw.pc.wrapping_sub(*bias));
            let named = module.frames_at(address.wrapping_sub(*bias));
            if raw.is_unplaced() {
                let function = |frame: &Frame| Frame { offset, found_by: raw.found_by, line: None, ..frame.clone() };
                return frames.extend(named.last().map(function));
            }
            return frames.extend(named.iter().map(|frame| Frame { offset, found_by: raw.found_by, ..frame.clone() }));
        }
        let mut frame = match self.mapping_at(address) {
            Some(mapping) if is_binary(mapping) => {
                let offset = raw.pc.wrapping_sub(mapping.start).wrapping_add(mapping.offset);
                Frame::native(module::name_of(mapping), offset, raw.found_by)
            }
            Some(mapping) if mapping.executable => Frame::native("[jit]".into(), raw.pc, raw.found_by),
            _ => Frame::native("[unknown]".into(), raw.pc, raw.found_by),
        };
        frame.function = self.generated_at(address).map(|symbol| symbol.name.as_str().into());
        frames.push(frame);
    }

    /// Begins to read these frames' debug data on another processor, if there is one.
    pub fn prepare_names(&self, frames: &[RawFrame]) {
        let place = |raw: &RawFrame| {
            self.module_at(raw.address()).map(|at| (at.module.clone(), raw.address().wrapping_sub(at.bias)))
        };
        let places: Vec<_> = frames.iter().filter_map(place).collect();
        if std::thread::available_parallelism().is_ok_and(|processors| processors.get() > 1) {
            let name = move || places.into_iter().for_each(|(module, address)| drop(module.frames_at(address)));
            let _ = std::thread::Builder::new().spawn(name);
        }
    }

    fn generated_at(&self, address: u64) -> Option<&Symbol> {
        let parse = |file: Bytes| Some(PerfMap::parse((*file).as_ref())).filter(|_| !file.has_changed());
        let read = || self.origin.perf_map().and_then(parse).unwrap_or_default().into();
        self.is_code(address).then(|| self.perf_map.get_or_init(read).function_at(address))?
    }

    /// The global variable at an address, as `name` or `name+0x28`.
    pub fn variable_at(&self, address: u64) -> Option<String> {
        // Variables lie after their module's code, partly in anonymous memory.
        let before = self.regions.range(..=address).rev().take(MAPPINGS_PER_BINARY).map(|(_, region)| &region.mapping);
        let code = before.into_iter().find(|mapping| mapping.executable && mapping.is_file())?;
        let Loaded { module, bias } = self.module_at(code.start)?;
        let address = address.wrapping_sub(*bias);
        let segments = &module.binary.elf.segments;
        segments.iter().find(|segment| address.wrapping_sub(segment.address) < segment.memory_size)?;
        let symbol = module.binary.object_at(address)?;
        Some(match (symbols::demangle(&symbol.name), address.wrapping_sub(symbol.address)) {
            (name, 0) => name,
            (name, offset) => format!("{name}+{offset:#x}"),
        })
    }

    /// The modules whose file names pass a test, in order of address.
    pub fn modules_named(&self, is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = &Loaded> {
        let wanted = self.code_mappings().filter(move |m| m.is_file() && is_wanted(&module::name_of(m)));
        wanted.filter_map(|mapping| self.module_at(mapping.start))
    }
}

fn is_binary(mapping: &Mapping) -> bool {
    (mapping.is_file() && !mapping.is_device()) || mapping.path.as_os_str() == "[vdso]"
}

impl Memory for AddressSpace {
    /// Stops short of a device's memory, where a read can have effects.
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let end = address.saturating_add(buffer.len() as u64);
        let touched = self.regions.range((Excluded(address), Unbounded)).map(|(_, region)| &region.mapping);
        let device = touched.take_while(|mapping| mapping.start < end).find(|mapping| mapping.is_device());
        match device.map_or(end, |device| device.start).saturating_sub(address) as usize {
            0 => 0,
            length => self.origin.read(address, &mut buffer[..length]),
        }
    }
}

impl runtimes::Space for AddressSpace {
    fn binary_at(&self, address: u64) -> Option<(&Binary, u64)> {
        self.module_at(address).map(|loaded| (&loaded.module.binary, loaded.bias))
    }

    fn binary_named(&self, file_name: &str) -> Option<(&Binary, u64)> {
        let is_it = |mapping: &&Mapping| mapping.path.file_name().is_some_and(|name| name == file_name);
        self.binary_at(self.code_mappings().find(is_it)?.start)
    }

    fn name_frame(&self, raw: &RawFrame, frames: &mut Vec<Frame>) {
        self.name(raw, frames);
    }

    fn name_variable(&self, address: u64) -> Option<String> {
        self.variable_at(address)
    }
}

impl Code for AddressSpace {
    fn is_code(&self, address: u64) -> bool {
        // A scan asks about every word on a stack, and few are addresses at all.
        let may_be_one = address != 0 && matches!(address as i64 >> 56, 0 | -1);
        may_be_one && self.mapping_at(address).is_some_and(|mapping| mapping.executable)
    }

    fn is_generated(&self, address: u64) -> bool {
        self.is_code(address) && self.module_at(address).is_none()
    }

    fn instructions(&self, address: u64, buffer: &mut [u8]) -> usize {
        let Some(Loaded { module, bias }) = self.module_at(address) else {
            return if self.is_code(address) { self.read(address, buffer) } else { 0 };
        };
        let bytes = module.binary.elf.loaded_bytes(address.wrapping_sub(*bias)).unwrap_or_default();
        module.binary.if_unchanged(Some(model::MemoryCopy { start: 0, bytes }.read(0, buffer))).unwrap_or(0)
    }

    fn pointer_at(&self, address: u64) -> Option<u64> {
        self.u64(address)
    }

    fn cfi(&self, address: u64) -> Option<Cfi> {
        let Loaded { module, bias } = self.module_at(address)?;
        module.cfi(address, *bias)
    }

    fn runtime_frame(&self, address: u64) -> Option<RuntimeFrame> {
        let Loaded { module, bias } = self.module_at(address)?;
        Some(match module.binary.go_frame(address.wrapping_sub(*bias))? {
            GoFrame::Sized(size) => RuntimeFrame::Sized(size),
            GoFrame::Outermost => RuntimeFrame::Outermost,
            GoFrame::SwitchesStack => RuntimeFrame::SwitchesStack,
        })
    }

    fn run_at(&self, registers: &Registers, is_interrupted: bool, stack: &dyn Memory) -> Option<Run> {
        self.is_generated(registers.pc()?).then_some(())?;
        let generated = self.generated.get_or_init(|| runtimes::ALL.generated_code(self)).as_ref()?;
        generated.walk(self, registers, is_interrupted, stack)
    }

    fn function_start(&self, address: u64) -> Option<u64> {
        match self.module_at(address) {
            Some(Loaded { module, bias }) => {
                Some(module.function_at(address.wrapping_sub(*bias))?.address.wrapping_add(*bias))
            }
            None => Some(self.generated_at(address)?.address),
        }
    }

    fn end(&self) -> u64 {
        self.regions.last_key_value().map_or(0, |(&end, _)| end)
    }

    fn entry_point(&self, address: u64) -> Option<u64> {
        let Loaded { module, bias } = self.module_at(address)?;
        Some(module.binary.elf.entry).filter(|&entry| entry != 0).map(|entry| entry.wrapping_add(*bias))
    }
}
