//! Registers and stack bytes to addresses, with no I/O.

pub mod arch;
mod cfi;
mod code;
mod registers;
mod rule;
mod scan;
mod stop;
#[cfg(test)]
mod tests;
mod walk;

pub use cfi::{Cfi, CfiSection, CfiTable};
pub use code::{Code, RuntimeFrame};
pub use registers::Registers;
pub use stop::Stop;
pub use walk::{MAX_FRAMES, RawFrame, Unwinder, Walk};
