//! Python's part of a dump: finding the interpreter, and setting its frames among the native ones.

use model::{Frame, Local, Memory, Name};
use python::{Chain, Interpreter, Names, Native, Run, Seen, Slot, Survey, ThreadState, weave};
use rustc_hash::FxHashMap;
use unwind::{RawFrame, Stop, Walk};

use super::describe::Ids;
use super::reading::Reading;
use super::{futex, rank};
use crate::space::{AddressSpace, Loaded};

/// A thread has one state for each subinterpreter that it has entered.
pub type Chains = Vec<(ThreadState, Chain)>;

pub struct PythonReader {
    interpreter: Interpreter,
    names: Names,
    module: Name,
    /// By the tid that we see.
    states: FxHashMap<u32, Vec<ThreadState>>,
    locals: bool,
}

/// One thread's Python frames; empty for a thread that Python does not know.
#[derive(Clone, Default)]
pub struct PythonStack {
    runs: Vec<(ThreadState, Vec<Run>)>,
    /// By the frame's address.
    locals: FxHashMap<u64, Vec<Local>>,
    /// The thread has frames, and they kept changing while they were read.
    pub is_torn: bool,
}

impl PythonReader {
    /// Nothing for a process without Python, and an error for one whose Python cannot be read.
    pub fn find(space: &AddressSpace, locals: bool) -> Option<Result<Self, python::Error>> {
        let program = space.code_mappings().next().and_then(|mapping| space.module_at(mapping.start));
        let mut candidates = program.into_iter().chain(space.modules_named(|name| name.starts_with("libpython")));
        let (runtime, holder) = candidates.find_map(|loaded| Some((runtime_in(loaded)?, loaded)))?;
        Some(Interpreter::attach(space, runtime).map(|interpreter| Self {
            interpreter,
            names: Names::default(),
            module: holder.module.name.clone(),
            states: FxHashMap::default(),
            locals,
        }))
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
            true => Some((*state, self.interpreter.walk(memory, state.address)?)),
            false => Some((*state, self.interpreter.walk_steady(memory, state.address)?)),
        };
        self.states.get(&tid).into_iter().flatten().map(chain).collect()
    }

    pub fn name(&mut self, memory: &dyn Memory, chains: Chains, is_still: bool) -> Option<PythonStack> {
        let named = |(state, chain)| Some((state, self.names.runs(&self.interpreter, memory, &chain)?));
        let mut stack =
            PythonStack { runs: chains.into_iter().map(named).collect::<Option<_>>()?, ..PythonStack::default() };
        if self.locals && is_still {
            stack.locals =
                stack.frames().map(|frame| (frame.address, self.interpreter.locals(memory, frame))).collect();
        }
        Some(stack)
    }

    /// Returns the survey, and the tid of each of its threads.
    pub fn survey(&mut self, memory: &dyn Memory, readings: &[Reading]) -> (Survey, Vec<u32>) {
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
        let mut survey = self.interpreter.survey(memory, &mut self.names, &seen, &rank::variable_names());
        survey.process.module = self.module.clone();
        (survey, seen.iter().map(|thread| thread.tid).collect())
    }
}

pub(crate) fn runtime_in(loaded: &Loaded) -> Option<u64> {
    let section = || Some(loaded.module.binary.elf.section(python::RUNTIME_SECTION)?.address.wrapping_add(loaded.bias));
    section().or_else(|| loaded.exported(python::RUNTIME_SYMBOL))
}

impl PythonStack {
    pub fn torn() -> Self {
        Self { is_torn: true, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.frames().next().is_none()
    }

    fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().flat_map(|(_, runs)| runs)
    }

    pub fn frames(&self) -> impl Iterator<Item = &python::Frame> {
        self.runs().flat_map(|run| &run.frames)
    }

    pub fn has_same_frames(&self, other: &Self) -> bool {
        let place = |frame: &python::Frame| (frame.address, frame.code.address, frame.line);
        self.is_torn == other.is_torn && self.frames().map(place).eq(other.frames().map(place))
    }

    /// Whether these frames and the native ones can be of the same moment.
    pub fn fits(&self, space: &AddressSpace, walk: &Walk) -> bool {
        self.runs.is_empty() || self.weave(space, walk).1
    }

    /// The whole stack, and whether its two halves agree.
    pub fn weave(&self, space: &AddressSpace, walk: &Walk) -> (Vec<Frame>, bool) {
        let name = |raw: &RawFrame| {
            let mut frames = Vec::new();
            space.name(raw, &mut frames);
            frames
        };
        let mut named: Vec<_> = walk.frames.iter().map(name).collect();
        let natives = walk.frames.iter().zip(&named);
        let natives = natives
            .map(|(raw, frames)| Native { sp: raw.sp, function: frames.last().and_then(|f| f.function.as_deref()) });
        let runs: Vec<_> = self.runs().collect();
        let addresses: Vec<_> = runs.iter().map(|run| run.c_stack).collect();
        let woven = weave(&natives.collect::<Vec<_>>(), walk.stop == Stop::Complete, &addresses);
        let mut frames = Vec::new();
        for slot in woven.order {
            match slot {
                Slot::Native(index) => frames.append(&mut named[index]),
                Slot::Run(index) => frames.extend(runs[index].frames.iter().map(|frame| Frame {
                    locals: self.locals.get(&frame.address).cloned().unwrap_or_default(),
                    ..frame.to_model()
                })),
            }
        }
        (frames, woven.agrees)
    }
}
