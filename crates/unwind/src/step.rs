//! One step of a walk: from a frame to its caller, as far as tables tell.

use std::sync::Arc;

use model::{FoundBy, Memory};
use rustc_hash::FxHashMap;

use crate::code::{Code, RuntimeFrame};
use crate::registers::Registers;
use crate::rule::Rule;
use crate::stop::Stop;
use crate::{abi, arch};

/// The length of a `_start` written without CFI.
const ENTRY_STUB: u64 = 64;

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

/// The steps found so far, by address and by whether that is a return address.
#[derive(Default)]
pub(crate) struct Steps(FxHashMap<(u64, bool), Arc<Step>>);

impl Steps {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn at(&mut self, code: &dyn Code, pc: u64, is_return_address: bool) -> Arc<Step> {
        let find = || Arc::new(Step::find(code, pc, is_return_address));
        self.0.entry((pc, is_return_address)).or_insert_with(find).clone()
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
        let is_planted = || {
            is_return_address
                && code.cfi(pc).is_some_and(|cfi| cfi.start == pc)
                && arch::callee_before(code, pc).is_none()
        };
        match code.cfi(address) {
            None if is_planted() => Self::Planted,
            // Where all instructions are of one length, functions follow each other with no gap.
            Some(cfi) if !abi::CALLS_PUSH && cfi.end == pc && is_planted() => Self::Planted,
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

    /// Go starts each goroutine with a return address that looks as if a call had left it.
    pub fn follows_call(&self) -> bool {
        self.is_returned_to() && !matches!(self, Self::Runtime(RuntimeFrame::Outermost))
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
                Ok((arch::go_caller(*size, sp, registers, stack)?, FoundBy::Pclntab))
            }
            Self::Outermost | Self::Runtime(RuntimeFrame::Outermost) => Err(Stop::Complete),
            Self::Runtime(RuntimeFrame::SwitchesStack) => Err(Stop::StackSwitch),
            Self::Planted => Err(Stop::Coroutine),
            Self::Unknown(stop) => Err(*stop),
            Self::NotCode => Err(Stop::NoUnwindData),
        }
    }
}
