//! x86-64: the layouts in which the kernel gives registers, and the instructions that a walk knows by sight.

mod flow;
mod spin;

use std::ops::Range;

pub(crate) use flow::{Memo, Path, callee_before, path_between};
use model::Memory;
pub use spin::spin_at;

use super::findings::{Delivery, Stopped};
use crate::abi::{FP, PC, SP, WORD};
use crate::code::Code;
use crate::registers::Registers;
use crate::stop::Stop;

/// The bytes below the stack pointer that a function may use.
pub const RED_ZONE: u64 = 128;

/// `sample_regs_user` for [`Registers::from_perf`]: the general registers, without flags and segments.
pub const PERF_REGISTER_MASK: u64 = 0xff_01ff;

/// The length of `user_regs_struct`, in words.
pub const KERNEL_REGISTERS: usize = 27;

const NONE: usize = usize::MAX;
const PERF_ORDER: [usize; 24] =
    [0, 3, 2, 1, 4, 5, 6, 7, 16, NONE, NONE, NONE, NONE, NONE, NONE, NONE, 8, 9, 10, 11, 12, 13, 14, 15];
const PT_REGS_ORDER: [usize; 20] = [15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5, NONE, 16, NONE, NONE, 7];
const PT_REGS_SYSCALL: usize = 15;
const SYSCALL_ARGUMENTS: [usize; 6] = [5, 4, 1, 10, 8, 9];
const SIGCONTEXT_ORDER: [usize; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];
/// `uc_mcontext` in `ucontext_t`, which is where the stack pointer stands when a handler has returned.
const SIGCONTEXT_OFFSET: u64 = 40;

impl Registers {
    /// From a perf sample that was taken with `mask` as its `sample_regs_user`.
    pub fn from_perf(mask: u64, values: impl IntoIterator<Item = u64>) -> Self {
        let present = PERF_ORDER.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1);
        present.map(|(_, &register)| register).zip(values).collect()
    }

    /// From the kernel's `pt_regs`, the layout of ptrace, BPF and core files.
    pub fn from_kernel(words: &[u64]) -> Self {
        PT_REGS_ORDER.into_iter().zip(words.iter().copied()).collect()
    }

    /// From what `/proc/PID/syscall` tells of a blocked thread.
    pub fn from_blocked(pc: u64, sp: u64, syscall_arguments: Option<[u64; 6]>) -> Self {
        SYSCALL_ARGUMENTS.into_iter().zip(syscall_arguments.into_iter().flatten()).chain([(PC, pc), (SP, sp)]).collect()
    }

    pub(crate) fn from_signal_frame(sp: u64, memory: &dyn Memory) -> Option<Self> {
        let slot = |index: usize| sp.wrapping_add(SIGCONTEXT_OFFSET + index as u64 * WORD);
        SIGCONTEXT_ORDER
            .iter()
            .enumerate()
            .map(|(index, &register)| Some((register, memory.u64(slot(index))?)))
            .collect()
    }
}

/// `sp` is the stack pointer of the frame that a handler returns to.
pub fn delivery(sp: u64, memory: &dyn Memory) -> Option<Delivery> {
    const MASK_OFFSET: u64 = 296;
    let third_argument = Registers::from_signal_frame(sp, memory)?.get(SYSCALL_ARGUMENTS[2])?;
    let hints = [memory.u32(sp.wrapping_add(MASK_OFFSET + WORD))?.into(), third_argument];
    Some(Delivery { blocked: memory.u64(sp.wrapping_add(MASK_OFFSET))?, hints })
}

/// A call that the thread was asleep in has `EINTR` for its result, or one of the kernel's `ERESTART` codes.
pub fn stopped(words: &[u64], _: &dyn Code) -> Stopped {
    let registers = Registers::from_kernel(words);
    let was_asleep = registers.get(0).is_some_and(|result| matches!(result as i64, -4 | -516..=-512));
    let number = words.get(PT_REGS_SYSCALL).copied().filter(|&number| number as i64 >= 0 && was_asleep);
    let arguments = SYSCALL_ARGUMENTS.map(|register| registers.get(register).unwrap_or(0));
    Stopped { registers, syscall: number.map(|number| (number, arguments)) }
}

/// `fs_base`, in the registers of ptrace and core files. It is the thread's `pthread_t`.
pub fn thread_pointer(words: &[u64]) -> Option<u64> {
    words.get(21).copied()
}

/// Return addresses are not signed here.
pub(crate) fn unsigned(_: &dyn Code, word: u64) -> u64 {
    word
}

/// Where in a frame its return address is kept.
pub fn return_slot(_: &dyn Code, frame: Range<u64>, _: u64, _: &dyn Memory) -> Option<u64> {
    Some(frame.end.wrapping_sub(WORD))
}

/// A caller of which only the slot of the return address is known.
pub(crate) fn returning_through(slot: u64, stack: &dyn Memory) -> Result<Registers, Stop> {
    Ok([(PC, stack.u64(slot).ok_or(Stop::Unreadable(slot))?), (SP, slot.wrapping_add(WORD))].into_iter().collect())
}

/// Go keeps the caller's frame pointer under the return address in every frame that has a size.
pub(crate) fn go_caller(size: u64, sp: u64, registers: &Registers, stack: &dyn Memory) -> Result<Registers, Stop> {
    let slot = sp.wrapping_add(size);
    let mut caller = returning_through(slot, stack)?;
    caller.set(FP, if size > 0 { stack.u64(slot.wrapping_sub(WORD)) } else { registers.get(FP) });
    Ok(caller)
}

/// Whether the code calls `rt_sigreturn`. musl and Go give that trampoline no unwind rules.
pub(crate) fn is_signal_return(code: &[u8]) -> bool {
    code.starts_with(b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05") || code.starts_with(b"\xb8\x0f\0\0\0\x0f\x05")
}

/// Whether the code hands a function's result to `exit`, as musl's `clone` does at the root of a thread.
pub(crate) fn is_thread_exit(code: &[u8]) -> bool {
    code.starts_with(b"\x89\xc7\x31\xc0\xb0\x3c\x0f\x05")
}
