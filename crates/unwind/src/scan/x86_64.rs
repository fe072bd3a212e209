//! x86-64: a call pushes its return address, so the word that holds it is the top of the frame.

use model::FoundBy;

use super::checks::{Caller, Evidence, LARGEST_FRAME, Learnt, Search};
use crate::abi::{self, WORD};
use crate::arch::{Path, returning_through};
use crate::frame::RawFrame;
use crate::registers::Registers;
use crate::step::Step;
use crate::stop::Stop;

/// What a function's code says of its frame.
#[derive(Default)]
struct Hint {
    /// The return address is at least this far above the stack pointer.
    least_depth: u64,
    likely_depth: Option<u64>,
    lacks_frame_pointer: bool,
}

/// `stop` is why the tables failed.
pub(crate) fn caller(
    search: &mut Search,
    learnt: &mut Learnt,
    frame: &RawFrame,
    step: &Step,
    registers: &Registers,
    stop: Stop,
) -> Option<Caller> {
    let frame = &RawFrame { pc: learnt.representative_pc(search.code, frame, step), ..*frame };
    let hint = search.hint(learnt, frame, step);
    if !matches!(step, Step::Cfi { .. })
        && !hint.lacks_frame_pointer
        && let Some(caller) = search.by_frame_pointer(learnt, frame, registers, stop == Stop::StackSwitch)
    {
        return Some(Caller::new(caller, FoundBy::FramePointer));
    }
    (stop != Stop::StackSwitch).then_some(())?;
    Some(Caller::new(search.by_scan(learnt, frame, step, registers, &hint)?, FoundBy::Scan))
}

impl Search<'_> {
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
            _ => Hint { likely_depth: learnt.memo.depth_to_return(self.code, frame.pc), ..Hint::default() },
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
            if !self.may_read(frame.sp.wrapping_add(depth)) {
                break;
            }
            match self.candidate(learnt, frame, step, registers, depth) {
                // Any pointer to a function looks like the root of a coroutine.
                Some((caller, ..)) if caller.pc().is_some_and(|pc| self.is_planted(learnt, pc)) => {}
                Some((caller, Evidence::For, _)) => return Some(caller),
                Some((caller, _, Evidence::For)) => return first_open.or(Some(caller)),
                Some((caller, ..)) => first_open = first_open.or(Some(caller)),
                None => {}
            }
        }
        first_open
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
        let address = self.address_at(slot)?;
        self.take_candidate()?;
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
}
