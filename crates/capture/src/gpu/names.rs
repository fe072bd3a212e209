//! Turns the ids in a probe's arena into names and stacks.

use std::sync::Arc;

use model::gpu::{CallStack, WorkKind};
use model::{Bytes, FoundBy, Frame, Name};
use probe::client::Memory;
use probe::shared::arena::{CUT, NativeFrame, PythonFrame};
use probe::shared::calls::{Direction, Entry, Task};
use probe::shared::ring::Word;
use python::{Native, Slot, weave};
use rustc_hash::FxHashMap;
use symbols::{Elf, Files};
use sys::files::Root;
use sys::proc::Mapping;
use unwind::RawFrame;

use super::process::LIBRARY;
use crate::space::{AddressSpace, DebugFiles, FirstPage, Modules, Origin};

const PAGE: u64 = 4096;
const MOST_STACK_WORDS: usize = 4096;

/// The files that the probe listed. A mapping's inode holds the start of the build id that the file must have.
struct ListedFiles(Arc<DebugFiles>);

const NO_BUILD_ID: u64 = 1;

impl model::Memory for ListedFiles {
    fn read(&self, _: u64, _: &mut [u8]) -> usize {
        0
    }
}

impl Origin for ListedFiles {
    fn file(&self, mapping: &Mapping, _: FirstPage) -> Result<Bytes, String> {
        let is_same = |bytes: &Bytes| {
            let start = Elf::parse(bytes.clone()).ok().and_then(|elf| elf.build_id?.first_chunk().copied());
            start.map_or(NO_BUILD_ID, u64::from_le_bytes) == mapping.inode
        };
        self.0.candidates(&mapping.path).flatten().find(is_same).ok_or("is missing, or has been rebuilt".into())
    }

    fn debug_files(&self) -> Arc<dyn Files> {
        self.0.clone()
    }
}

pub struct Names {
    memory: Arc<Memory>,
    space: AddressSpace,
    /// The newest module that `space` has.
    listed: u64,
    texts: FxHashMap<u32, Name>,
    kernels: FxHashMap<u32, Name>,
    indexes: FxHashMap<u32, u32>,
    /// The probe has a stack for each instruction, and several of them may be on one line.
    distinct: FxHashMap<CallStack, u32>,
    pub stacks: Vec<CallStack>,
}

impl Names {
    pub fn new(memory: Arc<Memory>, root: Option<Root>, modules: Arc<Modules>) -> Self {
        let space = AddressSpace::new(
            Arc::new(ListedFiles(Arc::new(DebugFiles { root: root.map(Arc::new), servers: None }))),
            modules,
        );
        let (texts, kernels, indexes, distinct, stacks) = Default::default();
        Self { memory, space, listed: 0, texts, kernels, indexes, distinct, stacks }
    }

    pub fn problems(&self) -> Vec<String> {
        let mut problems = self.space.problems();
        if let dropped @ 1.. = self.memory.shared().header.kept.dropped_stacks.get() {
            problems.push(format!("the probe's store of stacks is full, so {dropped} calls have none"));
        }
        problems
    }

    pub fn text(&mut self, id: u32) -> Name {
        self.texts.entry(id).or_insert_with(|| self.memory.text(id).unwrap_or_default().into()).clone()
    }

    pub fn kernel(&mut self, id: u32) -> Name {
        let demangled = || self.memory.text(id).map_or("[unnamed]".into(), |name| symbols::demangle(&name).into());
        self.kernels.entry(id).or_insert_with(demangled).clone()
    }

    /// What a call queues, named as Kineto names it.
    pub fn work(&mut self, entry: &Entry, subject: u32) -> Option<(WorkKind, Name)> {
        let (kind, name) = match entry.task()? {
            Task::Kernel => return Some((WorkKind::Kernel, self.kernel(subject))),
            Task::Graph => (WorkKind::Graph, "CUDA graph"),
            Task::Copy(Direction::HtoD) => (WorkKind::Copy, "Memcpy HtoD"),
            Task::Copy(Direction::DtoH) => (WorkKind::Copy, "Memcpy DtoH"),
            Task::Copy(Direction::DtoD) => (WorkKind::Copy, "Memcpy DtoD"),
            Task::Copy(Direction::PtoP) => (WorkKind::Copy, "Memcpy PtoP"),
            Task::Copy(Direction::Unknown) => (WorkKind::Copy, "Memcpy"),
            Task::Memset => (WorkKind::Memset, "Memset"),
            Task::HostFunction => (WorkKind::HostFunction, "host function"),
            Task::Wait | Task::WaitEvent => (WorkKind::Wait, entry.name()),
            Task::Free => (WorkKind::Free, entry.name()),
            Task::Other => (WorkKind::Other, entry.name()),
        };
        Some((kind, name.into()))
    }

    /// An index into `stacks`.
    pub fn stack_index(&mut self, id: u32) -> u32 {
        if let Some(&index) = self.indexes.get(&id) {
            return index;
        }
        let stack = self.read_stack(id).unwrap_or_default();
        let index = *self.distinct.entry(stack).or_insert_with_key(|stack| {
            self.stacks.push(stack.clone());
            self.stacks.len() as u32 - 1
        });
        self.indexes.insert(id, index);
        index
    }

    pub fn stack(&mut self, id: u32) -> &CallStack {
        let index = self.stack_index(id);
        &self.stacks[index as usize]
    }

    fn list_modules(&mut self) {
        let newest = &self.memory.shared().header.kept.modules;
        if std::mem::replace(&mut self.listed, newest.get()) == self.listed {
            return;
        }
        let items: Vec<_> = self.memory.list(newest).filter_map(<[_]>::first_chunk).collect();
        for [start, end, offset, path, build_id] in items.into_iter().rev().map(|item| item.each_ref().map(Word::get)) {
            let mapping = Mapping {
                start: start - start % PAGE,
                end,
                offset: offset - offset % PAGE,
                readable: true,
                executable: true,
                inode: build_id.max(NO_BUILD_ID),
                path: self.memory.text(path as u32).unwrap_or_default().into(),
                ..Mapping::default()
            };
            if self.space.mapping_at(start) != Some(&mapping) {
                self.space.insert(mapping);
            }
        }
    }

    fn read_stack(&mut self, id: u32) -> Option<CallStack> {
        self.list_modules();
        let (detail, body) = self.memory.shared().arena.item(id)?;
        let words: Vec<u64> = body.iter().take(MOST_STACK_WORDS).map(Word::get).collect();
        let (native, python) = words.split_at_checked((detail & !CUT) as usize)?;
        let complete = detail & CUT == 0;

        let (mut named, mut sp) = (Vec::new(), 0);
        for NativeFrame { return_address: pc, size } in native.iter().copied().map(NativeFrame::from_word) {
            let mut frames = Vec::new();
            self.space.name(&RawFrame::new(pc, sp, FoundBy::Cfi, true), &mut frames);
            // The probe's own frames lie under a callback and under the legacy runtime.
            frames.retain(|frame| !frame.module.starts_with(LIBRARY));
            named.push((sp, frames));
            sp += size;
        }
        let python: Vec<_> = python.as_chunks().0.iter().copied().map(PythonFrame::from_words).collect();
        let runs: Vec<_> = python.split_inclusive(|frame| frame.is_entry).collect();
        let natives = named.iter().map(|(sp, frames)| Native {
            sp: *sp,
            function: frames.last().and_then(|frame| frame.function.as_deref()),
        });
        let mut frames = Vec::new();
        for slot in weave(&natives.collect::<Vec<_>>(), complete, &vec![None; runs.len()]).order {
            match slot {
                Slot::Native(index) => frames.append(&mut named[index].1),
                Slot::Run(index) => frames.extend(runs[index].iter().map(|frame| {
                    Frame::python(
                        self.text(frame.function),
                        self.text(frame.file),
                        Some(frame.line).filter(|&line| line != 0),
                    )
                })),
            }
        }
        Some(CallStack { complete, frames: frames.into() })
    }
}
