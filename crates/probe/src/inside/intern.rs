//! Writes each distinct name, stack and list item to the arena once.

use core::sync::atomic::AtomicU64;

use super::Probe;
use super::cache::{Cache, mix};
use crate::shared::arena::LONGEST_TEXT;
use crate::shared::ring::Word;

/// From the hash of an item to its id.
pub struct Interned {
    items: Cache<{ 1 << 13 }>,
    pub stacks: Cache<{ 1 << 16 }>,
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let (whole, rest) = bytes.as_chunks();
    let last = (!rest.is_empty()).then(|| rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
    whole.iter().copied().map(u64::from_le_bytes).chain(last)
}

pub fn hash(bytes: &[u8]) -> u64 {
    words(bytes).fold(bytes.len() as u64, mix)
}

impl Probe {
    /// Zero if the arena is full.
    pub fn text(&self, bytes: &[u8]) -> u32 {
        let bytes = bytes.get(..LONGEST_TEXT).unwrap_or(bytes);
        let write = || {
            let (id, body) = self.shared().arena.reserve(bytes.len().div_ceil(8), bytes.len() as u32, 0)?;
            body.iter().zip(words(bytes)).for_each(|(place, word)| place.set(word));
            Some(id.into())
        };
        self.interned.items.get_or(hash(bytes) | 1, write).unwrap_or(0) as u32
    }

    /// Adds an item to the list whose newest is `list`, unless one with this key is there.
    pub fn list_once<const N: usize>(&self, list: &AtomicU64, key: u64, words: impl FnOnce() -> [u64; N]) {
        let arena = &self.shared().arena;
        self.interned.items.get_or(mix(key, list.as_ptr() as u64), || {
            let (id, body) = arena.reserve(N, 0, 0)?;
            body.iter().zip(words()).for_each(|(place, word)| place.set(word));
            list.modify(|newest| {
                arena.set_detail(id, newest as u32);
                Some(id.into())
            });
            Some(id.into())
        });
    }
}
