//! Finding a caller where the tables cannot: by the frame pointer, then by a scan checked against call sites.
//!
//! A stack is full of return addresses left by earlier calls. A candidate counts only if the call before it can
//! lead to the frame that it would return from, and if the same holds for the callers that CFI finds above it.

use model::{FoundBy, Memory};
use rustc_hash::FxHashMap;

use crate::abi::{self, WORD};
use crate::arch::{self, Callee, Path};
use crate::code::Code;
use crate::frame::RawFrame;
use crate::registers::Registers;
use crate::rule::word;
use crate::step::{Step, Steps, returning_through};
use crate::stop::Stop;

/// The largest frame that is searched for its return address.
const LARGEST_FRAME: u64 = 1 << 20;
/// Bounds on one walk's work, whatever is on the stack.
const WORD_BUDGET: u32 = 1 << 18;
const CANDIDATE_BUDGET: u32 = 1 << 16;
/// How many callers above a candidate are checked.
const LOOKAHEAD: usize = 24;

/// What has been learnt from tables and machine code.
#[derive(Default)]
pub(crate) struct Learnt {
    pub steps: Steps,
    callees: FxHashMap<u64, Option<Callee>>,
    paths: FxHashMap<(u64, u64), Path>,
    depths: FxHashMap<u64, Option<u64>>,
    run_ends: FxHashMap<u64, u64>,
}

impl Learnt {
    pub fn len(&self) -> usize {
        self.steps.len() + self.callees.len() + self.paths.len() + self.depths.len() + self.run_ends.len()
    }

    fn callee(&mut self, code: &dyn Code, return_address: u64) -> Option<Callee> {
        *self.callees.entry(return_address).or_insert_with(|| arch::callee_before(code, return_address))
    }

    fn end_of_run(&mut self, code: &dyn Code, pc: u64) -> u64 {
        *self.run_ends.entry(pc).or_insert_with(|| arch::end_of_run(code, pc))
    }

    fn path(&mut self, code: &dyn Code, entry: u64, pc: u64) -> Path {
        *self.paths.entry((entry, pc)).or_insert_with(|| arch::path_between(code, entry, pc))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    Against,
    Open,
    For,
}

/// What a function's code says of its frame.
#[derive(Default)]
struct Hint {
    /// The return address is at least this far above the stack pointer.
    least_depth: u64,
    likely_depth: Option<u64>,
    lacks_frame_pointer: bool,
}

pub(crate) struct Search<'a> {
    code: &'a dyn Code,
    stack: &'a dyn Memory,
    words_left: u32,
    candidates_left: u32,
}

impl<'a> Search<'a> {
    pub fn new(code: &'a dyn Code, stack: &'a dyn Memory) -> Self {
        Self { code, stack, words_left: WORD_BUDGET, candidates_left: CANDIDATE_BUDGET }
    }

    /// `stop` is why the tables failed, and the answer if this fails too.
    pub fn caller(
        &mut self,
        learnt: &mut Learnt,
        frame: &RawFrame,
        step: &Step,
        registers: &Registers,
        stop: Stop,
    ) -> Result<(Registers, FoundBy), Stop> {
        // Hand-written kernels are long unrolled loops. What is learnt of one run of instructions serves all in it.
        let is_in_bare_code = matches!(step, Step::Unknown(_)) && !frame.is_return_address;
        let frame =
            &RawFrame { pc: if is_in_bare_code { learnt.end_of_run(self.code, frame.pc) } else { frame.pc }, ..*frame };
        let hint = self.hint(learnt, frame, step);
        if !matches!(step, Step::Cfi { .. })
            && !hint.lacks_frame_pointer
            && let Some(caller) = self.by_frame_pointer(learnt, frame, registers, stop == Stop::StackSwitch)
        {
            return Ok((caller, FoundBy::FramePointer));
        }
        if stop == Stop::StackSwitch {
            return Err(stop);
        }
        self.by_scan(learnt, frame, step, registers, &hint).map(|caller| (caller, FoundBy::Scan)).ok_or(stop)
    }

    fn hint(&self, learnt: &mut Learnt, frame: &RawFrame, step: &Step) -> Hint {
        let start = match step {
            Step::NotCode => return Hint { likely_depth: Some(0), lacks_frame_pointer: true, ..Hint::default() },
            Step::Runtime(_) => return Hint::default(),
            Step::Cfi { start, .. } => Some(*start),
            _ => self.code.function_start(frame.address()),
        };
        match start.map(|start| learnt.path(self.code, start, frame.pc)) {
            Some(Path::Found(shape)) if shape.depth >= 0 => Hint {
                least_depth: shape.depth as u64,
                likely_depth: (!shape.grows).then_some(shape.depth as u64),
                // A virtual machine may build its frames in shared stubs.
                lacks_frame_pointer: shape.frame_pointer.is_none()
                    && !shape.grows
                    && (shape.depth > 0 || !frame.is_return_address)
                    && !self.code.is_generated(frame.address()),
            },
            // The way from the entry leads through a jump table, and a frame keeps its size across one.
            Some(Path::Unsure(Some(shape))) if shape.depth > 0 && !shape.grows => {
                Hint { likely_depth: Some(shape.depth as u64), ..Hint::default() }
            }
            _ => {
                let depth = learnt.depths.entry(frame.pc);
                let likely_depth = *depth.or_insert_with(|| arch::depth_to_return(self.code, frame.pc));
                Hint { likely_depth, ..Hint::default() }
            }
        }
    }

    fn by_frame_pointer(
        &self,
        learnt: &mut Learnt,
        frame: &RawFrame,
        registers: &Registers,
        switches_stack: bool,
    ) -> Option<Registers> {
        let pointer = registers.get(abi::FP).filter(|pointer| pointer % WORD == 0)?;
        if !switches_stack && pointer.wrapping_sub(frame.sp) > LARGEST_FRAME {
            return None;
        }
        let slot = pointer.checked_add(WORD)?;
        let mut caller = returning_through(slot, self.stack).ok()?;
        caller.set(abi::FP, self.stack.u64(pointer));
        let address = caller.pc().filter(|&address| self.code.is_code(address))?;
        // Virtual machines push return addresses by hand and patch their calls.
        let unconventional = self.code.is_generated(address) || switches_stack;
        let depth = slot.wrapping_sub(frame.sp);
        (unconventional || self.call_site(learnt, address, frame.pc, Some(depth)) != Evidence::Against)
            .then_some(caller)
    }

    fn by_scan(
        &mut self,
        learnt: &mut Learnt,
        frame: &RawFrame,
        step: &Step,
        registers: &Registers,
        hint: &Hint,
    ) -> Option<Registers> {
        if let Some(depth) = hint.likely_depth
            && let Some((caller, call, callers)) = self.candidate(learnt, frame, step, registers, depth)
            // A frame with CFI that got here rests on a frame pointer, and may have grown at run time.
            && (call.max(callers) == Evidence::For || !matches!(step, Step::Cfi { .. }) || hint.least_depth > 0)
        {
            return Some(caller);
        }
        let mut first_open = None;
        for depth in (hint.least_depth..LARGEST_FRAME).step_by(WORD as usize) {
            if self.words_left == 0 || word(self.stack, frame.sp.wrapping_add(depth)).is_err() {
                break;
            }
            self.words_left -= 1;
            match self.candidate(learnt, frame, step, registers, depth) {
                // Any pointer to a function looks like the root of a coroutine.
                Some((caller, ..)) if self.is_planted(learnt, &caller) => {}
                Some((caller, Evidence::For, _)) => return Some(caller),
                Some((caller, _, Evidence::For)) => return first_open.or(Some(caller)),
                Some((caller, ..)) => first_open = first_open.or(Some(caller)),
                None => {}
            }
        }
        first_open
    }

    fn is_planted(&self, learnt: &mut Learnt, caller: &Registers) -> bool {
        caller.pc().is_some_and(|pc| matches!(*learnt.steps.at(self.code, pc, true), Step::Planted))
    }

    /// The caller if the return address is at `depth`, with the evidence of its call and of the callers above it.
    fn candidate(
        &mut self,
        learnt: &mut Learnt,
        frame: &RawFrame,
        step: &Step,
        registers: &Registers,
        depth: u64,
    ) -> Option<(Registers, Evidence, Evidence)> {
        let slot = frame.sp.checked_add(depth)?;
        let address = self.stack.u64(slot).filter(|&address| self.code.is_code(address))?;
        self.candidates_left = self.candidates_left.checked_sub(1)?;
        let call = self.call_site(learnt, address, frame.pc, Some(depth));
        if call == Evidence::Against {
            return None;
        }
        let caller = match step {
            Step::Cfi { rule, .. } => rule.caller_at(slot.wrapping_add(WORD), registers, self.stack),
            _ => returning_through(slot, self.stack),
        };
        let caller = caller.ok()?;
        let callers = self.callers_above(learnt, caller);
        (callers != Evidence::Against).then_some((caller, call, callers))
    }

    /// Whether the call that returns to `return_address` can have led to a frame at `pc` of this depth.
    fn call_site(&self, learnt: &mut Learnt, return_address: u64, pc: u64, depth: Option<u64>) -> Evidence {
        let (entry, otherwise) = match learnt.callee(self.code, return_address) {
            Some(Callee::Direct(entry)) => (entry, Evidence::Against),
            // The pointer may have changed since the call.
            Some(Callee::Indirect(Some(entry))) => (entry, Evidence::Open),
            Some(Callee::Indirect(None)) => return Evidence::Open,
            None if learnt.steps.at(self.code, return_address, true).is_returned_to() => return Evidence::Against,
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

    fn callers_above(&self, learnt: &mut Learnt, mut registers: Registers) -> Evidence {
        for _ in 0..LOOKAHEAD {
            let Some(pc) = registers.pc() else { return Evidence::Against };
            registers = match learnt.steps.at(self.code, pc, true).caller(&registers, self.stack) {
                Err(Stop::Complete | Stop::Coroutine) => return Evidence::For,
                Err(_) => return Evidence::Open,
                Ok((caller, _)) if !caller.pc().is_some_and(|pc| self.code.is_code(pc)) => return Evidence::Against,
                Ok((_, FoundBy::SignalContext)) => return Evidence::Open,
                Ok((caller, _)) => caller,
            };
            let return_address = registers.pc().unwrap_or(0);
            if self.code.is_generated(return_address) {
                return Evidence::Open;
            } else if self.call_site(learnt, return_address, pc, None) == Evidence::Against {
                return Evidence::Against;
            }
        }
        Evidence::For
    }
}
