//! The walk from a thread's registers to its entry point.

use model::{FoundBy, Memory};

use crate::abi;
use crate::code::Code;
use crate::frame::RawFrame;
use crate::registers::Registers;
use crate::scan::{self, Caller, Learnt, Search};
use crate::step::Step;
use crate::stop::{MAX_FRAMES, Stop};

/// How often the stack pointer may fail to rise, as it does between an alternate stack and the usual one.
const MAX_STACK_CHANGES: u32 = 64;
/// Generated code makes new addresses for as long as it runs.
const MAX_CACHED: usize = 1 << 18;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Walk {
    /// Innermost first.
    pub frames: Vec<RawFrame>,
    pub stop: Stop,
    /// A step wanted a register that was not known, whether or not a scan then made up for it.
    pub lacked_register: bool,
}

impl Default for Walk {
    fn default() -> Self {
        Self { frames: Vec::new(), stop: Stop::NoRegisters, lacked_register: false }
    }
}

/// Walks the stacks of one address space, and remembers what it learns of each address.
#[derive(Default)]
pub struct Unwinder(Learnt);

impl Unwinder {
    /// To be called when code was mapped or unmapped.
    pub fn forget(&mut self) {
        *self = Self::default();
    }

    pub fn walk(&mut self, code: &dyn Code, registers: &Registers, stack: &dyn Memory) -> Walk {
        self.walk_with(code, registers, stack, |_, _| {})
    }

    /// Also shows each frame's registers to `visit`.
    pub fn walk_with(
        &mut self,
        code: &dyn Code,
        registers: &Registers,
        stack: &dyn Memory,
        mut visit: impl FnMut(&RawFrame, &Registers),
    ) -> Walk {
        if self.0.len() > MAX_CACHED {
            self.forget();
        }
        let mut walk = Walk::default();
        let mut search = Search::new(code, stack);
        let (mut registers, mut found_by, mut interrupted) = (*registers, FoundBy::Registers, true);
        let mut stack_changes = 0;
        walk.stop = loop {
            let (Some(pc), Some(sp)) = (registers.pc(), registers.sp()) else { break Stop::NoRegisters };
            let step = self.0.steps.at(code, pc, !interrupted);
            if let (Step::NotCode, false) = (&*step, interrupted) {
                break Stop::NotCode(pc);
            }
            if walk.frames.last().is_some_and(|callee| sp <= callee.sp) {
                stack_changes += 1;
                let mut earlier = walk.frames.iter().rev().take(1024);
                if stack_changes > MAX_STACK_CHANGES || earlier.any(|frame| (frame.pc, frame.sp) == (pc, sp)) {
                    break Stop::Loop;
                }
            }
            if walk.frames.len() >= MAX_FRAMES {
                break Stop::TooDeep;
            }
            if let Step::Unknown(_) = *step
                && let Some(run) = code.run_at(&registers, interrupted, stack)
            {
                for frame in run.frames.into_iter().take(MAX_FRAMES - walk.frames.len()) {
                    visit(&frame, &Registers::default());
                    walk.frames.push(frame);
                }
                match run.caller {
                    Ok(caller) => (registers, found_by, interrupted) = (caller, FoundBy::CodeCache, false),
                    Err(stop) => break stop,
                }
                continue;
            }
            let frame = RawFrame::new(pc, sp, found_by, !interrupted && step.is_returned_to());
            walk.frames.push(frame);
            visit(&frame, &registers);

            let caller = step.caller(&registers, stack).map(|(registers, found_by)| Caller::new(registers, found_by));
            let caller = caller.or_else(|stop| match stop {
                Stop::MissingRegister(_) | Stop::NoUnwindData | Stop::BadUnwindData | Stop::StackSwitch => {
                    walk.lacked_register |=
                        matches!(stop, Stop::MissingRegister(_)) || registers.get(abi::FP).is_none();
                    scan::caller(&mut search, &mut self.0, &frame, &step, &registers, stop).ok_or(stop)
                }
                _ => Err(stop),
            });
            let between;
            Caller { registers, found_by, between } = match caller {
                Ok(caller) => caller,
                Err(stop) => break stop,
            };
            registers.set(abi::PC, registers.pc().map(|pc| search.unsigned(pc)));
            if let Some((pc, sp)) = between {
                let frame = RawFrame::new(pc, sp, found_by, false);
                walk.frames.push(frame);
                visit(&frame, &Registers::default());
            }
            interrupted = found_by == FoundBy::SignalContext;
        };
        walk
    }
}
