//! The probe's side of the shared memory: making it, and writing each distinct name and list item to it once.

use core::ffi::c_int;
use core::sync::atomic::AtomicU64;

use super::cache::{Cache, mix};
use crate::os;
use crate::shared::arena::LONGEST_TEXT;
use crate::shared::requests::{Config, Topic};
use crate::shared::ring::Word;
use crate::shared::{MEMFD_NAME, RECORD_WORDS, Shared, VERSION};

const GET_SEALS: c_int = 1034;
/// No more seals, no shrinking and no growing.
const SEALS: c_int = 7;

#[derive(Clone, Copy)]
pub struct Store {
    pub shared: &'static Shared,
    fd: c_int,
    /// From the hash of an item to its id.
    items: &'static Cache<{ 1 << 13 }>,
}

impl Store {
    pub fn create() -> Option<Self> {
        // SAFETY: a cache is made of atomics.
        let (items, fd) = (unsafe { os::zeroed() }?, shared_file()?);
        let Some(shared) = os::map_zeroed::<Shared>(Some(fd)) else {
            // SAFETY: our own descriptor.
            unsafe { os::close(fd) };
            return None;
        };
        // SAFETY: made of atomics, and never unmapped.
        let shared = unsafe { shared.as_ref() };
        shared.header.version.set(VERSION);
        shared.header.kept.pid.set(os::getpid() as u64);
        shared.header.private_stream.set((os::variable(c"STALLSCOPE_PRIVATE_STREAM") == b"1").into());
        Some(Self { shared, fd, items })
    }

    /// Nothing if the program has closed the descriptor, whose number may now be one of its own files.
    pub fn fd(&self) -> Option<c_int> {
        // SAFETY: this command takes no pointer.
        (unsafe { os::fcntl(self.fd, GET_SEALS) } & SEALS == SEALS).then_some(self.fd)
    }

    pub fn let_go(&self) {
        // SAFETY: our own descriptor and our own mapping.
        unsafe {
            self.fd().map(|fd| os::close(fd));
            os::disown(self.shared);
        }
    }

    /// Zero if the arena is full.
    pub fn text(&self, bytes: &[u8]) -> u32 {
        let bytes = bytes.get(..LONGEST_TEXT).unwrap_or(bytes);
        let write = || {
            let (id, body) = self.shared.arena.reserve(bytes.len().div_ceil(8), bytes.len() as u32, 0)?;
            body.iter().zip(words(bytes)).for_each(|(place, word)| place.set(word));
            Some(id.into())
        };
        self.items.get_or(hash(bytes) | 1, write).unwrap_or(0) as u32
    }

    /// Adds an item to the list whose newest is `list`, unless one with this key is there.
    pub fn list_once<const N: usize>(&self, list: &AtomicU64, key: u64, words: impl FnOnce() -> [u64; N]) {
        let arena = &self.shared.arena;
        self.items.get_or(mix(key, list.as_ptr() as u64), || {
            let (id, body) = arena.reserve(N, 0, 0)?;
            body.iter().zip(words()).for_each(|(place, word)| place.set(word));
            list.modify(|newest| {
                arena.set_detail(id, newest as u32);
                Some(id.into())
            });
            Some(id.into())
        });
    }

    /// Gives a record to each request in `slots` whose own configuration asks for it.
    #[inline]
    pub fn offer(&self, slots: u64, topic: Topic, time_ns: u64, record: impl Fn(Config) -> [u64; RECORD_WORDS]) {
        let shared = self.shared;
        for (index, slot) in shared.requests.among(slots) {
            let Some(buffer) = shared.buffers.get(index) else { continue };
            slot.offer(&buffer.0, |config| {
                (config.kind.wants(topic) && config.covers(time_ns)).then(|| record(config))
            });
        }
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let (whole, rest) = bytes.as_chunks();
    let last = (!rest.is_empty()).then(|| rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
    whole.iter().copied().map(u64::from_le_bytes).chain(last)
}

pub fn hash(bytes: &[u8]) -> u64 {
    words(bytes).fold(bytes.len() as u64, mix)
}

fn shared_file() -> Option<c_int> {
    const DUPLICATE_FROM: c_int = 1030;
    const ADD_SEALS: c_int = 1033;
    os::may_write(size_of::<Shared>()).then_some(())?;
    let first = Some(os::memfd(MEMFD_NAME)).filter(|&fd| fd >= 0)?;
    // SAFETY: calls on our own descriptors, with no pointers.
    unsafe {
        let is_ready = os::fchmod(first, 0o600) == 0
            && os::ftruncate(first, size_of::<Shared>() as i64) == 0
            && os::fcntl(first, ADD_SEALS, SEALS) == 0;
        // Out of the way of programs that count on low numbers, and above all of a closed stdout.
        let moved = |lowest: c_int| Some(os::fcntl(first, DUPLICATE_FROM, lowest)).filter(|&fd| fd >= 0);
        let fd = if is_ready { moved(900).or_else(|| moved(3)) } else { None };
        os::close(first);
        fd
    }
}
