//! Registers and stack bytes to addresses, with no I/O.

mod abi;
pub mod arch;
mod cfi;
mod code;
mod registers;
mod rule;
mod scan;
mod step;
mod stop;
#[cfg(test)]
mod tests;
mod walk;

pub use cfi::{Cfi, CfiSection, CfiTable};
pub use code::{Code, RuntimeFrame};
pub use registers::Registers;
pub use step::RawFrame;
pub use stop::{MAX_FRAMES, Stop};
pub use walk::{Unwinder, Walk};
