//! x86-64's calling convention and relocations.

use crate::shared::calls::MAX_ARGUMENTS;

pub type Arguments = [u64; MAX_ARGUMENTS];

/// The stack as a wrapper leaves it. Arguments past the sixth follow it.
#[repr(C)]
pub struct Frame {
    registers: [u64; 6],
    /// In the stubs of some linkers, r11 tells the loader which function to bind.
    r11_and_padding: [u64; 2],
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

/// What a wrapper is to do: jump to `next` with the program's own registers, or if that is zero, return `result`.
#[repr(C)]
pub struct Outcome {
    result: u64,
    next: u64,
}

impl Outcome {
    pub fn result(result: u64) -> Self {
        Self { result, next: 0 }
    }

    pub fn jump(next: u64) -> Self {
        Self { result: 0, next }
    }
}

/// The first of the wrappers, which lie side by side.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Wrappers(pub u64);

impl Wrappers {
    pub const COUNT: usize = 4096;
    const BYTES_EACH: u64 = 10;

    pub fn at(self, index: usize) -> u64 {
        self.0 + index as u64 * Self::BYTES_EACH
    }

    pub fn contain(self, address: u64) -> bool {
        (self.0..self.at(Self::COUNT)).contains(&address)
    }
}

/// The relocations that put a function's address in a word.
pub const ABSOLUTE: u32 = 1;
pub const GLOBAL_DATA: u32 = 6;
pub const JUMP_SLOT: u32 = 7;
