//! Finding a caller where the tables cannot: by the frame pointer, then by a scan checked against call sites.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod checks;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(crate) use aarch64::caller;
pub(crate) use checks::{Caller, Learnt, Search};
#[cfg(target_arch = "x86_64")]
pub(crate) use x86_64::caller;
