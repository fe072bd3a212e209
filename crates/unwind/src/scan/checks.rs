//! The checks that a candidate must pass, and the bounds on a search.
//!
//! A stack is full of return addresses left by earlier calls. A candidate counts only if the call before it can
//! lead to the frame that it would return from, and if the same holds for the callers that CFI finds above it.

use model::{FoundBy, Memory};
use rustc_hash::FxHashMap;

use crate::abi;
use crate::arch::{self, Callee, Path};
use crate::code::Code;
use crate::frame::RawFrame;
use crate::registers::Registers;
use crate::step::{Step, Steps};
use crate::stop::Stop;

/// The largest frame that is searched for its return address.
pub const LARGEST_FRAME: u64 = 1 << 20;
/// Bounds on one walk's work, whatever is on the stack.
const WORD_BUDGET: u32 = 1 << 18;
const CANDIDATE_BUDGET: u32 = 1 << 16;
/// How many callers above a candidate are checked.
const LOOKAHEAD: usize = 24;

/// What has been learnt from tables and machine code.
#[derive(Default)]
pub struct Learnt {
    pub steps: Steps,
    pub memo: arch::Memo,
    callees: FxHashMap<u64, Option<Callee>>,
    paths: FxHashMap<(u64, u64), Path>,
}

impl Learnt {
    pub fn len(&self) -> usize {
        self.steps.len() + self.memo.len() + self.callees.len() + self.paths.len()
    }

    /// Hand-written kernels are long unrolled loops. What is learnt of one run of instructions serves all in it.
    pub fn representative_pc(&mut self, code: &dyn Code, frame: &RawFrame, step: &Step) -> u64 {
        let is_in_bare_code = matches!(step, Step::Unknown(_)) && !frame.is_return_address;
        if is_in_bare_code { self.memo.end_of_run(code, frame.pc) } else { frame.pc }
    }

    pub fn callee(&mut self, code: &dyn Code, return_address: u64) -> Option<Callee> {
        *self.callees.entry(return_address).or_insert_with(|| arch::callee_before(code, return_address))
    }

    pub fn path(&mut self, code: &dyn Code, entry: u64, pc: u64) -> Path {
        *self.paths.entry((entry, pc)).or_insert_with(|| arch::path_between(code, entry, pc))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    Against,
    Open,
    For,
}

pub struct Caller {
    pub registers: Registers,
    pub found_by: FoundBy,
    /// A frame on the way to it whose place in its function is not known: that function or 0, and its stack pointer.
    pub between: Option<(u64, u64)>,
}

impl Caller {
    pub fn new(registers: Registers, found_by: FoundBy) -> Self {
        Self { registers, found_by, between: None }
    }
}

pub struct Search<'a> {
    pub code: &'a dyn Code,
    pub stack: &'a dyn Memory,
    words_left: u32,
    candidates_left: u32,
}

impl<'a> Search<'a> {
    pub fn new(code: &'a dyn Code, stack: &'a dyn Memory) -> Self {
        Self { code, stack, words_left: WORD_BUDGET, candidates_left: CANDIDATE_BUDGET }
    }

    /// Whether a scan may go on to this word.
    pub fn may_read(&mut self, slot: u64) -> bool {
        self.words_left = self.words_left.saturating_sub(1);
        self.words_left > 0 && self.stack.u64(slot).is_some()
    }

    pub fn take_candidate(&mut self) -> Option<()> {
        self.candidates_left.checked_sub(1).map(|left| self.candidates_left = left)
    }

    pub fn unsigned(&self, return_address: u64) -> u64 {
        arch::unsigned(self.code, return_address)
    }

    /// The address of code that a word of the stack holds.
    pub fn address_at(&self, slot: u64) -> Option<u64> {
        Some(self.unsigned(self.stack.u64(slot)?)).filter(|&address| self.code.is_code(address))
    }

    pub fn is_planted(&self, learnt: &mut Learnt, address: u64) -> bool {
        matches!(*learnt.steps.at(self.code, address, true), Step::Planted)
    }

    /// Whether the call that returns to `return_address` can have led to a frame at `pc` of this depth.
    pub fn call_site(&self, learnt: &mut Learnt, return_address: u64, pc: u64, depth: Option<u64>) -> Evidence {
        let (entry, otherwise) = match learnt.callee(self.code, return_address) {
            Some(Callee::Direct(entry)) => (entry, Evidence::Against),
            // The pointer may have changed since the call.
            Some(Callee::Indirect(Some(entry))) => (entry, Evidence::Open),
            Some(Callee::Indirect(None)) => return Evidence::Open,
            None if learnt.steps.at(self.code, return_address, true).follows_call() => return Evidence::Against,
            None => return Evidence::Open,
        };
        match (learnt.path(self.code, entry, pc), depth.map(|depth| depth as i64)) {
            (Path::Found(shape), Some(depth)) if depth < shape.depth => otherwise,
            (Path::Found(shape), Some(depth))
                if depth > shape.depth && !shape.grows && shape.frame_pointer.is_none() =>
            {
                otherwise
            }
            (Path::Found(_), _) => Evidence::For,
            (Path::Unsure(_), _) => Evidence::Open,
            // No branch leads to an exception's landing pad, so being in the called function is enough.
            (Path::Impossible, _) => match &*learnt.steps.at(self.code, pc, true) {
                Step::Cfi { start, .. } if *start == entry => Evidence::Open,
                Step::Cfi { start, .. } if self.is_split_off(learnt, entry, *start, pc) => Evidence::Open,
                _ => otherwise,
            },
        }
    }

    /// Whether `pc` is in a landing pad of a part of the function at `entry` that starts at `part`.
    fn is_split_off(&self, learnt: &mut Learnt, entry: u64, part: u64, pc: u64) -> bool {
        part != pc && matches!(learnt.path(self.code, entry, part), Path::Found(_))
    }

    pub fn callers_above(&self, learnt: &mut Learnt, mut registers: Registers) -> Evidence {
        for _ in 0..LOOKAHEAD {
            let Some(pc) = registers.pc() else { return Evidence::Against };
            let found_by;
            (registers, found_by) = match learnt.steps.at(self.code, pc, true).caller(&registers, self.stack) {
                Err(Stop::Complete | Stop::Coroutine) => return Evidence::For,
                Err(_) => return Evidence::Open,
                Ok(caller) => caller,
            };
            let return_address = self.unsigned(registers.pc().unwrap_or(0));
            registers.set(abi::PC, Some(return_address));
            if !self.code.is_code(return_address) {
                return Evidence::Against;
            } else if found_by == FoundBy::SignalContext || self.code.is_generated(return_address) {
                return Evidence::Open;
            } else if self.call_site(learnt, return_address, pc, None) == Evidence::Against {
                return Evidence::Against;
            }
        }
        Evidence::For
    }
}
