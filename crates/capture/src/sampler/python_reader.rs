//! One process's Python frames, named while its code objects are still there.

use model::Memory;
use python::{Chain, Interpreter, Link, Names, Run, ThreadState};
use rustc_hash::FxHashMap;

use super::copies::Copied;
use super::event::PythonStack;

/// How long a list of thread states is believed while no new one appears.
const LIST_LASTS_NS: u64 = 250_000_000;
/// How many of the innermost frames may have lost their code by the time that they are named.
const MOST_DROPPED: usize = 8;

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
        let first = memory.u64(self.runtime.wrapping_add(layout.runtime_interpreters))?;
        let newest_state = memory.u64(first.wrapping_add(layout.interpreter_threads));
        let is_old = now_ns > self.listed_ns + LIST_LASTS_NS;
        // A new thread's state bears its creator's id at first, and a freed one's memory goes to the next.
        let is_same =
            |state: &ThreadState| memory.u64(state.address.wrapping_add(layout.thread_ident)) == Some(state.ident);
        let holds = self.states.get(&inner_tid).is_some_and(|states| states.iter().all(is_same));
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

    /// To be called when the process has run since names were last read.
    pub fn expire(&mut self) {
        self.names.expire();
    }

    pub fn name(&mut self, memory: &dyn Memory, mut chain: Chain, exact: bool) -> Option<PythonStack> {
        let interpreter = self.interpreter.as_ref()?;
        let mut runs = |chain: &Chain| -> Option<Vec<Run>> { self.names.runs(interpreter, memory, chain) };
        if let Some(runs) = runs(&chain) {
            return Some(PythonStack { runs, exact });
        }
        // A module's code is freed as soon as it has run. Its callers' frames still hold.
        for _ in 0..MOST_DROPPED.min(chain.links.len()) {
            chain.links.remove(0);
            if let Some(runs) = runs(&chain) {
                return Some(PythonStack { runs, exact: false });
            }
        }
        None
    }
}
