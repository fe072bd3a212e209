//! Everything that is read from Python besides frames. None of it is a secret: names, ids and counts only.

use model::Memory;
use model::python::{Counter, Gil, PythonProcess, PythonThread};
use rustc_hash::FxHashMap;

use crate::code::Frame;
use crate::interpreter::{Interpreter, ThreadState};
use crate::object::Heap;
use crate::surveyor::{Seen, Surveyor};

/// The variables that count a loop's progress, with or without one of [`COUNTER_PREFIXES`] and [`COUNTER_SUFFIXES`].
const COUNTERS: [&str; 8] = ["step", "steps", "epoch", "iteration", "iter", "it", "batch", "round"];
const COUNTER_PREFIXES: [&str; 6] = ["global_", "train_", "cur_", "current_", "micro_", "completed_"];
const COUNTER_SUFFIXES: [&str; 5] = ["_idx", "_index", "_num", "_id", "_i"];
const MOST_COUNTERS: usize = 8;

/// How many of a thread's frames, from each end, are searched for counters.
const COUNTED_DEPTH: usize = 32;

pub struct Survey {
    /// Its `module` and `tasks` are left to the caller. The pids in it, and in each thread's wait, are as the process sees them.
    pub process: PythonProcess,
    /// One for each [`Seen`], in order.
    pub threads: Vec<PythonThread>,
    /// The wanted variables of `os.environ`, which holds those set since the start too.
    pub environment: Vec<(String, String)>,
}

impl Interpreter {
    /// Whether the cycle collector of the thread's interpreter is at work.
    pub fn is_collecting(&self, memory: &dyn Memory, state: &ThreadState) -> bool {
        let layout = &self.layout;
        let base = if layout.runtime_gc == 0 { state.interpreter } else { self.runtime };
        memory.u32(base.wrapping_add(layout.runtime_gc + layout.interpreter_gc + layout.gc_collecting)) == Some(1)
    }

    pub fn holds_gil(&self, memory: &dyn Memory, state: &ThreadState) -> bool {
        self.gil(&Heap::new(memory, &self.layout), state.interpreter)
            .is_some_and(|gil| gil.holder == Some(state.address))
    }

    fn gil(&self, heap: &Heap, interpreter: u64) -> Option<GilState> {
        let layout = &self.layout;
        let address = match layout.minor {
            ..=11 => self.runtime.wrapping_add(layout.runtime_gil),
            _ => heap.pointer(interpreter, layout.interpreter_gil)?,
        };
        let is_locked = heap.int(address, layout.gil_locked)? == 1;
        Some(GilState { address, holder: heap.pointer(address, layout.gil_holder).filter(|_| is_locked) })
    }
}

#[derive(Clone, Copy)]
struct GilState {
    address: u64,
    /// A thread state.
    holder: Option<u64>,
}

impl Surveyor<'_> {
    pub fn survey(&self, variables: &[&str]) -> Survey {
        let mut gils = FxHashMap::default();
        let thread = |(thread, frames): (&Seen, &[&Frame])| {
            let interpreter = thread.state.interpreter;
            let gil = gils.entry(interpreter).or_insert_with(|| self.interpreter.gil(&self.heap, interpreter));
            self.thread(thread, frames, *gil)
        };
        Survey {
            threads: self.stacks().map(thread).collect(),
            process: PythonProcess {
                version: self.interpreter.version.to_string(),
                pools: self.pools(),
                ..PythonProcess::default()
            },
            environment: self.environment(variables).unwrap_or_default(),
        }
    }

    fn thread(&self, thread: &Seen, frames: &[&Frame], gil: Option<GilState>) -> PythonThread {
        let gil = gil.and_then(|gil| match thread.futex {
            // The GIL's mutexes and condition variables are inside it.
            Some(futex) if futex.wrapping_sub(gil.address) < self.heap.layout.gil_size => Some(Gil::Waits),
            _ => (gil.holder == Some(thread.state.address)).then_some(Gil::Holds),
        });
        PythonThread {
            name: self.thread_name(thread.state.ident),
            daemon: self.is_daemon(thread.state.ident).unwrap_or(false),
            gil,
            wait: self.wait(thread, frames).filter(|_| gil.is_none()),
            collective: None,
            counters: self.counters(frames),
        }
    }

    pub fn counters(&self, frames: &[&Frame]) -> Vec<Counter> {
        let is_near_an_end = |index: usize| index < COUNTED_DEPTH || frames.len() - index <= COUNTED_DEPTH;
        let mut counters = Vec::new();
        for (index, frame) in frames.iter().enumerate() {
            if !is_near_an_end(index) || frame.is_standard_library() || frame.code.file.contains("-packages/torch/") {
                continue;
            }
            for (name, object) in self.heap.variables_named(frame, is_counter) {
                let value = self
                    .heap
                    .number(object)
                    .filter(|_| self.heap.is_named(object, "int") && self.heap.still_runs(frame));
                counters.extend(value.map(|value| Counter { function: frame.code.function.clone(), name, value }));
            }
        }
        counters.truncate(MOST_COUNTERS);
        counters
    }
}

fn is_counter(name: &str) -> bool {
    let stem = COUNTER_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    let stem = COUNTER_SUFFIXES.iter().find_map(|suffix| stem.strip_suffix(suffix)).unwrap_or(stem);
    // A bare `steps` is how many there will be.
    COUNTERS.contains(&stem) && name != "steps"
}
