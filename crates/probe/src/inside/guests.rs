//! Every child of a job inherits the probe, and some were not built for it. They must start all the same.

use core::ffi::{CStr, c_char};

use crate::os::{self, Object};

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
    const DYNAMIC: u32 = 2;
    const STRINGS: u64 = 5;
    const SYMBOLS: u64 = 6;
    const SYMBOL_BYTES: usize = 24;
    let search = |object: &Object| {
        object.segment_at(os::dlopen as *const () as u64)?;
        let at = |address: u64| object.bias.wrapping_add(address);
        let dynamic = at(object.segments().iter().find(|segment| segment.kind == DYNAMIC)?.address);
        // SAFETY: the loader's own tables. The first ends with a zero tag, and the symbols come before their names.
        unsafe {
            let entries = (dynamic..u64::MAX).step_by(16).map(|entry| os::peek::<[u64; 2]>(entry));
            let table = |tag| entries.clone().take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag);
            let (symbols, strings) = (at(table(SYMBOLS)?[1]), at(table(STRINGS)?[1]));
            let name_of = |symbol| os::c_bytes(strings.wrapping_add(os::peek::<u32>(symbol).into()) as *const c_char);
            let symbol = (symbols..strings).step_by(SYMBOL_BYTES).find(|&symbol| name_of(symbol) == name.to_bytes())?;
            Some(at(os::peek(symbol.wrapping_add(8))))
        }
    };
    os::find_object(search)
}
