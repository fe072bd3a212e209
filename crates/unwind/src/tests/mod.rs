//! Walks over made-up code, tables and stacks.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod program;
#[cfg(target_arch = "x86_64")]
mod x86_64;
