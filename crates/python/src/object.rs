//! Python's simple objects. An object is its address; every reader checks the type and bounds the size.

use std::cell::RefCell;
use std::rc::Rc;

use model::{Memory, Name};
use rustc_hash::FxHashMap;

use crate::layout::Layout;

const LONGEST_STRING: u64 = 4096;
const LONGEST_BYTES: u64 = 16 << 20;
/// The most items that are read from one container.
pub(crate) const MOST_ITEMS: u64 = 1 << 20;

/// Bits of `tp_flags` that mark a built-in type and its subclasses.
pub(crate) mod flag {
    pub const INT: u64 = 1 << 24;
    pub const LIST: u64 = 1 << 25;
    pub const TUPLE: u64 = 1 << 26;
    pub const BYTES: u64 = 1 << 27;
    pub const STRING: u64 = 1 << 28;
    pub const DICT: u64 = 1 << 29;
    pub const TYPE: u64 = 1 << 31;
}

pub struct Type {
    pub address: u64,
    pub name: String,
    pub flags: u64,
    pub size: u64,
    pub dict_offset: u64,
}

/// The objects of a process at one moment. It remembers types and strings, so do not keep it for longer.
pub struct Heap<'a> {
    pub memory: &'a dyn Memory,
    pub layout: &'a Layout,
    types: RefCell<FxHashMap<u64, Rc<Type>>>,
    strings: RefCell<FxHashMap<u64, Name>>,
}

/// The word at `offset` of a copied structure, or 0 past its end.
pub(crate) fn word_at(bytes: &[u8], offset: u64) -> u64 {
    bytes.get(offset as usize..).and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_le_bytes(*word))
}

pub(crate) fn int_at(bytes: &[u8], offset: u64) -> i32 {
    bytes.get(offset as usize..).and_then(<[u8]>::first_chunk).map_or(0, |word| i32::from_le_bytes(*word))
}

impl<'a> Heap<'a> {
    pub fn new(memory: &'a dyn Memory, layout: &'a Layout) -> Self {
        Self { memory, layout, types: RefCell::default(), strings: RefCell::default() }
    }

    pub fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.memory.u64(base.wrapping_add(offset))
    }

    pub fn int(&self, base: u64, offset: u64) -> Option<i32> {
        self.memory.u32(base.wrapping_add(offset)).map(|word| word as i32)
    }

    pub fn pointer(&self, base: u64, offset: u64) -> Option<u64> {
        self.word(base, offset).filter(|&address| address != 0)
    }

    /// The word with this index after an object's header.
    pub fn body(&self, object: u64, index: u64) -> Option<u64> {
        self.word(object, self.layout.object_body + 8 * index)
    }

    pub fn words(&self, address: u64, count: u64) -> Option<Vec<u64>> {
        let bytes = self.memory.bytes(address, 8 * count.min(MOST_ITEMS) as usize)?;
        Some(bytes.chunks_exact(8).map(|word| word_at(word, 0)).collect())
    }

    pub fn type_of(&self, object: u64) -> Option<Rc<Type>> {
        if object == 0 || !object.is_multiple_of(8) {
            return None;
        }
        self.type_at(self.pointer(object, self.layout.object_type)?)
    }

    pub fn type_at(&self, address: u64) -> Option<Rc<Type>> {
        if let Some(known) = self.types.borrow().get(&address) {
            return Some(known.clone());
        }
        let layout = self.layout;
        let bytes = self.memory.bytes(address, layout.type_dict_offset as usize + 8)?;
        let found = Rc::new(Type {
            address,
            name: self.memory.c_string(word_at(&bytes, layout.type_name), 80)?,
            flags: word_at(&bytes, layout.type_flags),
            size: word_at(&bytes, layout.type_size),
            dict_offset: word_at(&bytes, layout.type_dict_offset),
        });
        self.types.borrow_mut().insert(address, found.clone());
        Some(found)
    }

    pub fn is_named(&self, object: u64, type_name: &str) -> bool {
        self.type_of(object).is_some_and(|found| found.name == type_name)
    }

    pub fn expect(&self, object: u64, flag: u64) -> Option<()> {
        (self.type_of(object)?.flags & flag != 0).then_some(())
    }

    /// The text of a string, cut at a few thousand characters.
    pub fn string(&self, object: u64) -> Option<Name> {
        if let Some(known) = self.strings.borrow().get(&object) {
            return Some(known.clone());
        }
        let layout = self.layout;
        // Most strings are short, and one read then brings both header and text.
        let mut head = [0; 192];
        let filled = self.memory.read(object, &mut head);
        let head = &head[..filled];
        if self.type_at(word_at(head, layout.object_type))?.flags & flag::STRING == 0 {
            return None;
        }
        let state = int_at(head, layout.string_state) >> layout.string_kind_shift;
        let (width, compact, ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
        if !matches!(width, 1 | 2 | 4) {
            return None;
        }
        let size = width * word_at(head, layout.object_body).min(LONGEST_STRING) as usize;
        let start = if compact && ascii { layout.string_ascii } else { layout.string_compact };
        let data = match head.get(start as usize..start as usize + size) {
            _ if !compact => self.memory.bytes(word_at(head, start), size)?,
            Some(data) => data.to_vec(),
            None => self.memory.bytes(object.wrapping_add(start), size)?,
        };
        let characters = data.chunks_exact(width).map(|unit| {
            let code = unit.iter().rev().fold(0, |code, &byte| code << 8 | u32::from(byte));
            char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
        });
        let text: Name = characters.collect::<String>().into();
        self.strings.borrow_mut().insert(object, text.clone());
        Some(text)
    }

    /// A bytes object, cut at `limit`.
    pub fn bytes_up_to(&self, object: u64, limit: u64) -> Option<Vec<u8>> {
        self.expect(object, flag::BYTES)?;
        self.memory.bytes(object.wrapping_add(self.layout.bytes_data), self.body(object, 0)?.min(limit) as usize)
    }

    pub fn bytes(&self, object: u64) -> Option<Vec<u8>> {
        self.bytes_up_to(object, LONGEST_BYTES)
    }

    /// An int or a bool of up to 120 bits.
    pub fn integer(&self, object: u64) -> Option<i128> {
        self.expect(object, flag::INT)?;
        let size = self.body(object, 0)?;
        let (count, negative) = match self.layout.minor {
            ..=11 => ((size as i64).unsigned_abs(), (size as i64) < 0),
            _ => (size >> 3, size & 3 == 2),
        };
        if count > 4 {
            return None;
        }
        let digits = self.memory.bytes(object.wrapping_add(self.layout.object_body + 8), 4 * count as usize)?;
        let digits = digits.chunks_exact(4).rev().map(|digit| i128::from(int_at(digit, 0) & 0x3fff_ffff));
        let magnitude = digits.fold(0, |sum, digit| sum << 30 | digit);
        Some(if negative { -magnitude } else { magnitude })
    }

    pub fn number<T: TryFrom<i128>>(&self, object: u64) -> Option<T> {
        self.integer(object)?.try_into().ok()
    }

    /// The first `limit` items of a tuple or a list.
    pub fn items_up_to(&self, object: u64, limit: u64) -> Option<Vec<u64>> {
        let start = match self.type_of(object)?.flags {
            flags if flags & flag::TUPLE != 0 => object.wrapping_add(self.layout.tuple_items),
            flags if flags & flag::LIST != 0 => self.word(object, self.layout.list_items)?,
            _ => return None,
        };
        self.words(start, self.body(object, 0)?.min(limit))
    }

    pub fn items(&self, object: u64) -> Option<Vec<u64>> {
        self.items_up_to(object, MOST_ITEMS)
    }

    pub fn set_items(&self, set: u64) -> Option<Vec<u64>> {
        self.is_named(set, "set").then_some(())?;
        let slots = self.word(set, self.layout.set_mask)?.saturating_add(1);
        let table = self.words(self.word(set, self.layout.set_table)?, slots.saturating_mul(2))?;
        // A removed item leaves a hash of -1.
        Some(table.chunks_exact(2).filter(|slot| slot[0] != 0 && slot[1] != u64::MAX).map(|slot| slot[0]).collect())
    }

    /// What a cell holds; any other object as it is.
    pub fn through_cell(&self, object: u64) -> Option<u64> {
        if self.is_named(object, "cell") { self.body(object, 0).filter(|&held| held != 0) } else { Some(object) }
    }

    /// The object in a frame's slot. From 3.14 on the low bits are tags, and with both set the slot is a number.
    pub fn untagged(&self, slot: u64) -> u64 {
        if slot & 3 == 3 { 0 } else { slot & !3 }
    }
}
