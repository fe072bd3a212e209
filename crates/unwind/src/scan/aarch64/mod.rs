//! arm64: a call leaves its return address in a register, and a function may save that anywhere in its frame. So the
//! place of a return address does not tell where the frame ends. The function's code does, or else its caller's tables.

mod frames;
mod leaf;

use frames::{ALIGNMENT, above_record, leave};
use model::FoundBy;

use super::checks::{Caller, Evidence, LARGEST_FRAME, Learnt, Search};
use crate::abi::{FP, LR, WORD};
use crate::arch::{Callee, Kept, Path, Shape};
use crate::frame::RawFrame;
use crate::registers::Registers;
use crate::step::Step;
use crate::stop::Stop;

/// Stands in for the link register, to see whether a frame's return address is still there.
const IN_LINK_REGISTER: u64 = u64::MAX;

/// `stop` is why the tables failed.
pub(crate) fn caller(
    search: &mut Search,
    learnt: &mut Learnt,
    frame: &RawFrame,
    step: &Step,
    registers: &Registers,
    stop: Stop,
) -> Option<Caller> {
    let pc = learnt.representative_pc(search.code, frame, step);
    let mut lost = Lost { search, learnt, frame: RawFrame { pc, ..*frame }, step, registers };
    let by = |found_by| move |registers| Caller::new(registers, found_by);
    if stop == Stop::StackSwitch {
        return lost.by_record(true).map(by(FoundBy::FramePointer));
    }
    let mut supposed = *registers;
    supposed.set(LR, Some(IN_LINK_REGISTER));
    let by_tables = step.caller(&supposed, lost.search.stack).ok().map(|caller| caller.0);
    let shape = by_tables.is_none().then(|| lost.shape()).flatten();
    let by_code = || shape.filter(|it| !it.grows)?.caller_at(lost.top(shape?.depth)?, &supposed, lost.search.stack);
    let is_leaf = |above: &Registers| above.pc() == Some(IN_LINK_REGISTER) && !frame.is_return_address;
    let leaf = by_tables.or_else(by_code).filter(is_leaf);
    if let (Some(above), None) = (leaf, registers.get(LR)) {
        return leaf::caller(lost.search, lost.learnt, pc, &above);
    }

    // A virtual machine may build its frames in shared stubs, and enter its functions in the middle.
    let is_generated = lost.search.code.is_generated(frame.address());
    let lacks_record = shape.is_some_and(|it| it.frame_pointer.is_none() && it.return_address != Kept::Lost);
    let may_have_record = !lacks_record || is_generated && leaf.is_none();
    (shape.and_then(|shape| lost.by_frame_pointer(&shape)).map(by(FoundBy::FramePointer)))
        .or_else(|| shape.is_none().then(|| lost.by_link_register()).flatten().map(by(FoundBy::Scan)))
        .or_else(|| may_have_record.then(|| lost.by_record(false)).flatten().map(by(FoundBy::FramePointer)))
        .or_else(|| lost.by_top(shape.as_ref()).or_else(|| lost.by_scan()).map(by(FoundBy::Scan)))
}

/// A frame that the tables could not leave.
struct Lost<'a, 'b> {
    search: &'a mut Search<'b>,
    learnt: &'a mut Learnt,
    frame: RawFrame,
    step: &'a Step,
    registers: &'a Registers,
}

impl Lost<'_, '_> {
    fn top(&self, depth: i64) -> Option<u64> {
        self.frame.sp.checked_add(depth.try_into().ok()?)
    }

    fn shape(&mut self) -> Option<Shape> {
        let (code, pc) = (self.search.code, self.frame.pc);
        let start = match self.step {
            Step::NotCode => return Some(Shape::ENTRY),
            Step::Cfi { start, .. } => Some(*start),
            _ => code.function_start(self.frame.address()),
        };
        // A stub or a stripped function has no name, but the call to it may still be in the link register.
        let called = self.registers.get(LR).map(|link| self.search.unsigned(link));
        let called = called.and_then(|link| self.learnt.callee(code, link)).and_then(Callee::entry);
        let path = start.map(|start| self.learnt.path(code, start, pc));
        if let Some(Path::Found(shape)) = path {
            return Some(shape);
        } else if let Some(Path::Found(shape)) = called.map(|entry| self.learnt.path(code, entry, pc)) {
            return Some(shape);
        }
        self.learnt.memo.shape_by_return(code, pc).or(match path {
            // The way from the entry leads through a jump table, and a frame keeps its size across one.
            Some(Path::Unsure(Some(shape))) if shape.depth > 0 => Some(shape),
            _ => None,
        })
    }

    /// Whether the call that returns to the address can have led here. Virtual machines patch their calls.
    fn call(&mut self, address: u64, depth: Option<u64>) -> Evidence {
        match self.search.code.is_generated(address) {
            _ if !self.search.code.is_code(address) => Evidence::Against,
            true => self.search.call_site(self.learnt, address, self.frame.pc, depth).max(Evidence::Open),
            false => self.search.call_site(self.learnt, address, self.frame.pc, depth),
        }
    }

    fn by_frame_pointer(&mut self, shape: &Shape) -> Option<Registers> {
        let top = self.registers.get(FP)?.checked_add_signed(shape.frame_pointer?)?;
        (top.checked_sub(self.frame.sp)? <= LARGEST_FRAME).then_some(())?;
        let caller = leave(self.search, self.step, Some(shape), top, self.registers)?;
        (self.call(caller.pc()?, None) != Evidence::Against).then_some(caller)
    }

    /// Until a function makes a call of its own, the link register holds its return address, saved or not.
    fn by_link_register(&mut self) -> Option<Registers> {
        let (address, pointer) = (self.search.unsigned(self.registers.get(LR)?), self.registers.get(FP)?);
        let code = self.search.code;
        let is_own = |start| code.function_start(address.wrapping_sub(1)) == Some(start);
        let is_stale = code.function_start(self.frame.pc).is_some_and(is_own)
            || matches!(self.learnt.path(code, address, self.frame.pc), Path::Found(_));
        // A record that holds the same address is the function's own.
        let is_saved = self.search.address_at(pointer.wrapping_add(WORD)) == Some(address);
        if is_stale || is_saved || code.is_generated(address) || self.call(address, None) == Evidence::Against {
            return None;
        }
        Some(above_record(self.search, self.learnt, address, Some(pointer), self.frame.sp)?.0)
    }

    /// x29 points to the caller's x29 and the return address.
    fn by_record(&mut self, switches_stack: bool) -> Option<Registers> {
        let pointer = self.registers.get(FP).filter(|pointer| pointer.is_multiple_of(WORD))?;
        // Go's record begins a word under its stack pointer.
        (switches_stack || pointer.wrapping_add(WORD).wrapping_sub(self.frame.sp) <= LARGEST_FRAME).then_some(())?;
        let address = self.search.address_at(pointer.checked_add(WORD)?)?;
        (switches_stack || self.call(address, None) != Evidence::Against).then_some(())?;
        let saved = self.search.stack.u64(pointer);
        Some(above_record(self.search, self.learnt, address, saved, pointer.checked_add(2 * WORD)?)?.0)
    }

    /// Where the place of the return address in the frame is known, and at most the frame's size is not.
    fn by_top(&mut self, shape: Option<&Shape>) -> Option<Registers> {
        let is_saved = shape.is_some_and(|shape| matches!(shape.return_address, Kept::Saved(_)));
        let is_sized = shape.is_some_and(|shape| !shape.grows);
        let least = self.top(shape.map_or(0, |shape| shape.depth))?;
        let reach = if is_saved || matches!(self.step, Step::Cfi { .. }) { LARGEST_FRAME } else { 1 };
        let mut first_open = None;
        for top in (least..least.checked_add(reach)?).step_by(ALIGNMENT) {
            if top > least && !self.search.may_read(top - WORD) {
                break;
            }
            let Some(caller) = leave(self.search, self.step, shape, top, self.registers) else { continue };
            match self.judge(&caller, Some(top - self.frame.sp)) {
                None => {}
                Some(_) if top == least && is_sized => return Some(caller),
                Some([Evidence::For, _]) => return Some(caller),
                Some([_, Evidence::For]) => return first_open.or(Some(caller)),
                Some(_) => first_open = first_open.or(Some(caller)),
            }
        }
        first_open
    }

    /// The evidence of the caller's call and of the callers above it, unless either is against it.
    fn judge(&mut self, caller: &Registers, depth: Option<u64>) -> Option<[Evidence; 2]> {
        let address = caller.pc().filter(|&address| self.search.code.is_code(address))?;
        self.search.take_candidate()?;
        let call = Some(self.search.call_site(self.learnt, address, self.frame.pc, depth));
        let call = call.filter(|&call| call != Evidence::Against)?;
        let callers = self.search.callers_above(self.learnt, *caller);
        (callers != Evidence::Against).then_some([call, callers])
    }

    /// Where nothing is known of the frame: a return address whose call leads here, or whose callers all check out.
    fn by_scan(&mut self) -> Option<Registers> {
        for slot in (self.frame.sp..self.frame.sp.checked_add(LARGEST_FRAME)?).step_by(WORD as usize) {
            self.search.may_read(slot).then_some(())?;
            let Some(address) = self.search.address_at(slot) else { continue };
            self.search.take_candidate()?;
            let call = self.search.call_site(self.learnt, address, self.frame.pc, None);
            // Any pointer to a function looks like the root of a coroutine.
            if call == Evidence::Against || self.search.is_planted(self.learnt, address) {
                continue;
            }
            let saved = self.search.stack.u64(slot.wrapping_sub(WORD));
            match above_record(self.search, self.learnt, address, saved, slot.wrapping_add(WORD)) {
                Some((caller, callers)) if call.max(callers) == Evidence::For => return Some(caller),
                _ => {}
            }
        }
        None
    }
}
