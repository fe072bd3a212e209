//! Finding out which CPython a process runs, and its threads.

use model::Memory;
use rustc_hash::FxHashSet;

use crate::dict::Entries;
use crate::layout::{Layout, Version};
use crate::object::{Heap, word_at};

/// The symbol of the state that all else hangs from. Even stripped builds export it.
pub const RUNTIME_SYMBOL: &str = "_PyRuntime";

/// From 3.10 on, an ELF section starts at the same address, for programs that export nothing.
pub const RUNTIME_SECTION: &str = ".PyRuntime";

const MOST_THREADS: usize = 1 << 17;
const MOST_INTERPRETERS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("Python {0} is not supported (3.8 to 3.15 are), so only native frames are shown")]
    Unsupported(String),
    #[error(
        "this Python is starting, exiting or of an unknown version (3.8 to 3.15 are supported), \
         so only native frames are shown"
    )]
    Unrecognised,
}

/// The CPython of one process. It stays valid in the children that the process forks.
#[derive(Clone, Debug)]
pub struct Interpreter {
    pub version: Version,
    pub layout: Layout,
    /// The address of `_PyRuntime`.
    pub runtime: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadState {
    pub address: u64,
    /// The `pthread_t`. See [`kernel_tid`](crate::kernel_tid).
    pub ident: u64,
    pub(crate) interpreter: u64,
}

impl Layout {
    /// This layout with the offsets that the interpreter publishes, from 3.13 on.
    fn with_published(mut self, memory: &dyn Memory, runtime: u64) -> Option<Self> {
        for (offset, position) in [
            (&mut self.runtime_interpreters, self.published_runtime_interpreters),
            (&mut self.interpreter_next, self.published_interpreter_next),
            (&mut self.interpreter_threads, self.published_interpreter_threads),
            (&mut self.interpreter_sys, self.published_interpreter_sys),
            (&mut self.interpreter_gil, self.published_interpreter_gil),
            (&mut self.interpreter_gc, self.published_interpreter_gc),
            (&mut self.gc_collecting, self.published_gc_collecting),
            (&mut self.thread_size, self.published_thread_size),
            (&mut self.thread_frame, self.published_thread_frame),
            (&mut self.thread_ident, self.published_thread_ident),
        ] {
            *offset = memory.u64(runtime.wrapping_add(position)).filter(|&offset| offset < 1 << 24)?;
        }
        Some(self)
    }
}

impl Interpreter {
    /// Recognises the interpreter whose [`RUNTIME_SYMBOL`] is at `runtime`, by its memory alone.
    pub fn attach(memory: &dyn Memory, runtime: u64) -> Result<Self, Error> {
        let head = memory.bytes(runtime, 24).ok_or(Error::Unrecognised)?;
        if head.starts_with(b"xdebugpy") {
            let [_, micro, minor, major, ..] = word_at(&head, 8).to_le_bytes();
            let version = Version { minor, micro, free_threaded: word_at(&head, 16) != 0 };
            let layout = Layout::of(minor, version.free_threaded).filter(|_| major == 3 && minor >= 13);
            let layout = layout.ok_or_else(|| Error::Unsupported(format!("{major}.{minor}.{micro}")))?;
            let layout = layout.with_published(memory, runtime).ok_or(Error::Unrecognised)?;
            return Ok(Self { version, layout, runtime });
        }
        // Older versions do not say what they are. Only the right layout leads to a `sys.hexversion` that names it.
        let confirmed = |minor: u8| {
            let version = Version { minor, micro: 0, free_threaded: false };
            let mut interpreter = Self { version, layout: Layout::of(minor, false)?, runtime };
            let heap = Heap::new(memory, &interpreter.layout);
            let number: u32 = heap.number(heap.get(interpreter.sys(&heap)?, "hexversion")?)?;
            let [_, micro, said_minor, major] = number.to_le_bytes();
            interpreter.version.micro = micro;
            ((major, said_minor) == (3, minor)).then_some(interpreter)
        };
        (8..=12).rev().find_map(confirmed).ok_or(Error::Unrecognised)
    }

    /// The interpreter states, newest first; the main one is last.
    fn interpreters(&self, heap: &Heap) -> Vec<u64> {
        let first = heap.pointer(self.runtime, self.layout.runtime_interpreters);
        let next = |&state: &u64| heap.pointer(state, self.layout.interpreter_next);
        let mut seen = FxHashSet::default();
        std::iter::successors(first, next).take_while(|&state| seen.insert(state)).take(MOST_INTERPRETERS).collect()
    }

    /// The dictionary of the main interpreter's `sys`.
    pub(crate) fn sys(&self, heap: &Heap) -> Option<u64> {
        heap.pointer(*self.interpreters(heap).last()?, self.layout.interpreter_sys)
    }

    /// The entries of `sys.modules`.
    pub(crate) fn modules(&self, heap: &Heap) -> Entries {
        self.sys(heap).and_then(|sys| heap.entries(heap.get(sys, "modules")?)).unwrap_or_default()
    }

    /// The thread states, newest first. A thread has one for each subinterpreter that it has entered.
    pub fn threads(&self, memory: &dyn Memory) -> Vec<ThreadState> {
        let heap = Heap::new(memory, &self.layout);
        let mut threads = Vec::new();
        for interpreter in self.interpreters(&heap) {
            // The list breaks under us when a thread exits.
            let start = threads.len();
            for _ in 0..4 {
                threads.truncate(start);
                if self.list_threads(&heap, interpreter, &mut threads).is_some() {
                    break;
                }
            }
        }
        threads
    }

    fn list_threads(&self, heap: &Heap, interpreter: u64, threads: &mut Vec<ThreadState>) -> Option<()> {
        let layout = &self.layout;
        let mut seen = FxHashSet::default();
        let mut address = heap.word(interpreter, layout.interpreter_threads)?;
        while address != 0 && threads.len() < MOST_THREADS {
            let head = heap.memory.bytes(address, layout.thread_ident as usize + 8)?;
            (word_at(&head, layout.thread_interpreter) == interpreter && seen.insert(address)).then_some(())?;
            threads.push(ThreadState { address, ident: word_at(&head, layout.thread_ident), interpreter });
            address = word_at(&head, layout.thread_next);
        }
        Some(())
    }
}
