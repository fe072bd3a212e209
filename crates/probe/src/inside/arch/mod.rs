//! The processor's calling convention and relocations.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

use crate::shared::calls::MAX_ARGUMENTS;

pub type Arguments = [u64; MAX_ARGUMENTS];

/// The registers of the function that made a call, as they will be when it returns.
#[derive(Clone, Copy)]
pub struct Caller {
    pub pc: u64,
    pub sp: u64,
    pub bp: u64,
}

impl Frame {
    /// The word that holds an argument. The convention gives the callee those on the stack to change, too.
    #[inline(always)]
    fn slot(frame: *mut Self, index: u8) -> *mut u64 {
        let skipped = if index < IN_REGISTERS { 0 } else { size_of::<Self>() / 8 - usize::from(IN_REGISTERS) };
        frame.cast::<u64>().wrapping_add(usize::from(index) + skipped)
    }
}

/// The arguments of a call, where its wrapper and its caller have put them.
#[derive(Clone, Copy)]
pub struct Passed {
    frame: *mut Frame,
    arity: u8,
}

impl Passed {
    /// # Safety
    /// `frame` is that of a call with this many arguments, at most [`MAX_ARGUMENTS`], which outlasts the result.
    pub unsafe fn new(frame: *mut Frame, arity: u8) -> Self {
        Self { frame, arity }
    }

    #[inline(always)]
    pub fn caller(self) -> Caller {
        // SAFETY: promised to `new`.
        let Frame { frame_pointer, return_address, .. } = unsafe { &*self.frame };
        Caller { pc: *return_address, sp: self.frame as u64 + size_of::<Frame>() as u64, bp: *frame_pointer }
    }

    /// The high half of a 32-bit argument is whatever the caller left there. Past the last, it means nothing.
    #[inline(always)]
    pub fn get(self, index: u8) -> u64 {
        // SAFETY: a saved register, or one of the arguments that the caller pushed.
        if index < IN_REGISTERS || index < self.arity { unsafe { Frame::slot(self.frame, index).read() } } else { 0 }
    }

    #[inline(always)]
    pub fn set(self, index: u8, value: u64) {
        if index < self.arity {
            // SAFETY: as above.
            unsafe { Frame::slot(self.frame, index).write(value) };
        }
    }

    pub fn first<const N: usize>(self) -> [u64; N] {
        core::array::from_fn(|index| self.get(index as u8))
    }

    /// # Safety
    /// As for [`invoke`].
    #[inline(always)]
    pub unsafe fn pass_to(self, function: u64) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { pass_on(self.frame, self.arity.saturating_sub(IN_REGISTERS).into(), function) }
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

    pub fn at(self, index: usize) -> u64 {
        self.0 + index as u64 * WRAPPER_BYTES
    }

    pub fn contain(self, address: u64) -> bool {
        (self.0..self.at(Self::COUNT)).contains(&address)
    }
}
