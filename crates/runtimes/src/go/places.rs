//! Walking a goroutine's stack, and naming each distinct one once.

use std::hash::BuildHasher;

use model::{End, FoundBy, Memory, Stack};
use rustc_hash::{FxBuildHasher, FxHashMap};
use unwind::RawFrame;

use super::evidence::On;
use super::program::Program;
use super::{arch, names};
use crate::runtime::{Space, function};

pub const DEEPEST: usize = 1 << 14;
/// Over all distinct stacks.
const MOST_FRAMES: usize = 2 << 20;

pub struct Place {
    /// Stack pointers count from the first frame's.
    pub raw: Vec<RawFrame>,
    pub frames: Stack,
    pub end: End,
    /// If it is parked.
    pub on: On,
    pub is_runtimes: bool,
    pub hash: u32,
    /// How many goroutines are here.
    pub count: usize,
}

#[derive(Clone, Copy)]
struct Step {
    size: u64,
    is_entry: bool,
    is_root: bool,
    /// A signal handler made it look as if it had been called.
    is_injected: bool,
}

#[derive(Default)]
pub struct Places {
    pub all: Vec<Place>,
    by_pcs: FxHashMap<Box<[u64]>, usize>,
    steps: FxHashMap<u64, Option<Step>>,
    frames: usize,
}

fn step_at(program: &Program, pc: u64) -> Option<Step> {
    let (function, address) = (program.function_at(pc)?, pc.wrapping_sub(program.bias));
    Some(Step {
        size: function.frame_size(address)?,
        is_entry: address == function.entry,
        is_root: function.name() == b"runtime.goexit",
        is_injected: matches!(function.name(), b"runtime.asyncPreempt" | b"runtime.sigpanic"),
    })
}

impl Places {
    /// Returns whether it came to the frame that every goroutine begins with. A torn stack does not.
    pub fn walk(
        &mut self,
        program: &Program,
        mut at: arch::Position,
        stack: &dyn Memory,
        raw: &mut Vec<RawFrame>,
    ) -> bool {
        let mut is_interrupted = false;
        while raw.len() < DEEPEST {
            let Some(step) = *self.steps.entry(at.pc).or_insert_with(|| step_at(program, at.pc)) else { return false };
            let found_by = if raw.is_empty() { FoundBy::Registers } else { FoundBy::Pclntab };
            raw.push(RawFrame::new(at.pc, at.sp, found_by, !is_interrupted && !step.is_entry));
            if step.is_root {
                return true;
            }
            let Some(caller) = arch::caller(at, step.size, step.is_injected, stack) else { return false };
            (at, is_interrupted) = (caller, step.is_injected);
        }
        false
    }

    pub fn is_full(&self) -> bool {
        self.frames > MOST_FRAMES
    }

    pub fn find(&mut self, space: &dyn Space, raw: &[RawFrame], end: End) -> usize {
        let pcs: Box<[u64]> = raw.iter().map(|frame| frame.pc).collect();
        if let Some(&known) = self.by_pcs.get(&pcs) {
            self.all[known].count += 1;
            return known;
        }
        let mut frames = Vec::new();
        raw.iter().for_each(|frame| space.name_frame(frame, &mut frames));
        self.by_pcs.insert(pcs, self.all.len());
        self.add(raw, frames.into(), end)
    }

    pub fn add(&mut self, raw: &[RawFrame], frames: Stack, end: End) -> usize {
        let base = raw.first().map_or(0, |frame| frame.sp);
        let is_runtimes = |name| names::is_runtimes(name) && name != "runtime.main";
        self.frames += frames.len();
        self.all.push(Place {
            hash: FxBuildHasher.hash_one(raw.iter().map(|frame| frame.pc).collect::<Vec<_>>()) as u32,
            raw: raw.iter().map(|frame| RawFrame { sp: frame.sp.wrapping_sub(base), ..*frame }).collect(),
            on: names::wait_of(&frames),
            is_runtimes: !frames.is_empty() && frames.iter().map(function).all(is_runtimes),
            count: 1,
            frames,
            end,
        });
        self.all.len() - 1
    }
}
