//! BPF programs, each bound to the threads that were asked about.

mod btf;
pub mod copier;
mod kernel_names;
mod loader;
mod task_registers;

pub use kernel_names::KernelNames;
pub use task_registers::TaskRegisters;
