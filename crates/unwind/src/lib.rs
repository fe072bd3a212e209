//! Registers and stack bytes to addresses, with no I/O.

mod abi;
pub mod arch;
mod cfi;
mod code;
mod frame;
mod registers;
mod rule;
mod scan;
mod step;
mod stop;
#[cfg(test)]
mod tests;
mod walk;

pub use cfi::{Cfi, CfiSection, CfiTable};
pub use code::{Code, Run, RuntimeFrame};
pub use frame::RawFrame;
pub use registers::Registers;
pub use stop::{MAX_FRAMES, Stop};
pub use walk::{Unwinder, Walk};
