//! Thread ids across pid namespaces.

use rustc_hash::FxHashMap;

/// The process's live threads: from the tid that it knows each by, to the one that we see.
#[derive(Default)]
pub struct Ids(pub FxHashMap<u32, u32>);

impl Ids {
    pub fn outer(&self, inner: u32) -> Option<u32> {
        self.0.get(&inner).copied()
    }
}
