//! arm64.

use core::ffi::CStr;

use crate::shared::calls::MAX_ARGUMENTS;

pub const IN_REGISTERS: u8 = 8;
pub const WRAPPER_BYTES: u64 = 8;

/// DWARF's numbers.
pub const FRAME_POINTER: u64 = 29;
pub const STACK_POINTER: u64 = 31;
pub const RETURN_ADDRESS: u64 = 30;
/// Whether the return address is always the top word of a frame.
pub const CALLS_PUSH: bool = false;

/// The relocations that put a function's address in a word.
pub const ABSOLUTE: u32 = 257;
pub const GLOBAL_DATA: u32 = 1025;
pub const JUMP_SLOT: u32 = 1026;

pub const FIRST_GLIBC: &CStr = c"GLIBC_2.17";

/// The stack as a wrapper leaves it. Arguments past the eighth follow it.
#[repr(C)]
pub struct Frame {
    registers: [u64; IN_REGISTERS as usize],
    /// In a stub, x16 tells the loader which function to bind.
    x16_and_padding: [u64; 2],
    pub frame_pointer: u64,
    pub return_address: u64,
}

/// Calls `function` with the frame's registers, and a copy of so many words that follow it.
#[unsafe(naked)]
pub unsafe extern "C" fn pass_on(frame: *const Frame, words: usize, function: u64) -> u64 {
    core::arch::naked_asm!(
        ".cfi_startproc",
        "sub sp, sp, #{room} + 16",
        ".cfi_def_cfa_offset {room} + 16",
        "stp x29, x30, [sp, #{room}]",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "add x29, sp, #{room}",
        "mov x17, x2",
        "add x9, x0, #{size}",
        "cbz x1, 3f",
        "2: sub x1, x1, #1",
        "ldr x10, [x9, x1, lsl #3]",
        "str x10, [sp, x1, lsl #3]",
        "cbnz x1, 2b",
        "3: ldp x6, x7, [x0, #48]",
        "ldp x4, x5, [x0, #32]",
        "ldp x2, x3, [x0, #16]",
        "ldp x0, x1, [x0]",
        "blr x17",
        "ldp x29, x30, [sp, #{room}]",
        "add sp, sp, #{room} + 16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        room = const 8 * (MAX_ARGUMENTS - IN_REGISTERS as usize).next_multiple_of(2),
        size = const size_of::<Frame>(),
    )
}

/// A return address without its signature.
#[inline(always)]
pub fn unsigned(mut address: u64) -> u64 {
    // SAFETY: `xpaclri` changes only x30, and does nothing on a processor that signs nothing.
    unsafe { core::arch::asm!("hint #7", inout("x30") address, options(pure, nomem, nostack, preserves_flags)) };
    address
}
