//! Go's pclntab, as of Go 1.18: names, lines and frame sizes that survive stripping.
//!
//! The layouts are those of `runtime/symtab.go` and `_func` in `runtime/runtime2.go`.

use crate::elf::{Elf, SegmentKind, Slice};
use crate::place::Place;
use crate::text::{string_at, text};

const GO_1_18: [u8; 8] = [0xf0, 0xff, 0xff, 0xff, 0, 0, 1, 8];
const GO_1_20: [u8; 8] = [0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8];
const TOP_FRAME: u8 = 1;
const WRITES_SP: u8 = 2;
const INLINE_INDEX_TABLE: usize = 2;
const INLINE_TREE_DATA: usize = 3;
const DEEPEST_INLINING: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GoFrame {
    Sized(u64),
    Outermost,
    SwitchesStack,
}

pub(crate) struct Pclntab {
    table: Slice,
    is_1_20: bool,
    text: u64,
    /// The data that functions refer to by offset, their trees of inlined calls among it.
    function_data: Option<Slice>,
}

/// Positions of words in the header.
#[derive(Clone, Copy)]
enum Header {
    FunctionCount = 1,
    Text = 3,
    Names,
    Units,
    Files,
    Values,
    Functions,
}

/// Positions of 32-bit fields in `_func`.
#[derive(Clone, Copy)]
enum Field {
    Name = 1,
    FrameSizes = 4,
    Files,
    Lines,
    TableCount,
    Unit,
}

struct Function<'a> {
    entry: u64,
    record: &'a [u8],
}

fn u32_at(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.as_chunks().0.get(index).copied().map(u32::from_le_bytes)
}

fn u64_at(bytes: &[u8], index: usize) -> Option<u64> {
    bytes.as_chunks().0.get(index).copied().map(u64::from_le_bytes)
}

impl Function<'_> {
    fn field(&self, field: Field) -> Option<u32> {
        u32_at(self.record, field as usize)
    }
}

impl Pclntab {
    /// `text_symbol` is the address of `runtime.text`, for files that leave their pointers to the loader.
    pub fn find(elf: &Elf, text_symbol: impl FnOnce() -> Option<u64>) -> Option<Self> {
        let named = elf.section(".gopclntab").or_else(|| elf.section(".data.rel.ro.gopclntab"));
        let address = named.map(|section| section.address).or_else(|| {
            // An external linker merges the table into another section.
            let merged = elf.section(".go.buildinfo").and(elf.section(".data.rel.ro"))?.address;
            let words = elf.loaded_bytes(merged)?.as_chunks().0;
            Some(merged.wrapping_add(8 * words.iter().position(|word| [GO_1_18, GO_1_20].contains(word))? as u64))
        })?;
        let table = elf.loaded_from(address)?;
        let magic = *table.bytes().first_chunk().filter(|magic| [GO_1_18, GO_1_20].contains(magic))?;
        let is_1_20 = magic == GO_1_20;

        // `moduledata` starts with pointers to the table and to its names.
        let names = address.wrapping_add(u64_at(table.bytes(), Header::Names as usize)?);
        let start = [address.to_le_bytes(), names.to_le_bytes()];
        let module = elf.segments.iter().filter(|segment| segment.kind == SegmentKind::Writable).find_map(|segment| {
            let data = elf.loaded_bytes(segment.address.checked_next_multiple_of(8)?)?;
            Some(&data[8 * data.as_chunks().0.windows(2).position(|pair| pair == start)?..])
        });
        let module_word = |index| u64_at(module?, index);
        let text = u64_at(table.bytes(), Header::Text as usize).filter(|&text| text != 0);
        Some(Self {
            text: text.or_else(|| module_word(22)).or_else(text_symbol)?,
            function_data: module_word(if is_1_20 { 40 } else { 38 }).and_then(|address| elf.loaded_from(address)),
            table,
            is_1_20,
        })
    }

    fn part(&self, part: Header) -> Option<&[u8]> {
        self.table.bytes().get(u64_at(self.table.bytes(), part as usize)? as usize..)
    }

    fn function_at(&self, address: u64) -> Option<Function<'_>> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        let count = u64_at(self.table.bytes(), Header::FunctionCount as usize)? as usize;
        let functions = self.part(Header::Functions)?;
        // One more entry marks the end of the last function.
        let entries = functions.as_chunks::<8>().0.get(..=count)?;
        let after = entries.partition_point(|entry| u32_at(entry, 0) <= Some(offset));
        let entry = entries[..count].get(after.checked_sub(1)?)?;
        let record = functions.get(u32_at(entry, 1)? as usize..)?;
        Some(Function { entry: self.text.wrapping_add(u32_at(entry, 0)?.into()), record })
    }

    /// The 32-bit position in `_func` of the id, flags and data count, after which come its tables.
    fn flags_position(&self) -> usize {
        if self.is_1_20 { 10 } else { 9 }
    }

    /// Looks an address up in a table of zig-zag value steps and address steps.
    fn value(&self, function: &Function, table: u32, address: u64) -> Option<u32> {
        let bytes = self.part(Header::Values).filter(|_| table != 0)?.get(table as usize..)?;
        let mut reader = gimli::EndianSlice::new(bytes, gimli::LittleEndian);
        let mut next = || gimli::leb128::read::unsigned(&mut reader).ok();
        let (mut value, mut end) = (-1i32, function.entry);
        loop {
            let step = next().filter(|&step| step != 0 || end == function.entry)? as u32;
            value = value.wrapping_add((step >> 1) as i32 ^ -((step & 1) as i32));
            end = end.checked_add(next().filter(|&length| length > 0)?)?;
            if address < end {
                return u32::try_from(value).ok();
            }
        }
    }

    fn name(&self, offset: u32) -> Option<String> {
        let names = self.part(Header::Names)?;
        let starts_a_name = offset == 0 || names.get(offset as usize - 1) == Some(&0);
        string_at(names, offset as usize).filter(|_| starts_a_name).map(text)
    }

    fn place(&self, function: &Function, name: Option<String>, address: u64) -> Place {
        let value = |field| self.value(function, function.field(field)?, address);
        let file = || {
            let position = function.field(Field::Unit)? as usize + value(Field::Files)? as usize;
            string_at(self.part(Header::Files)?, u32_at(self.part(Header::Units)?, position)? as usize).map(text)
        };
        Place { function: name, file: file(), line: value(Field::Lines) }
    }

    /// The name of the function inlined at an address, and an address that stands for its call.
    fn inlined_at(&self, function: &Function, address: u64) -> Option<(String, u64)> {
        let (flags, tables) = (self.flags_position(), function.field(Field::TableCount)? as usize);
        if tables <= INLINE_INDEX_TABLE || (u32_at(function.record, flags)? >> 24) as usize <= INLINE_TREE_DATA {
            return None;
        }
        let index = self.value(function, u32_at(function.record, flags + 1 + INLINE_INDEX_TABLE)?, address)? as usize;
        let tree = u32_at(function.record, flags + 1 + tables + INLINE_TREE_DATA)? as usize;
        let tree = self.function_data.as_ref()?.bytes().get(tree..)?;
        let name = if self.is_1_20 { index * 4 + 1 } else { index * 5 + 3 };
        let call = function.entry.wrapping_add(u32_at(tree, name + 1)?.into());
        (self.function_at(call)?.entry == function.entry).then_some((self.name(u32_at(tree, name)?)?, call))
    }

    /// Innermost first.
    pub fn places(&self, mut address: u64) -> Option<Vec<Place>> {
        let function = self.function_at(address)?;
        let mut places = Vec::new();
        while let Some((name, call)) = self.inlined_at(&function, address).filter(|_| places.len() < DEEPEST_INLINING) {
            places.push(self.place(&function, Some(name), address));
            address = call;
        }
        places.push(self.place(&function, self.name(function.field(Field::Name)?), address));
        Some(places)
    }

    pub fn frame(&self, address: u64) -> Option<GoFrame> {
        let function = self.function_at(address)?;
        let flags = (u32_at(function.record, self.flags_position())? >> 8) as u8;
        // The scheduler's stack starts afresh in these.
        let starts_stack = || {
            let name = self.name(function.field(Field::Name)?)?;
            Some(matches!(name.as_str(), "runtime.mcall" | "runtime.morestack"))
        };
        match (flags & TOP_FRAME != 0, flags & WRITES_SP != 0) {
            (true, _) => Some(GoFrame::Outermost),
            (_, true) if starts_stack()? => Some(GoFrame::Outermost),
            (_, true) => Some(GoFrame::SwitchesStack),
            _ => Some(GoFrame::Sized(self.value(&function, function.field(Field::FrameSizes)?, address)?.into())),
        }
    }
}
