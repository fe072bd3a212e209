//! x86-64.

use core::arch::naked_asm;

use crate::inside::arch::Wrappers;
use crate::inside::{dispatch, imports, lookup};

/// Every wrapper jumps here with the number of its binding in eax.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 72",
        ".cfi_adjust_cfa_offset 72",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx",
        "mov [rsp + 32], r8",
        "mov [rsp + 40], r9",
        "mov [rsp + 48], r11",
        "mov [rsp + 64], rbp",
        "mov rdi, rsp",
        "mov esi, eax",
        "lea rdx, [rip + {wrappers}]",
        "call {dispatch}",
        "test rdx, rdx",
        "jnz 2f",
        "add rsp, 72",
        ".cfi_adjust_cfa_offset -72",
        "ret",
        ".cfi_adjust_cfa_offset 72",
        "2: mov rax, rdx",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "mov rdx, [rsp + 16]",
        "mov rcx, [rsp + 24]",
        "mov r8, [rsp + 32]",
        "mov r9, [rsp + 40]",
        "mov r11, [rsp + 48]",
        "add rsp, 72",
        ".cfi_adjust_cfa_offset -72",
        "jmp rax",
        ".cfi_endproc",
        wrappers = sym wrappers,
        dispatch = sym dispatch::dispatch,
    )
}

/// One for each binding: `mov eax, N`, then `jmp enter`.
#[unsafe(naked)]
pub unsafe extern "C" fn wrappers() {
    naked_asm!(
        ".cfi_startproc",
        ".set .Lstallscope_binding, 0",
        ".rept {count}",
        ".byte 0xb8",
        ".long .Lstallscope_binding",
        ".byte 0xe9",
        ".long {enter} - . - 4",
        ".set .Lstallscope_binding, .Lstallscope_binding + 1",
        ".endr",
        ".cfi_endproc",
        count = const Wrappers::COUNT,
        enter = sym enter,
    )
}

/// `RTLD_NEXT` and `RTLD_DEFAULT` depend on the return address, so a lookup that is not ours goes on by a jump.
#[unsafe(naked)]
#[cfg_attr(preload, unsafe(no_mangle))]
pub unsafe extern "C" fn dlsym() {
    naked_asm!(
        ".cfi_startproc",
        "mov rdx, [rsp]",
        "lea rcx, [rip + {wrappers}]",
        "sub rsp, 24",
        ".cfi_adjust_cfa_offset 24",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "call {divert}",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "add rsp, 24",
        ".cfi_adjust_cfa_offset -24",
        "test rdx, rdx",
        "jz 2f",
        "jmp rdx",
        "2: ret",
        ".cfi_endproc",
        wrappers = sym wrappers,
        divert = sym lookup::divert,
    )
}

#[unsafe(naked)]
#[cfg_attr(preload, unsafe(no_mangle))]
pub unsafe extern "C" fn __gmon_start__() {
    naked_asm!(
        ".cfi_startproc",
        "mov rdi, [rsp]",
        "lea rsi, [rip + {wrappers}]",
        "jmp {library_starts}",
        ".cfi_endproc",
        wrappers = sym wrappers,
        library_starts = sym imports::library_starts,
    )
}
