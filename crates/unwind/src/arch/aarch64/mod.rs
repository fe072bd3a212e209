//! arm64: the layouts in which the kernel gives registers, and the instructions that a walk knows by sight.

mod decode;
mod flow;
mod machine;
mod spin;

use std::ops::Range;

use decode::{Instruction, LENGTH};
pub(crate) use flow::{Call, Memo, Path, callee_before, path_between};
pub(crate) use machine::{Kept, Shape};
use model::Memory;
pub use spin::spin_at;

use super::findings::{Delivery, Stopped};
use crate::abi::{FP, LR, PC, SP, WORD};
use crate::code::Code;
use crate::registers::Registers;
use crate::stop::Stop;

/// The bytes below the stack pointer that a function may use. Go keeps a frame pointer there.
pub const RED_ZONE: u64 = 16;

/// `sample_regs_user` for [`Registers::from_perf`]. perf, `pt_regs` and signal frames all go in DWARF's order.
pub const PERF_REGISTER_MASK: u64 = (1 << (PC + 1)) - 1;

/// The length of `user_regs_struct`, in words.
pub const KERNEL_REGISTERS: usize = 34;

const SYSCALL_NUMBER: usize = 8;
/// In `rt_sigframe`, which is where the stack pointer stands when a handler has returned.
const SIGNAL_MASK_OFFSET: u64 = 168;
const SIGNAL_REGISTERS_OFFSET: u64 = 312;
/// The highest bit that a signature may take. Linux leaves the top byte to tags, and bit 55 to itself.
const SIGNATURE_END: u64 = 1 << 55;
const LARGEST_SEARCHED_FRAME: usize = 1 << 12;

impl Registers {
    /// From a perf sample that was taken with `mask` as its `sample_regs_user`.
    pub fn from_perf(mask: u64, values: impl IntoIterator<Item = u64>) -> Self {
        (0..=PC).filter(|register| mask >> register & 1 == 1).zip(values).collect()
    }

    /// From the kernel's `pt_regs`, the layout of ptrace, BPF and core files.
    pub fn from_kernel(words: &[u64]) -> Self {
        words.iter().copied().enumerate().collect()
    }

    /// From what `/proc/PID/syscall` tells of a blocked thread.
    pub fn from_blocked(pc: u64, sp: u64, syscall_arguments: Option<[u64; 6]>) -> Self {
        syscall_arguments.into_iter().flatten().enumerate().chain([(PC, pc), (SP, sp)]).collect()
    }

    pub(crate) fn from_signal_frame(sp: u64, memory: &dyn Memory) -> Option<Self> {
        (0..=PC).map(|register| Some((register, memory.u64(in_signal_frame(sp, register))?))).collect()
    }
}

pub(crate) fn in_signal_frame(sp: u64, register: usize) -> u64 {
    sp.wrapping_add(SIGNAL_REGISTERS_OFFSET + register as u64 * WORD)
}

/// `sp` is the stack pointer of the frame that a handler returns to.
pub fn delivery(sp: u64, memory: &dyn Memory) -> Option<Delivery> {
    let hints = [memory.u32(sp)?.into(), memory.u64(in_signal_frame(sp, 2))?];
    Some(Delivery { blocked: memory.u64(sp.wrapping_add(SIGNAL_MASK_OFFSET))?, hints })
}

/// Before a thread stops, the kernel forgets its system call and winds it back to make the call again. One that fails
/// with `EINTR` instead has lost its first argument.
pub fn stopped(words: &[u64], code: &dyn Code) -> Stopped {
    const INTERRUPTED: u64 = -4i64 as u64;
    let mut registers = Registers::from_kernel(words);
    let pc = registers.pc().unwrap_or(0);
    let is_wound_back = Instruction::at(code, pc) == Instruction::SystemCall;
    let has_failed = registers.get(0) == Some(INTERRUPTED)
        && Instruction::at(code, pc.wrapping_sub(LENGTH)) == Instruction::SystemCall;
    if is_wound_back {
        registers.set(PC, Some(pc.wrapping_add(LENGTH)));
    }
    let number = registers.get(SYSCALL_NUMBER).filter(|_| is_wound_back || has_failed);
    let arguments = std::array::from_fn(|register| registers.get(register).unwrap_or(0));
    Stopped { registers, syscall: number.map(|number| (number, arguments)) }
}

/// It is not among these registers. A core file has it in a note of its own.
pub fn thread_pointer(_: &[u64]) -> Option<u64> {
    None
}

/// A return address without the signature that pointer authentication puts above its bits.
pub(crate) fn unsigned(code: &dyn Code, word: u64) -> u64 {
    let addresses = code.end().clamp(1, SIGNATURE_END).next_power_of_two();
    word & !(SIGNATURE_END - addresses)
}

/// Where in a frame its return address is kept, if it is on the stack at all.
pub fn return_slot(code: &dyn Code, frame: Range<u64>, return_address: u64, stack: &dyn Memory) -> Option<u64> {
    let holds = |slot: &u64| stack.u64(*slot).is_some_and(|word| unsigned(code, word) == return_address);
    // GCC keeps it near the bottom, and clang near the top.
    let slots = || (0..(frame.end.saturating_sub(frame.start) / WORD) as usize).take(LARGEST_SEARCHED_FRAME);
    slots().flat_map(|index| [frame.start + index as u64 * WORD, frame.end - (index as u64 + 1) * WORD]).find(holds)
}

/// Go keeps the return address at the bottom of every frame that has a size, and the caller's frame pointer under it.
pub(crate) fn go_caller(size: u64, sp: u64, registers: &Registers, stack: &dyn Memory) -> Result<Registers, Stop> {
    let (pc, frame_pointer) = match size {
        0 => (registers.get(LR).ok_or(Stop::MissingRegister("x30"))?, registers.get(FP)),
        _ => (stack.u64(sp).ok_or(Stop::Unreadable(sp))?, stack.u64(sp.wrapping_sub(WORD))),
    };
    let mut caller: Registers = [(PC, pc), (SP, sp.wrapping_add(size))].into_iter().collect();
    caller.set(FP, frame_pointer);
    Ok(caller)
}

/// `mov x8, #number`, then `svc #0`.
fn makes_syscall(code: &[u8], number: u32) -> bool {
    code.starts_with([0xd280_0008 | number << 5, 0xd400_0001].map(u32::to_le_bytes).as_flattened())
}

/// Whether the code calls `rt_sigreturn`. The vDSO gives that trampoline no unwind rules.
pub(crate) fn is_signal_return(code: &[u8]) -> bool {
    makes_syscall(code, 139)
}

/// Whether the code hands a function's result to `exit`, as musl's `clone` does at the root of a thread.
pub(crate) fn is_thread_exit(code: &[u8]) -> bool {
    makes_syscall(code, 93)
}
