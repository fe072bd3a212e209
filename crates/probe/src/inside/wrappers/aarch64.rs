//! arm64. Jumps go through x17, which a function that guards its entry with `bti c` accepts.

use core::arch::naked_asm;

use crate::inside::arch::Wrappers;
use crate::inside::{dispatch, imports, lookup};

/// Every wrapper jumps here with the number of its binding in w17.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "sub sp, sp, #96",
        ".cfi_def_cfa_offset 96",
        "stp x0, x1, [sp]",
        "stp x2, x3, [sp, #16]",
        "stp x4, x5, [sp, #32]",
        "stp x6, x7, [sp, #48]",
        "str x16, [sp, #64]",
        "stp x29, x30, [sp, #80]",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "add x29, sp, #80",
        "mov x0, sp",
        "mov w1, w17",
        "adrp x2, {wrappers}",
        "add x2, x2, :lo12:{wrappers}",
        "bl {dispatch}",
        "mov x17, x1",
        "cbz x17, 2f",
        "ldp x0, x1, [sp]",
        "ldp x2, x3, [sp, #16]",
        "ldp x4, x5, [sp, #32]",
        "ldp x6, x7, [sp, #48]",
        "ldr x16, [sp, #64]",
        "2: ldp x29, x30, [sp, #80]",
        "add sp, sp, #96",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "cbz x17, 3f",
        "br x17",
        "3: ret",
        ".cfi_endproc",
        wrappers = sym wrappers,
        dispatch = sym dispatch::dispatch,
    )
}

/// One for each binding.
#[unsafe(naked)]
pub unsafe extern "C" fn wrappers() {
    naked_asm!(
        ".cfi_startproc",
        ".set .Lstallscope_binding, 0",
        ".rept {count}",
        "mov w17, #.Lstallscope_binding",
        "b {enter}",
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
        "stp x29, x30, [sp, #-32]!",
        ".cfi_def_cfa_offset 32",
        ".cfi_offset x29, -32",
        ".cfi_offset x30, -24",
        "mov x29, sp",
        "stp x0, x1, [sp, #16]",
        "mov x2, x30",
        "adrp x3, {wrappers}",
        "add x3, x3, :lo12:{wrappers}",
        "bl {divert}",
        "mov x17, x1",
        "cbz x17, 2f",
        "ldp x0, x1, [sp, #16]",
        "2: ldp x29, x30, [sp], #32",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "cbz x17, 3f",
        "br x17",
        "3: ret",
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
        "mov x0, x30",
        "adrp x1, {wrappers}",
        "add x1, x1, :lo12:{wrappers}",
        "b {library_starts}",
        ".cfi_endproc",
        wrappers = sym wrappers,
        library_starts = sym imports::library_starts,
    )
}
