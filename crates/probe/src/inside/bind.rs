//! Ties each wrapper to the function that it stands for.
//!
//! A wrapper that was looked up keeps the very function that the lookup found. So another interposer, which looks the
//! driver's function up in its turn, is not sent back to itself.

use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicU64;

use super::library::{self, Library};
use super::{arch, resolve};
use crate::os::{self, Text};
use crate::shared::calls::{ENTRIES, ENTRY_COUNT, Entry};
use crate::shared::ring::Word;

/// Bindings below this are the exported symbols: twice the entry's index, plus one for the per-thread flavour.
pub const FIRST_LOOKED_UP: usize = 2 * ENTRY_COUNT;
pub const MAX_LOOKED_UP: usize = 1024;

static EXPORTED: [AtomicU64; FIRST_LOOKED_UP] = [const { AtomicU64::new(0) }; FIRST_LOOKED_UP];
/// A function's address, with the number of the like export in the top 16 bits.
static LOOKED_UP: [AtomicU64; MAX_LOOKED_UP] = [const { AtomicU64::new(0) }; MAX_LOOKED_UP];

#[derive(Clone, Copy)]
pub struct Target {
    pub index: u16,
    pub entry: &'static Entry,
    /// A null stream means the thread's own default stream.
    pub per_thread: bool,
    /// Zero if no loaded library has the function.
    pub real: u64,
}

#[inline]
pub fn target(binding: usize, caller: u64) -> Option<Target> {
    let (export, real) = match EXPORTED.get(binding) {
        Some(real) => (binding, library::remembered(real, || find(binding, caller)).unwrap_or(0)),
        None => {
            let word = LOOKED_UP.get(binding - FIRST_LOOKED_UP)?.get();
            ((word >> 48) as usize, word & ((1 << 48) - 1))
        }
    };
    Some(Target { index: (export / 2) as u16, entry: ENTRIES.get(export / 2)?, per_thread: export % 2 == 1, real })
}

#[cold]
fn find(export: usize, caller: u64) -> Option<u64> {
    let entry = ENTRIES.get(export / 2)?;
    let suffix = if export % 2 == 1 { entry.suffix } else { "" };
    let mut name = Text::<96>::of(&[entry.symbol().as_bytes(), suffix.as_bytes()]);
    // SAFETY: a `Text` ends in NUL.
    let name = unsafe { CStr::from_ptr(name.as_ptr()) };
    // Python loads its extensions privately, and `RTLD_NEXT` does not see what they bring with them.
    let real = Library::NEXT.symbol(name).or_else(|| Library::symbol_for(caller, name));
    let real = real.or_else(|| Library::symbol_anywhere(name))?;
    // The address is kept, so its library must stay.
    Library::holding(real);
    Some(real)
}

/// A wrapper around `real`, or `real` itself once there are no more.
pub fn wrap(export: usize, real: u64) -> u64 {
    let word = real | (export as u64) << 48;
    let is_ours = |place: &AtomicU64| place.get() == word || place.replace(0, word) || place.get() == word;
    (real >> 48 == 0).then(|| LOOKED_UP.iter().position(is_ours)).flatten().map_or(real, arch::thunk)
}

fn export_named(name: &[u8]) -> Option<usize> {
    ENTRIES.iter().enumerate().find_map(|(index, entry)| match name.strip_prefix(entry.symbol().as_bytes())? {
        [] => Some(2 * index),
        suffix => (suffix == entry.suffix.as_bytes()).then_some(2 * index + 1),
    })
}

/// What `dlsym` is to do: jump to `next`, or if that is zero, return `found`.
#[repr(C)]
pub struct Diversion {
    found: u64,
    next: u64,
}

pub extern "C" fn divert(handle: u64, name: *const c_char, caller: u64) -> Diversion {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let next = library::remembered(&NEXT, || Library::NEXT.symbol(c"dlsym")).unwrap_or(0);
    // SAFETY: dlsym takes a string.
    let bytes = unsafe { os::c_bytes(name) };
    let is_gpu = matches!(bytes, [b'c', b'u' | b'l', b'A'..=b'Z', ..] | [b'c', b'u', b'd', b'a', ..]);
    let library = Library(handle);
    // SAFETY: it has bytes, so it is not null.
    let found =
        (is_gpu && library != Library::NEXT).then(|| look_up(library, unsafe { CStr::from_ptr(name) }, caller, next));
    match found.flatten() {
        Some(found) => Diversion { found, next: 0 },
        None => Diversion { found: 0, next },
    }
}

/// Nothing where the lookup is none of our business.
fn look_up(library: Library, name: &CStr, caller: u64, next_dlsym: u64) -> Option<u64> {
    let Some(export) = export_named(name.to_bytes()) else {
        let found = (library != Library::DEFAULT).then(|| library.symbol(name))??;
        if os::file_name_at(found).starts_with(b"libcuda.") {
            resolve::report_unknown(name.to_bytes(), 0);
        }
        return None;
    };
    let mut arguments = arch::Arguments::default();
    [arguments[0], arguments[1]] = [library.0, name.as_ptr() as u64];
    // SAFETY: the next dlsym, with the program's own arguments.
    let mut real = Some(unsafe { arch::invoke(next_dlsym, &arguments) }).filter(|&real| real != 0)?;
    if library::is_ours(real) {
        // A program that asks whether CUDA is there must not take our exports for it.
        let private = (library == Library::DEFAULT).then(|| Library::symbol_for(caller, name)).flatten();
        let Some(other) = Library::NEXT.symbol(name).or(private) else {
            return Some(Library::NEXT.look_up(name.as_ptr()));
        };
        real = other;
    }
    // The OpenCL loader looks up each vendor's functions by the same names, and the program's calls are enough.
    let entry = ENTRIES.get(export / 2)?;
    let is_vendors = entry.is_opencl() && !os::file_name_at(real).starts_with(b"libOpenCL");
    Some(if is_vendors { real } else { wrap(export, real) })
}
