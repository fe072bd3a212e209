//! What depends on the processor beyond its register numbers: the kernel's layouts, and instructions.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod findings;
mod spin_search;
mod window;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
pub(crate) use findings::Callee;
pub use findings::{Delivery, Spin, Stopped};
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("stallscope supports x86-64 and arm64; another processor needs modules in unwind's abi, arch and scan");
