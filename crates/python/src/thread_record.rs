//! The C library's record of a thread, which a `pthread_t` points to. A fork keeps it right, and all versions have it.

use model::Memory;

use crate::object::word_at;

const IS_X86: bool = cfg!(target_arch = "x86_64");
/// Offsets in glibc's `struct pthread`: the tid, and what its list of robust mutexes always holds.
const GLIBC_TID: u64 = if IS_X86 { 0x2d0 } else { 0xd0 };
const GLIBC_FUTEX_OFFSET: (u64, i64) = (GLIBC_TID + 0x18, -32);
/// In musl's: the tid, and the state that a joiner sleeps on.
const MUSL_TID: u64 = if IS_X86 { 0x30 } else { 0x20 };
const MUSL_STATE: u64 = MUSL_TID + 8;
/// The size of glibc's, which is the larger.
const LARGEST: u64 = 0x900;
/// On arm64 a thread's own variables follow its record, and may be futexes too.
const LAST_JOINED_WORD: u64 = if IS_X86 { LARGEST } else { 0x500 };

#[derive(Clone, Copy, PartialEq, Eq)]
enum Library {
    Glibc,
    Musl,
}

fn library_of(memory: &dyn Memory, record: u64) -> Option<Library> {
    let head = memory.bytes(record, 32)?;
    let is_self = |offset| word_at(&head, offset) == record;
    // musl's record starts with a pointer to itself. On x86-64 glibc's does too, and repeats it two words on;
    // so does musl's when there is one thread, but then the next word is the same again.
    match is_self(0) {
        true if IS_X86 && is_self(16) && !is_self(24) => Some(Library::Glibc),
        true => Some(Library::Musl),
        false if IS_X86 => None,
        false => has_glibcs_mark(memory, record).then_some(Library::Glibc),
    }
}

fn has_glibcs_mark(memory: &dyn Memory, record: u64) -> bool {
    memory.u64(record.wrapping_add(GLIBC_FUTEX_OFFSET.0)) == Some(GLIBC_FUTEX_OFFSET.1 as u64)
}

pub fn is_glibcs(memory: &dyn Memory, record: u64) -> bool {
    library_of(memory, record) == Some(Library::Glibc)
}

/// The id of the thread with this `pthread_t`, in the process's own pid namespace; nothing once it has exited.
pub fn kernel_tid(memory: &dyn Memory, record: u64) -> Option<u32> {
    let offset = if library_of(memory, record)? == Library::Glibc { GLIBC_TID } else { MUSL_TID };
    memory.u32(record.wrapping_add(offset)).filter(|&tid| tid as i32 > 0)
}

/// On arm64 the record ends where the thread pointer points, and its size depends on the library's version.
pub fn at_thread_pointer(memory: &dyn Memory, pointer: u64) -> Option<u64> {
    let mut starts = (pointer.saturating_sub(LARGEST)..pointer).step_by(8);
    if IS_X86 { Some(pointer) } else { starts.find(|&start| library_of(memory, start).is_some()) }
}

/// The record and the tid of the thread that is being joined, by one that sleeps on `futex` while it holds `expected`.
pub fn joined(memory: &dyn Memory, futex: u64, expected: u32) -> Option<(u64, u32)> {
    let start = futex.checked_sub(LAST_JOINED_WORD).filter(|_| expected != 0)? & !7;
    let record = match IS_X86 {
        true => last_word(memory, start, futex, |address, word| word == address)?,
        false if library_of(memory, futex - MUSL_STATE) == Some(Library::Musl) => futex - MUSL_STATE,
        false => {
            let (offset, mark) = GLIBC_FUTEX_OFFSET;
            let end = futex.checked_add(offset - GLIBC_TID + 8)?;
            last_word(memory, start + offset, end, |_, word| word == mark as u64)? - offset
        }
    };
    // glibc waits for the tid to clear; musl, and glibc from 2.43, for a small state beside it to change.
    let (tid, offset) = (kernel_tid(memory, record)?, futex.checked_sub(record)?);
    let is_state = expected < 4 && if is_glibcs(memory, record) { offset >= GLIBC_TID } else { offset == MUSL_STATE };
    (expected == tid || is_state).then_some((record, tid))
}

/// The address of the last word in a range that passes a test of its address and its value.
fn last_word(memory: &dyn Memory, start: u64, end: u64, test: impl Fn(u64, u64) -> bool) -> Option<u64> {
    let bytes = memory.bytes(start, (end - start) as usize)?;
    let mut words = bytes.as_chunks().0.iter().enumerate().map(|(at, word)| (start + at as u64 * 8, *word));
    words.rfind(|&(address, word)| test(address, u64::from_le_bytes(word))).map(|word| word.0)
}
