//! The objects that some frames can get at, the nearest first.
//!
//! A global counts if some code that was reached names it. Where in doubt, the walk reaches too much.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::code::Frame;
use crate::object::{Heap, flag};
use crate::surveyor::Surveyor;

const MOST_OBJECTS: usize = 20_000;
const IS_COLLECTED: u64 = 1 << 14;
const IS_ON_HEAP: u64 = 1 << 9;
/// These lead to every thread and every module, and no program gets at its data through them.
const BARRED: [&str; 3] = ["sys", "threading", "builtins"];
/// Their frames are not walked.
const OPAQUE: [&str; 4] = ["generator", "coroutine", "async_generator", "frame"];
/// The modules whose C types keep their references in their own structure, or in a container that is read.
const PLAIN_MODULES: [&str; 16] = [
    "_abc",
    "_contextvars",
    "_io",
    "_queue",
    "_ssl",
    "_struct",
    "_thread",
    "collections",
    "functools",
    "itertools",
    "operator",
    "os",
    "re",
    "sys",
    "types",
    "weakref",
];

pub struct Reach<'a> {
    heap: &'a Heap<'a>,
    follows_code: bool,
    seen: FxHashSet<u64>,
    queue: VecDeque<u64>,
    /// Names are interned, so an address stands for one.
    names: FxHashSet<u64>,
    /// The globals that nothing has named yet.
    unnamed: FxHashMap<u64, Vec<u64>>,
    /// False once it has met something that it cannot see into, or its limit.
    pub is_whole: bool,
}

impl<'a> Reach<'a> {
    /// Unless it `follows_code`, it enters no function and no class, and gives the frames' own strings too.
    pub fn new(surveyor: &'a Surveyor, follows_code: bool) -> Self {
        let heap = &surveyor.heap;
        let seen = BARRED.iter().filter_map(|name| heap.body(surveyor.module(name)?, 0)).collect();
        let (queue, names, unnamed) = Default::default();
        Self { heap, follows_code, seen, queue, names, unnamed, is_whole: true }
    }

    pub fn add(&mut self, object: u64) {
        if self.seen.len() >= MOST_OBJECTS {
            self.is_whole = false;
        } else if self.seen.insert(object) {
            self.queue.push_back(object);
        }
    }

    fn add_all(&mut self, objects: impl IntoIterator<Item = u64>) {
        objects.into_iter().for_each(|object| self.add(object));
    }

    pub fn add_frame(&mut self, frame: &Frame) {
        let heap = self.heap;
        self.add_all(heap.variables(frame).into_iter().map(|variable| variable.1));
        self.add_all(heap.stack_room(frame).into_iter().flatten().filter(|&value| heap.is_object(value)));
        if self.follows_code || !frame.is_standard_library() {
            self.add(frame.code.address);
            self.add_namespace(heap.pointer(frame.address, heap.layout.frame_globals));
        }
    }

    fn add_namespace(&mut self, dict: Option<u64>) {
        let entries = dict.filter(|&dict| self.seen.insert(dict)).and_then(|dict| self.heap.entries(dict));
        for (name, value) in entries.into_iter().flatten() {
            if self.names.contains(&name) { self.add(value) } else { self.unnamed.entry(name).or_default().push(value) }
        }
    }

    fn enter(&mut self, object: u64) -> Option<()> {
        let (heap, layout) = (self.heap, self.heap.layout);
        let class = heap.type_of(object)?;
        match class.name.as_str() {
            "str" | "int" | "bytes" | "float" | "NoneType" | "bool" => {}
            "module" => self.add_namespace(heap.body(object, 0)),
            "code" => {
                let constants = if layout.minor <= 10 { layout.code_bytecode + 8 } else { layout.object_body + 8 };
                let inner = heap.items(heap.word(object, constants)?)?;
                let kind = if self.follows_code { "code" } else { "str" };
                self.add_all(inner.into_iter().filter(|&constant| heap.is_named(constant, kind)));
                for name in heap.items(heap.word(object, constants + 8)?)? {
                    self.names.insert(name);
                    let values = self.unnamed.remove(&name);
                    self.add_all(values.into_iter().flatten());
                }
            }
            "function" if self.follows_code => {
                let (code, globals) = if layout.minor <= 9 { (0, 1) } else { (4, 0) };
                // Its defaults stand before its closure.
                let held = heap.words(object.wrapping_add(layout.function_closure - 16), 3)?;
                self.add_all(held.into_iter().filter(|&it| it != 0).chain(heap.body(object, code)));
                self.add_namespace(heap.body(object, globals));
            }
            "function" => self.add_all(heap.closure(object)),
            _ if class.flags & flag::TYPE != 0 => {
                if self.follows_code && heap.type_at(object)?.flags & IS_ON_HEAP != 0 {
                    // `tp_dict` and `tp_bases`.
                    let at = layout.type_dict_offset;
                    self.add_all([at - 24, at + 48].into_iter().filter_map(|offset| heap.pointer(object, offset)));
                }
            }
            _ if class.flags & IS_COLLECTED == 0 => {}
            _ => self.enter_instance(object, class.address),
        }
        Some(())
    }

    fn enter_instance(&mut self, object: u64, class: u64) {
        let heap = self.heap;
        let base = |&class: &u64| heap.pointer(class, heap.layout.type_dict_offset - 32);
        for class in std::iter::successors(Some(class), base).take(64).filter_map(|class| heap.type_at(class)) {
            let module = class.name.split_once('.').map(|(module, _)| module);
            let is_foreign = class.flags & IS_COLLECTED != 0 && module.is_some_and(|it| !PLAIN_MODULES.contains(&it));
            self.is_whole &= !is_foreign && !OPAQUE.contains(&&*class.name);
        }
        self.add(class);
        self.add_all(heap.members(object).into_iter().flatten());
        self.add_all(heap.entries(object).into_iter().flatten().flat_map(|(key, value)| [key, value]));
        self.add_all(heap.attributes(object).into_iter().flatten().map(|attribute| attribute.1));
        if heap.expect(object, flag::DICT | flag::LIST | flag::TUPLE).is_none() {
            self.add_all(heap.referents(object));
        }
    }
}

impl Iterator for Reach<'_> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        let object = self.queue.pop_front()?;
        self.enter(object);
        Some(object)
    }
}
