//! Tells which threads a runtime starts.

use core::ffi::{c_int, c_void};

use super::objects::file_name_at;
use super::probe::Probe;
use super::threads::{Marked, TRY_AGAIN, create_marked, real_create};
use crate::os::Start;
use crate::shared::ring::Word;

/// The runtime's threads start during one of its calls, or from one of its threads. Either may be running a callback
/// of the program's, so the program's own code starts none of them.
fn runtime_starting(probe: &Probe, run: Start) -> Option<u32> {
    let thread = probe.threads.known()?;
    let owner = file_name_at(run as usize as u64);
    match thread.outer_call() {
        _ if owner.is_empty() || owner.starts_with(b"libpython") => None,
        Some(call) => Some(probe.store.text(file_name_at(call.real))),
        None => Some(thread.shown().runtime.get() as u32).filter(|&library| library == probe.store.text(owner)),
    }
}

/// # Safety
/// As for the C library's.
#[cfg_attr(preload, unsafe(no_mangle))]
pub unsafe extern "C" fn pthread_create(
    thread: *mut usize,
    attributes: *const c_void,
    run: Start,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        match Probe::current().and_then(|probe| Some((probe.threads, runtime_starting(probe, run)?))) {
            Some((threads, library)) => create_marked(thread, attributes, Marked { threads, run, argument, library }),
            None => real_create().map_or(TRY_AGAIN, |create| create(thread, attributes, run, argument)),
        }
    }
}
