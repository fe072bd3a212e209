//! The library preloaded into GPU programs, and the memory that it shares with the command.
//!
//! Cargo builds this crate for [`shared`] and [`client`], and to check and test the rest. The command's build script
//! compiles it again with `--cfg preload` into the library itself, which has no `std`, no heap of Rust's and no path
//! to a panic: a test fails if the panic handler is linked in.

#![cfg_attr(preload, no_std)]
#![allow(unsafe_code, unexpected_cfgs)]

#[cfg(not(preload))]
pub mod client;
pub mod inside;
pub mod os;
#[cfg(not(preload))]
#[doc(hidden)]
pub mod readable;
pub mod shared;

#[cfg(preload)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
