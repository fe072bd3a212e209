//! Objects that hold others, and short ways to an attribute's value.

use model::Name;

use crate::object::{Heap, flag};

/// A deque is a chain of blocks, each a link to the left, this many items, and a link to the right.
const BLOCK: u64 = 64;
const MOST_IN_DEQUE: u64 = 4096;
const LARGEST_OBJECT: u64 = 2048;

impl Heap<'_> {
    /// The `self` of a bound method; any other object as it is.
    pub fn receiver(&self, object: u64) -> Option<u64> {
        match self.type_of(object)?.name.as_str() {
            "builtin_function_or_method" | "builtin_method" | "method" => self.body(object, 1),
            _ => Some(object),
        }
    }

    /// The first few thousand items.
    pub fn deque_items(&self, deque: u64) -> Option<Vec<u64>> {
        self.is_named(deque, "collections.deque").then_some(())?;
        let (count, mut block) = (self.body(deque, 0)?.min(MOST_IN_DEQUE) as usize, self.body(deque, 1)?);
        let (mut items, mut first) = (Vec::new(), self.body(deque, 3).filter(|&index| index < BLOCK)?);
        while items.len() < count {
            items.extend(self.words(block.wrapping_add(8 + 8 * first), BLOCK - first)?);
            (block, first) = (self.word(block, 8 + 8 * BLOCK)?, 0);
        }
        items.truncate(count);
        Some(items)
    }

    /// The items of a tuple, a list, a set or a deque.
    pub fn members(&self, object: u64) -> Option<Vec<u64>> {
        self.items(object).or_else(|| self.set_items(object)).or_else(|| self.deque_items(object))
    }

    /// What the cells of a function hold.
    pub fn closure(&self, function: u64) -> Vec<u64> {
        let cells = || self.items_up_to(self.pointer(function, self.layout.function_closure)?, 256);
        let cells = self.is_named(function, "function").then(cells).flatten();
        cells.into_iter().flatten().filter_map(|cell| self.through_cell(cell)).collect()
    }

    pub fn is_object(&self, address: u64) -> bool {
        address >= 4096 && self.type_of(address).is_some_and(|class| self.expect(class.address, flag::TYPE).is_some())
    }

    /// The words of an object's own structure, whatever they mean.
    pub fn fields(&self, object: u64) -> Vec<u64> {
        let size = self.type_of(object).map_or(0, |class| class.size.min(LARGEST_OBJECT));
        let start = self.layout.object_body;
        self.words(object.wrapping_add(start), size.saturating_sub(start) / 8).unwrap_or_default()
    }

    /// The objects among those: its slots, or the fields of a structure that we do not know.
    pub fn referents(&self, object: u64) -> impl Iterator<Item = u64> {
        self.fields(object).into_iter().filter(|&word| self.is_object(word))
    }

    pub fn is_none(&self, object: u64) -> bool {
        self.is_named(object, "NoneType")
    }

    pub fn number_at<T: TryFrom<i128>>(&self, object: u64, path: &str) -> Option<T> {
        self.number(self.attribute(object, path)?)
    }

    pub fn string_at(&self, object: u64, path: &str) -> Option<Name> {
        self.string(self.attribute(object, path)?)
    }

    /// An int or a float.
    pub fn real(&self, object: u64) -> Option<f64> {
        match self.is_named(object, "float") {
            true => self.body(object, 0).map(f64::from_bits),
            false => self.integer(object).map(|number| number as f64),
        }
    }
}
