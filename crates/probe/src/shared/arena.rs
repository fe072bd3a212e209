//! Names, stacks and notes, written once and never freed. An item's id is its place; 0 is no item.

use core::sync::atomic::AtomicU64;

use super::ring::Word;

pub const ARENA_WORDS: usize = 6 << 20;
/// Bytes of a name. C++ templates make long ones.
pub const LONGEST_TEXT: usize = 16 << 10;

/// An item is a word holding its length and a detail, then its body.
///
/// | Item | Detail | Body |
/// |---|---|---|
/// | text | its length in bytes | the bytes |
/// | stack | its native frames, and [`CUT`] | a [`NativeFrame`] each; then two words for each Python frame |
/// | module | the module before | start, end and file offset of a segment of code, its path, and the start of its build id |
/// | unknown entry point | the one before | name and version |
#[repr(C)]
pub struct Arena {
    pub used: AtomicU64,
    pub words: [AtomicU64; ARENA_WORDS],
}

/// In a stack's detail: there were more frames.
pub const CUT: u32 = 1 << 31;

/// A native frame in a stack's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NativeFrame {
    pub return_address: u64,
    /// Its bytes of stack, which tell the unnamed half of CPython's loop from other functions.
    pub size: u64,
}

impl NativeFrame {
    pub fn word(self) -> u64 {
        self.return_address & ((1 << 48) - 1) | (self.size / 8).min(0xffff) << 48
    }

    pub fn from_word(word: u64) -> Self {
        Self { return_address: word & ((1 << 48) - 1), size: (word >> 48) * 8 }
    }
}

/// A Python frame in a stack's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PythonFrame {
    pub function: u32,
    pub file: u32,
    pub line: u32,
    /// The outermost frame that one call of the interpreter's loop runs.
    pub is_entry: bool,
}

impl PythonFrame {
    pub fn words(self) -> [u64; 2] {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        [pair(self.function, self.file), pair(self.line, self.is_entry.into())]
    }

    pub fn from_words([names, place]: [u64; 2]) -> Self {
        Self { function: names as u32, file: (names >> 32) as u32, line: place as u32, is_entry: place >> 32 != 0 }
    }
}

impl Arena {
    /// Makes an item of `length` words for the caller to fill, provided that `spare` words stay free.
    pub fn reserve(&self, length: usize, detail: u32, spare: usize) -> Option<(u32, &[AtomicU64])> {
        let limit = ARENA_WORDS.saturating_sub(spare) as u64;
        let grown = |used: u64| used.checked_add(length as u64 + 1).filter(|&end| end < limit);
        let id = self.used.modify(grown)? as usize + 1;
        let (first, body) = self.words.get(id..)?.split_first()?;
        first.set(length as u64 | u64::from(detail) << 32);
        Some((id as u32, body.get(..length)?))
    }

    pub fn set_detail(&self, id: u32, detail: u32) {
        if let Some(first) = self.words.get(id as usize) {
            first.set(first.get() & 0xffff_ffff | u64::from(detail) << 32);
        }
    }

    /// An item's detail and body.
    pub fn item(&self, id: u32) -> Option<(u32, &[AtomicU64])> {
        let (first, body) = self.written().get(id as usize..).filter(|_| id != 0)?.split_first()?;
        Some(((first.get() >> 32) as u32, body.get(..first.get() as u32 as usize)?))
    }

    pub fn written(&self) -> &[AtomicU64] {
        self.words.get(..(self.used.get() as usize).saturating_add(1)).unwrap_or(&self.words)
    }
}
