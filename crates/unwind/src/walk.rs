//! The walk from a thread's registers to its entry point.

use std::sync::Arc;

use model::{FoundBy, Memory};
use rustc_hash::FxHashMap;

use crate::rule::{Rule, word};
use crate::scan::{FlowCache, Search};
use crate::{Code, Registers, RuntimeFrame, Stop, arch};

/// More than an 8 MiB stack can hold.
pub const MAX_FRAMES: usize = 1 << 20;
/// How often the stack pointer may fail to rise, as it does between an alternate stack and the usual one.
const MAX_STACK_CHANGES: u32 = 64;
/// The length of a `_start` written without CFI.
const ENTRY_STUB: u64 = 64;
/// Generated code makes new addresses for as long as it runs.
const MAX_CACHED: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RawFrame {
    pub pc: u64,
    pub sp: u64,
    pub found_by: FoundBy,
    /// `pc` follows a call, so the instruction that belongs to this frame is the one before it.
    pub is_return_address: bool,
}

impl RawFrame {
    /// The address to look this frame's function and line up by.
    pub fn address(&self) -> u64 {
        self.pc.wrapping_sub(self.is_return_address.into())
    }
}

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

/// How to leave the frame at one address.
pub(crate) enum Step {
    Cfi {
        rule: Rule,
        start: u64,
    },
    Runtime(RuntimeFrame),
    SignalReturn,
    Outermost,
    /// A "return address" that is the first instruction of a function.
    Planted,
    Unknown(Stop),
    NotCode,
}

/// Walks the stacks of one address space, and remembers what it learns of each address.
#[derive(Default)]
pub struct Unwinder {
    steps: FxHashMap<(u64, bool), Arc<Step>>,
    pub(crate) flows: FlowCache,
}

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
        if self.steps.len() + self.flows.len() > MAX_CACHED {
            self.forget();
        }
        let mut walk = Walk::default();
        let mut search = Search::new(code, stack);
        let (mut registers, mut found_by, mut interrupted) = (*registers, FoundBy::Registers, true);
        let mut stack_changes = 0;
        walk.stop = loop {
            let (Some(pc), Some(sp)) = (registers.pc(), registers.sp()) else { break Stop::NoRegisters };
            let step = self.step(code, pc, !interrupted);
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
            if walk.frames.len() == MAX_FRAMES {
                break Stop::TooDeep;
            }
            let frame = RawFrame { pc, sp, found_by, is_return_address: !interrupted && step.is_returned_to() };
            walk.frames.push(frame);
            visit(&frame, &registers);

            let caller = step.caller(&registers, stack).or_else(|stop| match stop {
                Stop::MissingRegister(_) | Stop::NoUnwindData | Stop::BadUnwindData | Stop::StackSwitch => {
                    walk.lacked_register |=
                        matches!(stop, Stop::MissingRegister(_)) || registers.get(arch::FP).is_none();
                    search.caller(self, &frame, &step, &registers, stop)
                }
                _ => Err(stop),
            });
            match caller {
                Ok(caller) => (registers, found_by) = caller,
                Err(stop) => break stop,
            }
            interrupted = found_by == FoundBy::SignalContext;
        };
        walk
    }

    pub(crate) fn step(&mut self, code: &dyn Code, pc: u64, is_return_address: bool) -> Arc<Step> {
        let find = || Arc::new(Step::find(code, pc, is_return_address));
        self.steps.entry((pc, is_return_address)).or_insert_with(find).clone()
    }
}

impl Step {
    fn find(code: &dyn Code, pc: u64, is_return_address: bool) -> Self {
        let address = pc.wrapping_sub(is_return_address.into());
        let mut bytes = [0; 16];
        let length = code.instructions(pc, &mut bytes);
        if arch::is_signal_return(&bytes[..length]) {
            return Self::SignalReturn;
        } else if !code.is_code(address) {
            return Self::NotCode;
        } else if let Some(frame) = code.runtime_frame(address) {
            return Self::Runtime(frame);
        }
        let starts_function = || code.cfi(pc).is_some_and(|cfi| cfi.start == pc);
        match code.cfi(address) {
            None if is_return_address && starts_function() && arch::callee_before(code, pc).is_none() => Self::Planted,
            None if arch::is_thread_exit(&bytes[..length]) => Self::Outermost,
            None if code.entry_point(address).is_some_and(|entry| address.wrapping_sub(entry) < ENTRY_STUB) => {
                // Short as the stub is, another function may start inside that distance. The loader's stub has two names.
                let entry = code.entry_point(address).unwrap_or(0);
                let is_stub = code.function_start(address).is_none_or(|start| start == entry)
                    || matches!(arch::path_between(code, entry, pc), arch::Path::Found(_));
                if is_stub { Self::Outermost } else { Self::Unknown(Stop::NoUnwindData) }
            }
            None => Self::Unknown(Stop::NoUnwindData),
            Some(cfi) => match cfi.rule {
                Some(rule) if rule.is_outermost() => Self::Outermost,
                Some(rule) => Self::Cfi { rule, start: cfi.start },
                None => Self::Unknown(Stop::BadUnwindData),
            },
        }
    }

    /// False for a trampoline, whose address was pushed by something other than a call.
    pub fn is_returned_to(&self) -> bool {
        !matches!(self, Self::SignalReturn | Self::Planted)
    }

    /// The caller, as far as tables alone tell.
    pub fn caller(&self, registers: &Registers, stack: &dyn Memory) -> Result<(Registers, FoundBy), Stop> {
        let sp = registers.sp().ok_or(Stop::NoRegisters)?;
        match self {
            Self::Cfi { rule, .. } => {
                let found_by = if rule.is_signal_frame { FoundBy::SignalContext } else { FoundBy::Cfi };
                Ok((rule.caller(registers, stack)?, found_by))
            }
            Self::SignalReturn => {
                Ok((Registers::from_signal_frame(sp, stack).ok_or(Stop::Unreadable(sp))?, FoundBy::SignalContext))
            }
            Self::Runtime(RuntimeFrame::Sized(size)) => {
                let slot = sp.wrapping_add(*size);
                let mut caller = returning_through(slot, stack)?;
                // Go keeps the caller's frame pointer under the return address in every frame that has a size.
                let saved = if *size > 0 { stack.u64(slot.wrapping_sub(arch::WORD)) } else { registers.get(arch::FP) };
                caller.set(arch::FP, saved);
                Ok((caller, FoundBy::Pclntab))
            }
            Self::Outermost | Self::Runtime(RuntimeFrame::Outermost) => Err(Stop::Complete),
            Self::Runtime(RuntimeFrame::SwitchesStack) => Err(Stop::StackSwitch),
            Self::Planted => Err(Stop::Coroutine),
            Self::Unknown(stop) => Err(*stop),
            Self::NotCode => Err(Stop::NoUnwindData),
        }
    }
}

/// A caller of which only the slot of the return address is known.
pub(crate) fn returning_through(slot: u64, stack: &dyn Memory) -> Result<Registers, Stop> {
    Ok([(arch::PC, word(stack, slot)?), (arch::SP, slot.wrapping_add(arch::WORD))].into_iter().collect())
}
