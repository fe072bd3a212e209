//! One thread's Python frames, and setting them among its native ones.

use model::{Frame, Local, Name};
use python::{Native, Run, Slot, ThreadState, weave};
use rustc_hash::FxHashMap;
use unwind::{RawFrame, Stop, Walk};

use crate::space::AddressSpace;

pub type StackKey = Vec<Vec<(Name, Name, Option<u32>)>>;

/// One thread's Python frames; empty for a thread that Python does not know.
#[derive(Clone, Default)]
pub struct PythonStack {
    pub(super) runs: Vec<(ThreadState, Vec<Run>)>,
    /// By the frame's address.
    pub(super) locals: FxHashMap<u64, Vec<Local>>,
    pub(super) holds_gil: bool,
    /// The thread has frames, and they kept changing while they were read.
    pub is_torn: bool,
}

impl PythonStack {
    pub fn torn() -> Self {
        Self { is_torn: true, ..Self::default() }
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

    /// Whether the thread has entered Python, and was read.
    pub fn is_known(&self) -> bool {
        !self.runs.is_empty()
    }

    /// How many native frames lie inside the innermost Python frame; nothing if the two cannot be of one moment.
    pub fn native_callees(&self, space: &AddressSpace, walk: &Walk) -> Option<usize> {
        let (frames, agree) = self.weave(space, walk);
        agree.then(|| frames.iter().take_while(|frame| !frame.is_python()).filter(|frame| !frame.inlined).count())
    }

    /// The same for threads whose frames read the same; nothing if they have values, which differ.
    pub fn key(&self) -> Option<StackKey> {
        let place = |frame: &python::Frame| (frame.code.function.clone(), frame.code.file.clone(), frame.line);
        self.locals.is_empty().then(|| self.runs().map(|run| run.frames.iter().map(place).collect()).collect())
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
