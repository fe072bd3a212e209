//! What the frames of the C library, and of the standard libraries on it, say about sampled time.

use facts::{Meaning, Purport};
use model::profile::{Kind, Location};

use crate::runtime::starts_with_any;

const LIBRARIES: [&str; 8] = ["libc.so", "libc-", "libm.so", "libpthread", "ld-", "libstdc++", "libc++", "libgcc"];
const FUNCTIONS: [&str; 11] =
    ["std::", "__", "core::", "alloc::", "<std::", "<core::", "<alloc::", "pthread_", "futex_", "lll_", "_start"];
/// Parts of names. The outermost call on a stack decides.
const CALLS: [(&str, Purport); 17] = [
    ("pthread_barrier_wait", Purport::Barrier),
    ("barrier::Barrier", Purport::Barrier),
    ("pthread_spin_lock", Purport::Spin),
    ("pthread_mutex_", Purport::Lock),
    ("pthread_rwlock_", Purport::Lock),
    ("lll_lock_wait", Purport::Lock),
    ("lock_contended", Purport::Lock),
    ("read_contended", Purport::Lock),
    ("write_contended", Purport::Lock),
    ("::lock_slow", Purport::Lock),
    ("lock_exclusive_slow", Purport::Lock),
    ("lock_shared_slow", Purport::Lock),
    ("pthread_join", Purport::Join),
    ("std::thread::join", Purport::Join),
    ("std::__atomic_futex_unsigned_base", Purport::Join),
    ("mpsc::Receiver", Purport::Take),
    ("mpsc::SyncSender", Purport::Put),
];

pub fn meaning(location: &Location) -> Option<Meaning> {
    let (name, module) = (&*location.name, location.module.as_deref().filter(|_| location.kind == Kind::Native)?);
    let is_standard =
        starts_with_any(module, &LIBRARIES) || starts_with_any(name.trim_start_matches("void "), &FUNCTIONS);
    // What is inlined from the headers of C++ or the sources of Rust has no such name.
    let is_inlined =
        location.file.as_deref().is_some_and(|it| it.contains("/include/c++/") || it.starts_with("/rustc/"));
    if !is_standard && !is_inlined && !name.contains("parking_lot") {
        return None;
    }
    let call = CALLS.iter().find(|(part, _)| name.contains(part)).map(|call| call.1);
    let sync = matches!(name, "fsync" | "fdatasync").then_some(Purport::Sync);
    Some(call.or(sync).map_or(Meaning::Plumbing, Meaning::Call))
}
