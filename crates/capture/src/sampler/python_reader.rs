//! One process's Python frames, named while its code objects are still there.

use model::Memory;
use model::profile::On;
use model::python::{Awaited, Counter, PythonWait};
use python::{Chain, Interpreter, Link, Names, Pages, Run, Seen, Surveyor, ThreadState};
use rustc_hash::FxHashMap;

use super::copies::Copied;
use super::event::PythonStack;
use super::event_loop::{self, Awaiter};

/// How long a list of thread states is believed while no new one appears.
const LIST_LASTS_NS: u64 = 250_000_000;
/// And this much longer for each of them, which takes three system calls to list.
const LIST_LASTS_NS_EACH: u64 = 2_000_000;
/// How many of the innermost frames may have lost their code by the time that they are named.
const MOST_DROPPED: usize = 8;
/// How many threads are searched for the one that is inside a lock's `with` block.
const MOST_SEARCHED: usize = 64;

pub struct PythonReader {
    runtime: u64,
    pub interpreter: Option<Interpreter>,
    /// An interpreter that is starting cannot be recognised yet.
    failures: u64,
    next_try_ns: u64,
    names: Names,
    /// By the thread's id in its own pid namespace. A thread has a state in each interpreter that it has entered.
    states: FxHashMap<u32, Vec<ThreadState>>,
    listed_ns: u64,
    newest_state: Option<u64>,
}

impl PythonReader {
    pub fn new(runtime: u64, interpreter: Option<Interpreter>) -> Self {
        let (failures, next_try_ns, names, states, listed_ns, newest_state) = Default::default();
        Self { runtime, interpreter, failures, next_try_ns, names, states, listed_ns, newest_state }
    }

    pub fn forked(&self) -> Self {
        Self::new(self.runtime, self.interpreter.clone())
    }

    pub fn is_for(&self, runtime: u64) -> bool {
        self.runtime == runtime
    }

    /// Tells whether the interpreter was recognised just now.
    pub fn attach(&mut self, memory: &dyn Memory, now_ns: u64) -> Result<bool, python::Error> {
        if self.interpreter.is_some() || now_ns < self.next_try_ns {
            return Ok(false);
        }
        self.failures += 1;
        self.next_try_ns = now_ns + self.failures.min(1000) * 1_000_000;
        self.interpreter = Some(Interpreter::attach(memory, self.runtime)?);
        Ok(true)
    }

    /// The chain that the BPF program copied, if it did.
    pub fn copied_chain(&self, copy: &Copied) -> Option<Chain> {
        let (interpreter, c_frame) = (self.interpreter.as_ref()?, copy.summary.python?);
        let link = |(address, head): &(u64, [u8; 128])| Link::parse(&interpreter.layout, *address, head).0;
        let links: Vec<_> = copy.frames.iter().map(link).collect();
        Some(Chain { c_frames: interpreter.c_frames(&copy.stack, c_frame, links.len()), links })
    }

    /// The thread's chain as it is now; empty for a thread that Python does not know.
    pub fn chain(&mut self, memory: &dyn Memory, inner_tid: u32, now_ns: u64) -> Option<Chain> {
        let interpreter = self.interpreter.as_ref()?;
        let layout = &interpreter.layout;
        let is_old = now_ns > self.listed_ns + LIST_LASTS_NS + LIST_LASTS_NS_EACH * self.states.len() as u64;
        // A new thread's state bears its creator's id at first, and a freed one's memory goes to the next.
        let is_same =
            |state: &ThreadState| memory.u64(state.address.wrapping_add(layout.thread_ident)) == Some(state.ident);
        let holds = self.states.get(&inner_tid).is_some_and(|states| states.iter().all(is_same));
        let holder = self.states.get(&inner_tid).and_then(|states| states.first()).filter(|_| holds && !is_old);
        if let Some(chain) = holder.and_then(|state| interpreter.walk_quickly(memory, state.address))
            && !chain.links.is_empty()
        {
            return Some(chain);
        }
        let first = memory.u64(self.runtime.wrapping_add(layout.runtime_interpreters))?;
        let newest_state = memory.u64(first.wrapping_add(layout.interpreter_threads));
        if is_old || newest_state != self.newest_state || !holds {
            // Threads without a state stay listed for a while, or each of their samples would come here.
            self.states.retain(|_, states| states.is_empty() && !is_old);
            for state in interpreter.threads(memory) {
                let Some(tid) = python::kernel_tid(memory, state.ident) else { continue };
                self.states.entry(tid).or_default().push(state);
            }
            self.newest_state = newest_state;
            self.listed_ns = if is_old { now_ns } else { self.listed_ns };
        }
        for &ThreadState { address: state, .. } in self.states.entry(inner_tid).or_default().iter() {
            let chain = interpreter.walk_quickly(memory, state).or_else(|| interpreter.walk_quickly(memory, state))?;
            if !chain.links.is_empty() {
                return Some(chain);
            }
        }
        Some(Chain::default())
    }

    /// Whether the thread runs the cycle collector now.
    pub fn is_collecting(&self, memory: &dyn Memory, inner_tid: u32) -> bool {
        let state = self.interpreter.as_ref().zip(self.states.get(&inner_tid).and_then(|states| states.first()));
        state.is_some_and(|(interpreter, state)| {
            interpreter.is_collecting(memory, state)
                && (interpreter.layout.free_threaded || interpreter.holds_gil(memory, state))
        })
    }

    /// If the futex is part of the thread's GIL, the id of that's holder in its own pid namespace.
    pub fn gil_at(&self, memory: &dyn Memory, inner_tid: u32, futex: u64) -> Option<Option<u32>> {
        let (layout, state) = (&self.interpreter.as_ref()?.layout, self.states.get(&inner_tid)?.first()?);
        let field = |base: u64, offset| memory.u64(base.wrapping_add(offset));
        let gil = match layout.minor {
            ..=11 => self.runtime.wrapping_add(layout.runtime_gil),
            _ => field(field(state.address, layout.thread_interpreter)?, layout.interpreter_gil)?,
        };
        let holder = || python::kernel_tid(memory, field(field(gil, layout.gil_holder)?, layout.thread_ident)?);
        (futex.wrapping_sub(gil) < layout.gil_size).then(|| holder().filter(|&holder| holder != inner_tid))
    }

    /// What the thread waits for, in Python's terms. An owner's id is that in its own pid namespace.
    pub fn wait(&mut self, memory: &dyn Memory, inner_tid: u32, futex: u64, runs: &[Run]) -> Option<PythonWait> {
        let seen = |(&tid, states): (&u32, &Vec<ThreadState>)| {
            let (futex, runs) = if tid == inner_tid { (Some(futex), runs.to_vec()) } else { Default::default() };
            Some(Seen { state: *states.first()?, tid, futex, runs })
        };
        let mut threads: Vec<_> = self.states.iter().filter_map(seen).collect();
        let pages = Pages::new(memory);
        let survey = |reader: &Self, threads: &[Seen]| {
            let surveyor = Surveyor::new(reader.interpreter.as_ref()?, &pages, threads);
            let (thread, frames) = surveyor.stacks().find(|(thread, _)| thread.tid == inner_tid)?;
            surveyor.wait(thread, frames)
        };
        let wait = survey(self, &threads)?;
        if wait.on != Awaited::Lock {
            return Some(wait);
        }
        // A plain lock records no owner, so the other threads' frames have to tell.
        for thread in threads.iter_mut().filter(|thread| thread.tid != inner_tid).take(MOST_SEARCHED) {
            let chain = self.interpreter.as_ref()?.walk_quickly(&pages, thread.state.address);
            thread.runs = chain.and_then(|chain| self.name(memory, chain, false)).map(|it| it.runs).unwrap_or_default();
        }
        survey(self, &threads).or(Some(wait))
    }

    pub fn awaiter(&mut self, memory: &dyn Memory, runs: &[Run], on: On) -> Option<Awaiter> {
        let pages = Pages::new(memory);
        event_loop::awaiter(&Surveyor::new(self.interpreter.as_ref()?, &pages, &[]), &mut self.names, runs, on)
    }

    pub fn counters(&mut self, memory: &dyn Memory, inner_tid: u32, now_ns: u64) -> Option<Vec<Counter>> {
        let chain = self.chain(memory, inner_tid, now_ns)?;
        let runs = self.name(memory, chain, false)?.runs;
        let pages = Pages::new(memory);
        let frames: Vec<_> = runs.iter().flat_map(|run| &run.frames).collect();
        Some(Surveyor::new(self.interpreter.as_ref()?, &pages, &[]).counters(&frames))
    }

    /// To be called when the process has run since names were last read.
    pub fn expire(&mut self) {
        self.names.expire();
    }

    pub fn name(&mut self, memory: &dyn Memory, mut chain: Chain, exact: bool) -> Option<PythonStack> {
        let interpreter = self.interpreter.as_ref()?;
        let mut runs = |chain: &Chain| -> Option<Vec<Run>> { self.names.runs(interpreter, memory, chain) };
        if let Some(runs) = runs(&chain) {
            return Some(PythonStack { runs, exact, is_collecting: false });
        }
        // A module's code is freed as soon as it has run. Its callers' frames still hold.
        for _ in 0..MOST_DROPPED.min(chain.links.len()) {
            chain.links.remove(0);
            if let Some(runs) = runs(&chain) {
                return Some(PythonStack { runs, exact: false, is_collecting: false });
            }
        }
        None
    }
}
