//! The threads and modules of a Python process, as everything that reads its objects needs them.

use std::cell::OnceCell;

use model::Memory;
use model::python::Owner;
use rustc_hash::FxHashMap;

use crate::code::{Frame, Run};
use crate::dict::Entries;
use crate::interpreter::{Interpreter, ThreadState};
use crate::locks::Lock;
use crate::object::Heap;
use crate::thread_record::kernel_tid;

/// A thread state, with what the caller knows of its thread.
#[derive(Clone, Debug)]
pub struct Seen {
    pub state: ThreadState,
    /// The id to report the thread by.
    pub tid: u32,
    /// The address that the thread sleeps on, if it is in a futex call.
    pub futex: Option<u64>,
    /// Empty where the thread's frames were not read.
    pub runs: Vec<Run>,
}

/// A process's Python objects and frames at one look.
pub struct Surveyor<'a> {
    pub heap: Heap<'a>,
    pub threads: &'a [Seen],
    pub sys: Option<u64>,
    pub(crate) interpreter: &'a Interpreter,
    frames: Vec<Vec<&'a Frame>>,
    modules: Entries,
    /// The `threading.Thread` of each ident.
    objects: FxHashMap<u64, u64>,
    tids: FxHashMap<u64, u32>,
    entered: OnceCell<Vec<(Lock, u32)>>,
    pub(crate) handlers: OnceCell<Option<Vec<(u8, u64)>>>,
}

impl<'a> Surveyor<'a> {
    /// `threads` holds every live thread state. Objects are small, so `memory` had better be cached by pages.
    pub fn new(interpreter: &'a Interpreter, memory: &'a dyn Memory, threads: &'a [Seen]) -> Self {
        let heap = Heap::new(memory, &interpreter.layout);
        let mut surveyor = Self {
            sys: interpreter.sys(&heap),
            modules: interpreter.modules(&heap),
            frames: threads.iter().map(|thread| thread.runs.iter().flat_map(|run| &run.frames).collect()).collect(),
            tids: threads.iter().map(|thread| (thread.state.ident, thread.tid)).collect(),
            objects: FxHashMap::default(),
            entered: OnceCell::new(),
            handlers: OnceCell::new(),
            interpreter,
            heap,
            threads,
        };
        surveyor.objects = surveyor.thread_objects().unwrap_or_default();
        surveyor
    }

    /// Each thread with its frames, innermost first.
    pub fn stacks(&self) -> impl Iterator<Item = (&Seen, &[&'a Frame])> {
        self.threads.iter().zip(self.frames.iter().map(Vec::as_slice))
    }

    pub fn module(&self, name: &str) -> Option<u64> {
        self.heap.find(&self.modules, name)
    }

    /// Nothing for a live thread that is not among those read, having just started or left Python.
    pub fn owner(&self, ident: u64) -> Option<Owner> {
        let has_exited = || kernel_tid(self.heap.memory, ident).is_none().then_some(Owner::Exited);
        self.tids.get(&ident).map(|&tid| Owner::Thread(tid)).or_else(has_exited)
    }

    pub fn thread_name(&self, ident: u64) -> Option<String> {
        Some(self.heap.string(self.heap.attribute(*self.objects.get(&ident)?, "_name")?)?.to_string())
    }

    pub(crate) fn is_daemon(&self, ident: u64) -> Option<bool> {
        Some(self.heap.integer(self.heap.attribute(*self.objects.get(&ident)?, "_daemonic")?)? != 0)
    }

    /// The oldest thread that keeps the process from exiting, besides the one that is waiting to.
    pub fn thread_keeping_alive(&self) -> Option<u64> {
        let others =
            self.stacks().filter(|(_, frames)| !frames.iter().any(|frame| frame.is("/threading.py", "_shutdown")));
        others.map(|(thread, _)| thread.state.ident).filter(|&ident| self.is_daemon(ident) == Some(false)).last()
    }

    /// The threads that are inside a `with` block of this lock.
    pub fn inside_lock(&self, lock: Lock) -> Vec<u32> {
        let entered = self.entered.get_or_init(|| {
            let of_thread = |(thread, frames): (&Seen, _)| {
                let tid = thread.tid;
                self.heap.locks_entered(frames).into_iter().map(move |lock| (lock, tid))
            };
            self.stacks().flat_map(of_thread).collect()
        });
        let mut tids: Vec<u32> = entered.iter().filter(|entry| entry.0 == lock).map(|entry| entry.1).collect();
        tids.dedup();
        tids
    }

    fn thread_objects(&self) -> Option<FxHashMap<u64, u64>> {
        let active = self.heap.entries(self.heap.attribute(self.module("threading")?, "_active")?)?;
        Some(active.into_iter().filter_map(|(ident, thread)| Some((self.heap.number(ident)?, thread))).collect())
    }

    /// The wanted variables of `os.environ`.
    pub fn environment(&self, wanted: &[&str]) -> Option<Vec<(String, String)>> {
        let text = |object| Some(String::from_utf8_lossy(&self.heap.bytes_up_to(object, 256)?).into_owned());
        let variable = |(name, value)| Some((text(name).filter(|name| wanted.contains(&&**name))?, text(value)?));
        let entries = self.heap.entries(self.heap.attribute(self.module("os")?, "environ._data")?)?;
        Some(entries.into_iter().filter_map(variable).collect())
    }
}
