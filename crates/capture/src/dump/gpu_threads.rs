//! Telling the threads that a GPU runtime started. Its watchdogs must never see one of them stand still.

use model::{Memory, Name};
use runtimes::gpu::names;
use unwind::{Code, RawFrame, Stop};

use super::reading::Reading;
use crate::space::AddressSpace;

/// Libraries that stand between a thread's start and the function that it was made for.
const STARTERS: [&str; 10] = [
    "libc.so",
    "libc-",
    "libpthread",
    "ld-musl",
    "libstdc++",
    "libc++",
    "libasan",
    "libtsan",
    "libstallscope",
    "stallscope-probe",
];
/// glibc's thread descriptor holds the start routine this near to its list of robust mutexes.
const DESCRIPTOR_REST: usize = 0x620;

fn is_among(names: &[&str], module: &str) -> bool {
    names.iter().any(|start| module.starts_with(start))
}

pub fn is_runtime_loaded(space: &AddressSpace) -> bool {
    space.code_mappings().filter_map(|mapping| mapping.path.file_name()?.to_str()).any(names::is_runtime)
}

/// The runtime that started the thread.
pub fn runtime_of(space: &AddressSpace, pid: u32, reading: &Reading) -> Option<Name> {
    entry(space, pid, reading).and_then(|entry| runtime_at(space, entry))
}

/// Also true where the thread's entry cannot be found.
pub fn may_be_runtimes(space: &AddressSpace, pid: u32, reading: &Reading) -> bool {
    reading.tid != pid && entry(space, pid, reading).is_none_or(|entry| runtime_at(space, entry).is_some())
}

fn runtime_at(space: &AddressSpace, pc: u64) -> Option<Name> {
    let mut frames = Vec::new();
    space.name(&RawFrame::new(pc, 0, model::FoundBy::Cfi, false), &mut frames);
    let entry = frames.pop()?;
    names::is_runtimes_entry(&entry).then_some(entry.module)
}

/// An address in the function that the thread was made for.
fn entry(space: &AddressSpace, pid: u32, reading: &Reading) -> Option<u64> {
    let is_own = |address: &u64| {
        space.is_code(*address) && space.module_at(*address).is_none_or(|at| !is_among(&STARTERS, &at.module.name))
    };
    match reading.walk.stop {
        _ if reading.tid == pid => None,
        Stop::Complete => reading.walk.frames.iter().rev().map(RawFrame::address).find(is_own),
        _ => {
            let descriptor = space.bytes(sys::proc::robust_list(reading.tid)?, DESCRIPTOR_REST)?;
            let words = descriptor.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
            let starts_function = |address: &u64| space.cfi(*address).is_some_and(|cfi| cfi.start == *address);
            let candidates: Vec<_> = words.filter(is_own).filter(starts_function).collect();
            // Other words may be thread-specific data. If any leads to a runtime, take no chance.
            candidates.iter().find(|&&address| runtime_at(space, address).is_some()).or(candidates.first()).copied()
        }
    }
}
