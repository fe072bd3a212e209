//! The x86-64 code that intercepted calls arrive in.

use core::arch::naked_asm;

use super::bind::{self, FIRST_LOOKED_UP, MAX_LOOKED_UP};
use super::call;
use crate::shared::calls::MAX_ARGUMENTS;

pub type Arguments = [u64; MAX_ARGUMENTS];

/// The stack as [`enter`] leaves it. Arguments past the sixth follow it.
#[repr(C)]
pub struct Frame {
    registers: [u64; 6],
    rbp: u64,
    return_address: u64,
}

/// The registers of the function that made a call, as they will be when it returns.
#[derive(Clone, Copy)]
pub struct Caller {
    pub pc: u64,
    pub sp: u64,
    pub bp: u64,
}

impl Frame {
    #[inline]
    pub fn caller(&self) -> Caller {
        Caller {
            pc: self.return_address,
            sp: core::ptr::from_ref(self) as u64 + size_of::<Self>() as u64,
            bp: self.rbp,
        }
    }

    /// The high half of a 32-bit argument is whatever the caller left there.
    #[inline(always)]
    pub fn arguments(&self, arity: u8) -> Arguments {
        let sp = self.caller().sp;
        // Word by word: a wider load of what was just stored in words would stall.
        // SAFETY: our own frame, or one of the arguments that the caller pushed.
        let word = |address: *const u64| unsafe { address.read_volatile() };
        core::array::from_fn(|index| match self.registers.get(index) {
            Some(register) => word(register),
            None if index < arity.into() => word((sp + 8 * (index as u64 - 6)) as *const u64),
            None => 0,
        })
    }
}

/// Calls a function of integers and pointers. The convention lets it ignore the arguments that it does not have.
///
/// # Safety
/// `function` is such a function, and these are arguments for it.
#[inline]
pub unsafe fn invoke(function: u64, arguments: &Arguments) -> u64 {
    type Function = extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u64;
    let &[a, b, c, d, e, f, g, h, i, j, k, l, m, n] = arguments;
    // SAFETY: the caller's promise.
    unsafe { core::mem::transmute::<u64, Function>(function)(a, b, c, d, e, f, g, h, i, j, k, l, m, n) }
}

/// Every wrapper jumps here with the number of its binding in r11.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 56",
        ".cfi_adjust_cfa_offset 56",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx",
        "mov [rsp + 32], r8",
        "mov [rsp + 40], r9",
        "mov [rsp + 48], rbp",
        "mov rdi, rsp",
        "mov esi, r11d",
        "call {dispatch}",
        "add rsp, 56",
        ".cfi_adjust_cfa_offset -56",
        "ret",
        ".cfi_endproc",
        dispatch = sym call::dispatch,
    )
}

const THUNK_BYTES: u64 = 11;

/// One wrapper for each binding that a lookup can make: `mov r11d, N`, then `jmp enter`.
#[unsafe(naked)]
unsafe extern "C" fn thunks() {
    naked_asm!(
        ".cfi_startproc",
        ".set .Lstallscope_binding, {first}",
        ".rept {count}",
        ".byte 0x41, 0xbb",
        ".long .Lstallscope_binding",
        ".byte 0xe9",
        ".long {enter} - . - 4",
        ".set .Lstallscope_binding, .Lstallscope_binding + 1",
        ".endr",
        ".cfi_endproc",
        first = const FIRST_LOOKED_UP,
        count = const MAX_LOOKED_UP,
        enter = sym enter,
    )
}

pub fn thunk(index: usize) -> u64 {
    thunks as *const () as u64 + index as u64 * THUNK_BYTES
}

/// `RTLD_NEXT` and `RTLD_DEFAULT` depend on the return address, so a lookup that is not ours goes on by a jump.
#[unsafe(naked)]
#[cfg_attr(preload, unsafe(no_mangle))]
pub unsafe extern "C" fn dlsym() {
    naked_asm!(
        ".cfi_startproc",
        "mov rdx, [rsp]",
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
        divert = sym bind::divert,
    )
}

#[cfg(preload)]
macro_rules! export {
    ($symbol:ident, $name:expr, $flavour:literal) => {
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn wrapper() {
                naked_asm!(
                    ".cfi_startproc",
                    "mov r11d, {binding}",
                    "jmp {enter}",
                    ".cfi_endproc",
                    binding = const 2 * crate::shared::calls::Id::$symbol as u32 + $flavour,
                    enter = sym enter,
                )
            }
        };
    };
}

#[cfg(preload)]
macro_rules! exports {
    ($($symbol:ident [$($suffix:literal)?] $since:literal, $arity:literal, $on:expr, $role:expr;)*) => {$(
        export!($symbol, stringify!($symbol), 0);
        $(export!($symbol, concat!(stringify!($symbol), $suffix), 1);)?
    )*};
}

#[cfg(preload)]
crate::with_entries!(exports);
