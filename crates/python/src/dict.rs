//! Dictionaries, and the attributes of instances. Keys are compared one by one, since hashes are salted.

use crate::object::{Heap, MOST_ITEMS, flag, word_at};

const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_DICT: u64 = 1 << 4;

/// Keys with their values.
pub type Entries = Vec<(u64, u64)>;

impl Heap<'_> {
    pub fn entries(&self, dict: u64) -> Option<Entries> {
        self.expect(dict, flag::DICT)?;
        self.pairs(self.pointer(dict, self.layout.dict_keys)?, self.pointer(dict, self.layout.dict_values))
    }

    /// Reads a `PyDictKeysObject`. Instances of one class share theirs, and keep the values in an array apart.
    fn pairs(&self, keys: u64, values: Option<u64>) -> Option<Entries> {
        let head = self.memory.bytes(keys, 40)?;
        let (table, count, stride) = if self.layout.minor <= 10 {
            let slots = word_at(&head, 8);
            let width = [(0xff, 1), (0xffff, 2)].iter().find(|(most, _)| slots <= *most).map_or(4, |index| index.1);
            (slots.checked_mul(width)?.checked_add(40)?, word_at(&head, 32), 3)
        } else {
            // Where all keys are strings, an entry has no hash.
            (1u64.checked_shl(head[9].into())? + 32, word_at(&head, 24), if head[10] == 0 { 3 } else { 2 })
        };
        let count = count.min(MOST_ITEMS / 3);
        let words = self.words(keys.wrapping_add(table), count * stride as u64)?;
        let mut entries: Entries =
            words.chunks_exact(stride).map(|entry| (entry[stride - 2], entry[stride - 1])).collect();
        if let Some(values) = values {
            let values = self.words(values.wrapping_add(self.layout.values_items), count)?;
            entries.iter_mut().zip(values).for_each(|(entry, value)| entry.1 = value);
        }
        entries.retain(|&(key, value)| key != 0 && value != 0);
        Some(entries)
    }

    /// The entries of an instance's or a module's `__dict__`, which newer versions make only on demand.
    pub fn attributes(&self, object: u64) -> Option<Entries> {
        let (layout, class) = (self.layout, self.type_of(object)?);
        if layout.minor <= 10 || class.flags & MANAGED_DICT == 0 {
            (1..1 << 16).contains(&class.dict_offset).then_some(())?;
            return self.entries(self.pointer(object, class.dict_offset)?);
        }
        // The word stands before the collector's header, which free-threaded builds do without.
        let managed = self.memory.u64(object.wrapping_sub(if layout.free_threaded { 8 } else { 24 }))?;
        let values = match (layout.minor, managed) {
            (11, 0) => self.memory.u64(object.wrapping_sub(32)).filter(|&values| values != 0)?,
            (12, tagged) if tagged & 1 == 1 => tagged.wrapping_add(1),
            (13.., 0) if class.flags & INLINE_VALUES != 0 => object.wrapping_add(class.size),
            (_, dict) => return self.entries(dict),
        };
        self.pairs(self.pointer(class.address, layout.type_shared_keys)?, Some(values))
    }

    pub fn find(&self, entries: &[(u64, u64)], name: &str) -> Option<u64> {
        entries.iter().find(|(key, _)| self.string(*key).is_some_and(|key| *key == *name)).map(|entry| entry.1)
    }

    pub fn get(&self, dict: u64, name: &str) -> Option<u64> {
        self.find(&self.entries(dict)?, name)
    }

    /// Follows a path such as `_popen.pid` through instances' own attributes.
    pub fn attribute(&self, object: u64, path: &str) -> Option<u64> {
        path.split('.').try_fold(object, |object, name| self.find(&self.attributes(object)?, name))
    }
}
