//! Python's part of a dump: finding the interpreter, and reading its threads.

use model::python::Gil;
use model::{Memory, Name, Process};
use python::{Chain, Interpreter, Names, Pages, Seen, Survey, Surveyor, ThreadState};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ids::Ids;
use super::python_stack::PythonStack;
use super::reading::Reading;
use super::{futex, rank};
use crate::space::{AddressSpace, Loaded};

/// A thread has one state for each subinterpreter that it has entered.
pub struct Chains {
    states: Vec<(ThreadState, Chain)>,
    holds_gil: bool,
}

pub struct PythonReader {
    interpreter: Interpreter,
    names: Names,
    module: Name,
    /// By the tid that we see.
    states: FxHashMap<u32, Vec<ThreadState>>,
    locals: bool,
}

impl PythonReader {
    /// Nothing for a process without Python, and an error for one whose Python cannot be read.
    pub fn find(space: &AddressSpace, locals: bool) -> Option<Result<Self, python::Error>> {
        let program = space.code_mappings().next().and_then(|mapping| space.module_at(mapping.start));
        let named = space.modules_named(|name| name.starts_with("libpython") || name.starts_with("python"));
        let has_runtime = |loaded| Some((runtime_in(loaded)?, loaded));
        let likely: Vec<_> = program.into_iter().chain(named).collect();
        let mut candidates: Vec<_> = likely.iter().copied().filter_map(has_runtime).collect();
        // An extension module shows that there is an interpreter, in a binary of whatever name.
        if candidates.is_empty() && space.code_mappings().any(|it| it.path.to_string_lossy().contains(".cpython-3")) {
            candidates.extend(space.modules_named(|name| !name.contains(".cpython-")).find_map(has_runtime));
            candidates.extend(program.and_then(|program| Some((program.symbol(python::RUNTIME_SYMBOL)?, program))));
        }
        if candidates.is_empty() && likely.iter().any(|loaded| loaded.exported("Py_IsInitialized").is_some()) {
            return Some(Err(python::Error::Unsupported("before 3.7".into())));
        }
        let attach = |(runtime, holder): (u64, &Loaded)| {
            let (interpreter, module) = (Interpreter::attach(space, runtime)?, holder.module.name.clone());
            Ok(Self { interpreter, module, locals, names: Names::default(), states: FxHashMap::default() })
        };
        // A static interpreter may have loaded a shared one, which it never starts.
        let is_started =
            |found: &Result<Self, _>| found.as_ref().is_ok_and(|it| !it.interpreter.threads(space).is_empty());
        candidates
            .into_iter()
            .map(attach)
            .reduce(|first, other| if is_started(&first) { first } else { other.or(first) })
    }

    pub fn knows(&self, tid: u32) -> bool {
        self.states.contains_key(&tid)
    }

    pub fn reads_locals(&self) -> bool {
        self.locals
    }

    /// To be called before each look.
    pub fn list_threads(&mut self, memory: &dyn Memory, ids: &Ids) {
        self.names.expire();
        self.states.clear();
        for state in self.interpreter.threads(memory) {
            if let Some(tid) = python::kernel_tid(memory, state.ident).and_then(|tid| ids.outer(tid)) {
                self.states.entry(tid).or_default().push(state);
            }
        }
    }

    /// Nothing if the read was torn. `is_still` promises that the thread does not run meanwhile.
    pub fn copy(&self, memory: &dyn Memory, tid: u32, is_still: bool) -> Option<Chains> {
        let chain = |state: &ThreadState| match is_still {
            true => Some((*state, self.interpreter.walk_quickly(memory, state.address)?)),
            false => Some((*state, self.interpreter.walk_steady(memory, state.address)?)),
        };
        let states = self.states.get(&tid).into_iter().flatten();
        let holds_gil = states.clone().any(|state| self.interpreter.holds_gil(memory, state));
        Some(Chains { states: states.map(chain).collect::<Option<_>>()?, holds_gil })
    }

    pub fn name(&mut self, memory: &dyn Memory, chains: Chains, is_still: bool) -> Option<PythonStack> {
        let named = |(state, chain): &(_, Chain)| Some((*state, self.names.runs(&self.interpreter, memory, chain)?));
        let runs = chains.states.iter().map(named).collect::<Option<_>>()?;
        let mut stack = PythonStack { runs, holds_gil: chains.holds_gil, ..PythonStack::default() };
        if self.locals {
            stack.locals =
                stack.frames().map(|frame| (frame.address, self.interpreter.locals(memory, frame))).collect();
            if !is_still {
                self.keep_steady_locals(memory, &chains, &mut stack);
            }
        }
        Some(stack)
    }

    /// Of a thread that runs, a value counts if it reads the same twice, in a call that is still in progress.
    fn keep_steady_locals(&self, memory: &dyn Memory, chains: &Chains, stack: &mut PythonStack) {
        const MOST_WALKS: usize = 16;
        let mut first = std::mem::take(&mut stack.locals);
        let mut in_progress = FxHashSet::default();
        for (state, then) in &chains.states {
            // A torn walk ends nowhere, or at another root.
            let mut walks = (0..MOST_WALKS).filter_map(|_| self.interpreter.walk_quickly(memory, state.address));
            let root = |chain: &Chain| chain.links.last().map(|link| link.address);
            let now = walks.find(|now| root(now) == root(then)).unwrap_or_default();
            for (then, now) in then.links.iter().rev().zip(now.links.iter().rev()) {
                in_progress.extend(((then.address, then.code) == (now.address, now.code)).then_some(now.address));
                if then != now {
                    break;
                }
            }
        }
        let steady = |frame: &python::Frame| {
            let mut locals = first.remove(&frame.address).filter(|_| in_progress.contains(&frame.address))?;
            let again = self.interpreter.locals(memory, frame);
            locals.retain(|local| again.contains(local));
            Some((frame.address, locals))
        };
        stack.locals = stack.frames().filter_map(steady).collect();
    }

    /// Stays the same while the frame's variables do. The standard library's waits keep their deadlines in theirs.
    pub fn fingerprint(&self, memory: &dyn Memory, frame: &python::Frame) -> u64 {
        if model::python::is_standard_library(&frame.code.file) {
            0
        } else {
            self.interpreter.fingerprint(memory, frame)
        }
    }

    /// There may be very many, so of several looks only the last reads them.
    pub fn add_tasks(&mut self, memory: &dyn Memory, process: &mut Process) {
        if let Some(python) = &mut process.python {
            python.tasks = self.interpreter.tasks(memory, &mut self.names);
        }
    }

    /// Hands over the process's objects, with no threads.
    pub fn objects<T>(&self, memory: &dyn Memory, then: impl FnOnce(&Surveyor) -> T) -> T {
        then(&Surveyor::new(&self.interpreter, &Pages::new(memory), &[]))
    }

    /// Hands over the process's objects, with their survey. That has a thread for each that the surveyor has.
    pub fn survey(&self, memory: &dyn Memory, readings: &[Reading], then: impl FnOnce(&Surveyor, Survey)) {
        let by_tid: FxHashMap<_, _> = readings.iter().map(|reading| (reading.tid, reading)).collect();
        let mut seen = Vec::new();
        for (&tid, states) in &self.states {
            let reading = by_tid.get(&tid);
            let futex = reading.and_then(|reading| futex::address(&reading.syscall?));
            for &state in states {
                let runs = reading.and_then(|reading| reading.python.runs.iter().find(|runs| runs.0 == state));
                seen.push(Seen { state, tid, futex, runs: runs.map(|runs| runs.1.clone()).unwrap_or_default() });
            }
        }
        seen.sort_by_key(|thread| std::cmp::Reverse(thread.tid));
        let pages = Pages::new(memory);
        let surveyor = Surveyor::new(&self.interpreter, &pages, &seen);
        let mut survey = surveyor.survey(&rank::variable_names());
        // The GIL changes hands while a process is read. Its holder is one that had it when its own frames were read.
        let had_it = |thread: &Seen| {
            by_tid.get(&thread.tid).map(|it| &it.python).filter(|it| it.is_known()).map(|it| it.holds_gil)
        };
        for (thread, found) in seen.iter().zip(&mut survey.threads) {
            found.gil.take_if(|gil| *gil == Gil::Holds && had_it(thread) == Some(false));
        }
        if survey.threads.iter().all(|thread| thread.gil != Some(Gil::Holds)) {
            let holder = seen
                .iter()
                .zip(&mut survey.threads)
                .find(|(thread, it)| had_it(thread) == Some(true) && it.gil.is_none());
            holder.into_iter().for_each(|(_, found)| found.gil = Some(Gil::Holds));
        }
        survey.process.module = self.module.clone();
        then(&surveyor, survey);
    }
}

pub(crate) fn runtime_in(loaded: &Loaded) -> Option<u64> {
    let section = || Some(loaded.module.binary.elf.section(python::RUNTIME_SECTION)?.address.wrapping_add(loaded.bias));
    section().or_else(|| loaded.exported(python::RUNTIME_SYMBOL))
}
