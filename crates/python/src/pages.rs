//! A cache of a target's pages. Objects are small and lie together, and each read of a target is a system call.

use std::cell::RefCell;

use model::Memory;
use rustc_hash::FxHashMap;

const PAGE: u64 = 4096;
const MOST_PAGES: usize = 16 << 10;

/// Each page is as it was when first read, so do not keep this for long.
pub struct Pages<'a> {
    memory: &'a dyn Memory,
    /// Empty where the page cannot be read.
    pages: RefCell<FxHashMap<u64, Vec<u8>>>,
}

impl<'a> Pages<'a> {
    pub fn new(memory: &'a dyn Memory) -> Self {
        Self { memory, pages: RefCell::default() }
    }
}

impl Memory for Pages<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        if buffer.len() as u64 > PAGE {
            return self.memory.read(address, buffer);
        }
        let (mut pages, mut filled) = (self.pages.borrow_mut(), 0);
        if pages.len() >= MOST_PAGES {
            pages.clear();
        }
        while let Some(at) = address.checked_add(filled as u64).filter(|_| filled < buffer.len()) {
            let start = at - at % PAGE;
            let page =
                pages.entry(start).or_insert_with(|| self.memory.bytes(start, PAGE as usize).unwrap_or_default());
            let Some(rest) = page.get((at - start) as usize..).filter(|rest| !rest.is_empty()) else { break };
            let length = rest.len().min(buffer.len() - filled);
            buffer[filled..filled + length].copy_from_slice(&rest[..length]);
            filled += length;
        }
        filled
    }
}
