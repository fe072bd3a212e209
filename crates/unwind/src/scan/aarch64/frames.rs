//! Where a frame ends, and so where its caller's begins.

use crate::abi::{FP, LR, PC, SP, WORD};
use crate::arch::{self, Path, Shape};
use crate::registers::Registers;
use crate::scan::checks::{Evidence, Learnt, Search};
use crate::step::Step;

/// Of the stack pointer.
pub const ALIGNMENT: usize = 16;
/// How far above a frame's record its caller's frame is looked for.
const REACH: u64 = 64 << 10;

/// The caller of a frame that ends at `top`.
pub fn leave(search: &Search, step: &Step, shape: Option<&Shape>, top: u64, at: &Registers) -> Option<Registers> {
    let by_rule = if let Step::Cfi { rule, .. } = step { rule.caller_at(top, at, search.stack).ok() } else { None };
    let mut caller = by_rule.or_else(|| shape?.caller_at(top, at, search.stack))?;
    caller.set(PC, caller.pc().map(|pc| search.unsigned(pc)));
    Some(caller)
}

/// Whether a frame's stack pointer and its frame pointer can be as far apart as they are.
pub fn is_consistent(search: &Search, learnt: &mut Learnt, registers: &Registers) -> bool {
    let mut is_contradicted = || {
        let (pc, sp, pointer) = (registers.pc()?, registers.sp()?, registers.get(FP)?);
        let Step::Cfi { start, .. } = *learnt.steps.at(search.code, pc, true) else { return None };
        let Path::Found(shape) = learnt.path(search.code, start, pc) else { return None };
        let (least, distance) = (shape.depth - shape.frame_pointer?, pointer.wrapping_sub(sp) as i64);
        Some(distance < least || distance > least && !shape.grows)
    };
    is_contradicted() != Some(true)
}

/// The frame at a return address, of whose stack pointer only a lower bound is known, with the evidence of its callers.
pub fn above_record(
    search: &mut Search,
    learnt: &mut Learnt,
    pc: u64,
    frame_pointer: Option<u64>,
    least: u64,
) -> Option<(Registers, Evidence)> {
    let (stack, step) = (search.stack, learnt.steps.at(search.code, pc, true));
    let least = least.checked_next_multiple_of(ALIGNMENT as u64)?;
    let with = |sp| [(PC, pc), (SP, sp)].into_iter().chain(frame_pointer.map(|it| (FP, it))).collect::<Registers>();
    let record = frame_pointer.and_then(|at| Some([stack.u64(at)?, stack.u64(at.wrapping_add(WORD))?]));
    let places = (least..least.checked_add(REACH)?).step_by(ALIGNMENT);
    match *step {
        // The kernel makes a record of the x29 and x30 that it has saved.
        Step::SignalReturn => {
            let saved = |sp, register| stack.u64(arch::in_signal_frame(sp, register));
            let mut places = places.take_while(|&sp| search.may_read(sp));
            let sp = places.find(|&sp| [saved(sp, FP), saved(sp, LR)] == record.map_or([None; 2], |it| it.map(Some)));
            return sp.filter(|_| record.is_some()).map(|sp| (with(sp), Evidence::For));
        }
        // Go's frame pointer is a word under its stack pointer, which may be on another stack.
        Step::Runtime(_) if frame_pointer.is_some() => {
            let caller = with(frame_pointer?.wrapping_add(WORD));
            let callers = search.callers_above(learnt, caller);
            if callers != Evidence::Against {
                return Some((caller, callers));
            }
        }
        Step::Cfi { .. } | Step::Runtime(_) => {}
        _ => return Some((with(least), search.callers_above(learnt, with(least)))),
    }
    let mut first_open = None;
    for sp in places {
        let above = match step.caller(&with(sp), stack) {
            Ok((above, _)) => above,
            // Its tables need more than a stack pointer, so any will do.
            Err(_) if sp == least => return Some((with(sp), search.callers_above(learnt, with(sp)))),
            Err(_) => break,
        };
        if !search.may_read(sp) {
            break;
        } else if !is_consistent(search, learnt, &with(sp)) {
            continue;
        }
        let is_on_record = record.is_some_and(|record| record.map(Some) == [above.get(FP), above.pc()]);
        match search.callers_above(learnt, with(sp)) {
            Evidence::Against => {}
            Evidence::Open if !is_on_record => first_open = first_open.or(Some((with(sp), Evidence::Open))),
            callers => return Some((with(sp), callers)),
        }
    }
    first_open
}
