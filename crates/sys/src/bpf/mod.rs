//! BPF programs, each bound to the threads that were asked about.

mod btf;
pub mod copier;
mod kernel_names;
mod loader;
mod task_registers;

use std::io;
use std::os::fd::OwnedFd;

pub use kernel_names::KernelNames;
pub use task_registers::TaskRegisters;

use crate::descriptor;

/// Runs a `bpf` command that returns a descriptor.
///
/// # Safety
/// `attributes` has the command's layout, and every pointer in it is valid for what the command does with it.
pub(crate) unsafe fn create<T>(command: u32, attributes: &T) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    unsafe { descriptor(libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>())) }
}
