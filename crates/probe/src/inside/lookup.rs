//! The functions that a program asks for by name.

use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicU64;

use super::arch::{self, Arguments, Outcome, Wrappers};
use super::bind::{self, Export};
use super::cache::mix;
use super::library::{self, Library};
use super::objects;
use super::probe::Probe;
use crate::os;
use crate::shared::calls::{CHECKED_CUDA_VERSION, ENTRIES};

const PER_THREAD_DEFAULT_STREAM: u64 = 2;

/// `dlsym`.
pub extern "C" fn divert(handle: u64, name: *const c_char, caller: u64, wrappers: Wrappers) -> Outcome {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let next = library::remembered(&NEXT, || Library::NEXT.symbol(c"dlsym")).unwrap_or(0);
    let library = Library(handle);
    // SAFETY: dlsym takes a string.
    let is_ours = library != Library::NEXT && bind::is_gpu_name(unsafe { os::c_bytes(name) });
    // SAFETY: it has bytes, so it is not null.
    let found = is_ours.then(|| look_up(library, unsafe { CStr::from_ptr(name) }, caller, next, wrappers));
    found.flatten().map_or(Outcome::jump(next), Outcome::result)
}

/// Nothing where the lookup is none of our business.
fn look_up(library: Library, name: &CStr, caller: u64, next_dlsym: u64, wrappers: Wrappers) -> Option<u64> {
    let Some(export) = Export::named(name.to_bytes()) else {
        let found = (library != Library::DEFAULT).then(|| library.symbol(name))??;
        if objects::file_name_at(found).starts_with(b"libcuda.") {
            report_unknown(name.to_bytes(), 0);
        }
        return None;
    };
    // `RTLD_DEFAULT` takes in the caller's private libraries too.
    let private = (library == Library::DEFAULT).then(|| Library::symbol_for(caller, name)).flatten();
    let mut arguments = Arguments::default();
    [arguments[0], arguments[1]] = [library.0, name.as_ptr() as u64];
    // SAFETY: the next dlsym, with the program's own arguments.
    let real = match (unsafe { arch::invoke(next_dlsym, &arguments) }, private) {
        // Once more, so that the failure is not left in `dlerror`.
        (0, Some(_)) => Library::symbol_for(caller, name)?,
        // `RTLD_DEEPBIND` decides between the two, and cannot be seen from here.
        (global, Some(private)) if global != private => {
            report_unknown(name.to_bytes(), 0);
            return None;
        }
        (global, _) => global,
    };
    // The OpenCL loader looks up each vendor's functions by the same names, and the program's calls are enough.
    let is_vendors = export.entry()?.is_opencl() && !objects::file_name_at(real).starts_with(b"libOpenCL");
    (bind::is_library_function(real) && !is_vendors).then(|| bind::wrap(wrappers, export, real))
}

/// `cuGetProcAddress`: a wrapper is chosen by name, version and flags together.
pub fn resolve(real: u64, arguments: &Arguments, wrappers: Wrappers) -> u64 {
    // SAFETY: the program's own call.
    let result = unsafe { arch::invoke(real, arguments) };
    let &[name, place, version, flags, ..] = arguments;
    if result as u32 != 0 || place == 0 {
        return result;
    }
    // SAFETY: the driver has just read the one and written the other.
    let (name, found) = unsafe { (os::c_bytes(name as *const c_char), os::peek::<u64>(place)) };
    if found == 0 || wrappers.contain(found) {
        return result;
    }
    let version = version as u32;
    let candidates = ENTRIES.iter().enumerate().filter(|(_, entry)| entry.name().as_bytes() == name);
    let newest =
        candidates.filter(|(_, entry)| (1..=version).contains(&entry.since)).max_by_key(|(_, entry)| entry.since);
    match newest.filter(|_| version <= CHECKED_CUDA_VERSION || checked_function(real, arguments) == found) {
        Some((index, entry)) => {
            let per_thread = flags & PER_THREAD_DEFAULT_STREAM != 0 && !entry.suffix.is_empty();
            // SAFETY: as above.
            unsafe { os::poke(place, bind::wrap(wrappers, Export::new(index, per_thread), found)) };
        }
        None => report_unknown(name, version),
    }
    result
}

/// A newer CUDA may have changed the signature. It has not if the newest that we know gives the same function.
fn checked_function(real: u64, arguments: &Arguments) -> u64 {
    let (mut found, mut status) = (0u64, 0u32);
    let mut again = *arguments;
    [again[1], again[2], again[4]] = [&raw mut found as u64, CHECKED_CUDA_VERSION.into(), &raw mut status as u64];
    // SAFETY: the program's own call, with our places for the results.
    unsafe { arch::invoke(real, &again) };
    found
}

/// Lists an entry point that passes straight through. The version is 0 unless `cuGetProcAddress` gave it.
pub fn report_unknown(name: &[u8], version: u32) {
    let Some(Probe { store, .. }) = Probe::started() else { return };
    let name = store.text(name).into();
    store.list_once(&store.shared.header.unknown_entry_points, mix(name, version.into()), || [name, version.into()]);
}
