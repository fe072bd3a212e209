//! The code that the program and the loader call.
//!
//! No GPU function is exported, since that would change what the program binds to.
//!
//! The `_init` that glibc gives every library calls `__gmon_start__`, if it exists, after relocation and before the
//! library's constructors. Standing in front of `dlopen` instead would come too late for those, and change its search
//! path.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

use super::arch::Wrappers;
use super::imports;

pub extern "C" fn constructor() {
    imports::program_starts(Wrappers(wrappers as *const () as u64));
}

#[cfg(preload)]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = constructor;
