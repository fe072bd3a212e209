//! x86-64.

use core::ffi::CStr;

use crate::shared::calls::MAX_ARGUMENTS;

pub const IN_REGISTERS: u8 = 6;
pub const WRAPPER_BYTES: u64 = 10;

/// DWARF's numbers.
pub const FRAME_POINTER: u64 = 6;
pub const STACK_POINTER: u64 = 7;
pub const RETURN_ADDRESS: u64 = 16;
/// Whether the return address is always the top word of a frame.
pub const CALLS_PUSH: bool = true;

/// The relocations that put a function's address in a word.
pub const ABSOLUTE: u32 = 1;
pub const GLOBAL_DATA: u32 = 6;
pub const JUMP_SLOT: u32 = 7;

pub const FIRST_GLIBC: &CStr = c"GLIBC_2.2.5";

/// The stack as a wrapper leaves it. Arguments past the sixth follow it.
#[repr(C)]
pub struct Frame {
    registers: [u64; IN_REGISTERS as usize],
    /// In the stubs of some linkers, r11 tells the loader which function to bind.
    r11_and_padding: [u64; 2],
    pub frame_pointer: u64,
    pub return_address: u64,
}

/// Calls `function` with the frame's registers, and a copy of so many words that follow it.
#[unsafe(naked)]
pub unsafe extern "C" fn pass_on(frame: *const Frame, words: usize, function: u64) -> u64 {
    core::arch::naked_asm!(
        ".cfi_startproc",
        "sub rsp, {room}",
        ".cfi_adjust_cfa_offset {room}",
        "mov rax, rdx",
        "test esi, esi",
        "jz 3f",
        "2: mov rdx, [rdi + {size} - 8 + 8 * rsi]",
        "mov [rsp - 8 + 8 * rsi], rdx",
        "dec esi",
        "jnz 2b",
        "3: mov rsi, [rdi + 8]",
        "mov rdx, [rdi + 16]",
        "mov rcx, [rdi + 24]",
        "mov r8, [rdi + 32]",
        "mov r9, [rdi + 40]",
        "mov rdi, [rdi]",
        "call rax",
        "add rsp, {room}",
        ".cfi_adjust_cfa_offset -{room}",
        "ret",
        ".cfi_endproc",
        room = const 8 * ((MAX_ARGUMENTS - 6) | 1),
        size = const size_of::<Frame>(),
    )
}

/// Return addresses are not signed here.
#[inline(always)]
pub fn unsigned(address: u64) -> u64 {
    address
}
