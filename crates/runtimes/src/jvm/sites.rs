//! Numbers for the places in Java code that walks have met, and the frames at each.

use std::sync::Arc;

use model::{FoundBy, Frame, Stack};
use python::Pages;
use rustc_hash::FxHashMap;

use super::blob::Blob;
use super::method::Method;
use super::tables::Vm;

pub const STUBS: &str = "[jvm]";
/// Later places have no names.
const MOST_SITES: usize = 1 << 18;
const MOST_CACHED: usize = 1 << 18;

#[derive(Default)]
pub struct Sites {
    frames: Vec<Stack>,
    numbers: FxHashMap<Stack, u32>,
    methods: FxHashMap<u64, Arc<Method>>,
    by_pc: FxHashMap<u64, Arc<Blob>>,
    by_start: FxHashMap<u64, Arc<Blob>>,
    interpreted: FxHashMap<(u64, u64), u32>,
    compiled: FxHashMap<(u64, i64), u32>,
}

impl Sites {
    pub fn frames(&self, site: u32) -> Option<Stack> {
        self.frames.get(site.checked_sub(1)? as usize).cloned()
    }

    fn number(&mut self, frames: Stack) -> u32 {
        if self.by_pc.len().max(self.interpreted.len()).max(self.compiled.len()) > MOST_CACHED {
            *self = Self {
                frames: std::mem::take(&mut self.frames),
                numbers: std::mem::take(&mut self.numbers),
                ..Self::default()
            };
        }
        if self.frames.len() < MOST_SITES && !self.numbers.contains_key(&frames) {
            self.frames.push(frames.clone());
            self.numbers.insert(frames.clone(), self.frames.len() as u32);
        }
        self.numbers.get(&frames).copied().unwrap_or(0)
    }

    fn method(&mut self, vm: Vm, address: u64) -> Option<Arc<Method>> {
        let constant_part = vm.pointer(address, "Method::_constMethod")?;
        if self.methods.get(&address).is_none_or(|known| known.constant_part != constant_part) {
            self.methods.insert(address, Method::read(vm, constant_part)?.into());
        }
        self.methods.get(&address).cloned()
    }

    /// Nothing unless `bytecode` points into the method.
    pub fn interpreted(&mut self, vm: Vm, method: u64, bytecode: u64) -> Option<u32> {
        if let Some(&site) = self.interpreted.get(&(method, bytecode)) {
            return Some(site);
        }
        let found = self.method(vm, method)?;
        let is_native = found.bytecodes.is_empty();
        let index = found.bytecodes.contains(&bytecode).then(|| (bytecode - found.bytecodes.start) as u32);
        (index.is_some() || (is_native && [0, found.bytecodes.start].contains(&bytecode))).then_some(())?;
        let site = self.number([found.frame(index, false)].into());
        self.interpreted.insert((method, bytecode), site);
        Some(site)
    }

    pub fn blob_at(&mut self, vm: Vm, pc: u64) -> Option<Arc<Blob>> {
        if let Some(blob) = self.by_pc.get(&pc).filter(|blob| blob.is_current(vm)) {
            return Some(blob.clone());
        }
        let start = Blob::start_of(vm, pc)?;
        if self.by_start.get(&start).is_none_or(|blob| blob.compiled.is_none() || !blob.is_current(vm)) {
            self.by_start.insert(start, Blob::read(vm.tables.over(&Pages::new(vm.memory)), start)?.into());
        }
        let blob = self.by_start.get(&start).filter(|blob| blob.code.contains(&pc))?;
        self.by_pc.insert(pc, blob.clone());
        Some(blob.clone())
    }

    pub fn stub(&mut self, name: &str) -> u32 {
        let frame =
            Frame { function: Some(name.into()), offset: None, ..Frame::native(STUBS.into(), 0, FoundBy::CodeCache) };
        self.number([frame].into())
    }

    pub fn in_blob(&mut self, vm: Vm, blob: &Blob, pc: u64, is_described_throughout: bool) -> Option<u32> {
        let Some(compiled) = &blob.compiled else { return Some(self.stub(&blob.name)) };
        if let Some(&site) = self.compiled.get(&(pc, compiled.id)) {
            return Some(site);
        }
        let scopes = compiled.scopes_at(vm, pc, is_described_throughout)?;
        let frame = |(depth, &(method, index)): (usize, &_)| Some(self.method(vm, method)?.frame(index, depth > 0));
        let frames = scopes.iter().enumerate().rev().map(frame).collect::<Option<_>>()?;
        let site = self.number(frames);
        self.compiled.insert((pc, compiled.id), site);
        Some(site)
    }
}
