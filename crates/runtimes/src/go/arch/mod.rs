//! Go's frames, calling convention and instructions on this processor.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod instruction;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
pub use instruction::{Address, Effect, Flow, Instruction, Position, Value, Variables};
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
