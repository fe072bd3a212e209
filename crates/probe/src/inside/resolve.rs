//! `cuGetProcAddress`: a wrapper is chosen by name, version and flags together.

use core::ffi::c_char;

use super::arch::{self, Arguments};
use super::cache::mix;
use super::{Probe, bind, library};
use crate::os;
use crate::shared::calls::{CHECKED_CUDA_VERSION, ENTRIES};

const PER_THREAD_DEFAULT_STREAM: u64 = 2;

pub fn resolve(real: u64, arguments: &Arguments) -> u64 {
    // SAFETY: the program's own call.
    let result = unsafe { arch::invoke(real, arguments) };
    let &[name, place, version, flags, ..] = arguments;
    if result as u32 != 0 || place == 0 {
        return result;
    }
    // SAFETY: the driver has just read the one and written the other.
    let (name, found) = unsafe { (os::c_bytes(name as *const c_char), os::peek::<u64>(place)) };
    if found == 0 || library::is_ours(found) {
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
            unsafe { os::poke(place, bind::wrap(2 * index + usize::from(per_thread), found)) };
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

/// Lists an entry point that passes straight through. The version is 0 for `dlsym`.
pub fn report_unknown(name: &[u8], version: u32) {
    let Some(probe) = Probe::started() else { return };
    let name = probe.text(name).into();
    probe.list_once(&probe.shared().header.unknown_entry_points, mix(name, version.into()), || [name, version.into()]);
}
