//! x86-64: the layouts in which the kernel gives registers, and the instructions that a walk knows by sight.

mod flow;
mod spin;

pub(crate) use flow::{Callee, Path, callee_before, depth_to_return, end_of_run, path_between};
use model::Memory;
pub use spin::{Spin, spin_at};

use crate::abi::{PC, SP, WORD};
use crate::registers::Registers;

/// The bytes below the stack pointer that a function may use.
pub const RED_ZONE: u64 = 128;

/// `sample_regs_user` for [`Registers::from_perf`]: the general registers, without flags and segments.
pub const PERF_REGISTER_MASK: u64 = 0xff_01ff;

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

/// What the kernel saved on a thread's stack to deliver a signal.
pub struct Delivery {
    /// The signals that were blocked before.
    pub blocked: u64,
    /// The signal, if the handler takes a `siginfo_t`, or if the thread had just sent it to itself. Else anything.
    pub hints: [u64; 2],
}

/// `sp` is the stack pointer of the frame that a handler returns to.
pub fn delivery(sp: u64, memory: &dyn Memory) -> Option<Delivery> {
    const MASK_OFFSET: u64 = 296;
    let third_argument = Registers::from_signal_frame(sp, memory)?.get(SYSCALL_ARGUMENTS[2])?;
    let hints = [memory.u32(sp.wrapping_add(MASK_OFFSET + WORD))?.into(), third_argument];
    Some(Delivery { blocked: memory.u64(sp.wrapping_add(MASK_OFFSET))?, hints })
}

/// The number and arguments of the system call that a thread with these `pt_regs` is in.
pub fn syscall_of(words: &[u64]) -> Option<(u64, [u64; 6])> {
    let number = words.get(PT_REGS_SYSCALL).copied().filter(|&number| number as i64 >= 0)?;
    let registers = Registers::from_kernel(words);
    Some((number, SYSCALL_ARGUMENTS.map(|register| registers.get(register).unwrap_or(0))))
}

/// Whether a system call's result is `EINTR` or one of the kernel's `ERESTART` codes: the thread was asleep in it.
pub fn was_interrupted(registers: &Registers) -> bool {
    registers.get(0).is_some_and(|result| matches!(result as i64, -4 | -516..=-512))
}

/// `fs_base`, in the registers of ptrace and core files. It is the thread's `pthread_t`.
pub fn thread_pointer(words: &[u64]) -> Option<u64> {
    words.get(21).copied()
}

/// Whether the code calls `rt_sigreturn`. musl and Go give that trampoline no unwind rules.
pub(crate) fn is_signal_return(code: &[u8]) -> bool {
    code.starts_with(b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05") || code.starts_with(b"\xb8\x0f\0\0\0\x0f\x05")
}

/// Whether the code hands a function's result to `exit`, as musl's `clone` does at the root of a thread.
pub(crate) fn is_thread_exit(code: &[u8]) -> bool {
    code.starts_with(b"\x89\xc7\x31\xc0\xb0\x3c\x0f\x05")
}
