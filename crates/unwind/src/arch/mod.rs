//! What depends on the processor beyond its register numbers: the kernel's layouts, and instructions.

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

#[cfg(not(target_arch = "x86_64"))]
compile_error!("stallscope supports x86-64 only; another processor needs modules in unwind's abi and arch");
