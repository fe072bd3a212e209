//! Everything that is read from Python besides frames. None of it is a secret: names, ids and counts only.

use std::cell::OnceCell;

use model::Memory;
use model::python::{Counter, Gil, Owner, PythonProcess, PythonThread};
use rustc_hash::FxHashMap;

use crate::dict::Entries;
use crate::locks::Lock;
use crate::object::Heap;
use crate::pages::Pages;
use crate::{Frame, Interpreter, Run, ThreadState, kernel_tid, torch};

/// The variables that count a loop's progress, with or without one of [`COUNTER_PREFIXES`] and [`COUNTER_SUFFIXES`].
const COUNTERS: [&str; 8] = ["step", "steps", "epoch", "iteration", "iter", "it", "batch", "round"];
const COUNTER_PREFIXES: [&str; 6] = ["global_", "train_", "cur_", "current_", "micro_", "completed_"];
const COUNTER_SUFFIXES: [&str; 5] = ["_idx", "_index", "_num", "_id", "_i"];
const MOST_COUNTERS: usize = 8;

/// How many of a thread's frames, from each end, are searched for counters.
const COUNTED_DEPTH: usize = 32;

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

pub struct Survey {
    /// Its `module` and `tasks` are left to the caller. The pids in it, and in each thread's wait, are as the process sees them.
    pub process: PythonProcess,
    /// One for each [`Seen`], in order.
    pub threads: Vec<PythonThread>,
    /// The rank and the world size that `torch.distributed` has.
    pub torch_rank: Option<(u32, u32)>,
    /// The wanted variables of `os.environ`, which holds those set since the start too.
    pub environment: Vec<(String, String)>,
}

pub(crate) struct Surveyor<'a> {
    pub heap: Heap<'a>,
    pub threads: &'a [Seen],
    pub sys: Option<u64>,
    frames: Vec<Vec<&'a Frame>>,
    modules: Entries,
    /// The `threading.Thread` of each ident.
    objects: FxHashMap<u64, u64>,
    tids: FxHashMap<u64, u32>,
    entered: OnceCell<Vec<(Lock, u32)>>,
}

impl Interpreter {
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

    /// `threads` holds every live thread state.
    pub fn survey(&self, memory: &dyn Memory, threads: &[Seen], variables: &[&str]) -> Survey {
        let pages = Pages::new(memory);
        let heap = Heap::new(&pages, &self.layout);
        let sys = self.sys(&heap);
        let mut surveyor = Surveyor {
            modules: self.modules(&heap),
            frames: threads.iter().map(|thread| thread.runs.iter().flat_map(|run| &run.frames).collect()).collect(),
            tids: threads.iter().map(|thread| (thread.state.ident, thread.tid)).collect(),
            objects: FxHashMap::default(),
            entered: OnceCell::new(),
            heap,
            threads,
            sys,
        };
        surveyor.objects = surveyor.thread_objects().unwrap_or_default();
        let mut gils = FxHashMap::default();
        let thread = |(thread, frames): (&Seen, &[&Frame])| {
            let interpreter = thread.state.interpreter;
            surveyor.thread(
                thread,
                frames,
                *gils.entry(interpreter).or_insert_with(|| self.gil(&surveyor.heap, interpreter)),
            )
        };
        Survey {
            threads: surveyor.stacks().map(thread).collect(),
            process: PythonProcess {
                version: self.version.to_string(),
                pools: surveyor.pools(),
                ..PythonProcess::default()
            },
            torch_rank: surveyor.torch_rank(),
            environment: surveyor.environment(variables).unwrap_or_default(),
        }
    }
}

#[derive(Clone, Copy)]
struct GilState {
    address: u64,
    /// A thread state.
    holder: Option<u64>,
}

impl<'a> Surveyor<'a> {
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

    fn is_daemon(&self, ident: u64) -> Option<bool> {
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
            wait: self.batch_wait(frames).or_else(|| self.wait(thread, frames).filter(|_| gil.is_none())),
            collective: torch::collective(frames),
            counters: self.counters(frames),
        }
    }

    fn counters(&self, frames: &[&Frame]) -> Vec<Counter> {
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

    fn environment(&self, wanted: &[&str]) -> Option<Vec<(String, String)>> {
        let text = |object| Some(String::from_utf8_lossy(&self.heap.bytes_up_to(object, 256)?).into_owned());
        let variable = |(name, value)| Some((text(name).filter(|name| wanted.contains(&&**name))?, text(value)?));
        let entries = self.heap.entries(self.heap.attribute(self.module("os")?, "environ._data")?)?;
        Some(entries.into_iter().filter_map(variable).collect())
    }
}

fn is_counter(name: &str) -> bool {
    let stem = COUNTER_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    let stem = COUNTER_SUFFIXES.iter().find_map(|suffix| stem.strip_suffix(suffix)).unwrap_or(stem);
    // A bare `steps` is how many there will be.
    COUNTERS.contains(&stem) && name != "steps"
}
