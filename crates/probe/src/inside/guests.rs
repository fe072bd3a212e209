//! Every child of a job inherits the probe, and some were not built for it. They must start all the same.

use core::ffi::{CStr, c_char};

use super::objects;
use crate::os;

// musl lacks it, and refuses to start a program whose preload needs it.
#[cfg(preload)]
core::arch::global_asm!(".weak dlvsym");

/// Otherwise GCC's AddressSanitizer aborts when any library is loaded before it.
#[cfg_attr(preload, unsafe(no_mangle))]
pub extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

pub fn is_musl() -> bool {
    core::hint::black_box(os::dlvsym as *const () as usize) == 0
}

/// A function of musl's, from its table of symbols. That is the only way to its `dlsym`, past our own.
pub fn in_musl(name: &CStr) -> Option<u64> {
    let musl = objects::holding(os::dlopen as *const () as u64)?;
    let symbols = musl.symbols()?;
    // SAFETY: in musl, the symbols come just before their names.
    let mut all = (0..symbols.count()).map(|index| unsafe { symbols.at(index) });
    all.find(|&symbol| symbols.name(symbol) == name.to_bytes()).map(|symbol| musl.bias.wrapping_add(symbol.value))
}
