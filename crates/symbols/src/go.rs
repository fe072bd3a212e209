//! Go's pclntab: names, lines and frame sizes that survive stripping.
//!
//! The layouts are those of `runtime/symtab.go` and `_func` in `runtime/runtime2.go`.

use crate::elf::{Elf, SegmentKind, Slice};
use crate::place::Place;
use crate::text::{string_at, text};

const TOP_FRAME: u8 = 1;
const WRITES_SP: u8 = 2;
const DEEPEST_INLINING: usize = 128;
/// A stack starts afresh in these. Before Go 1.17 no flag says so.
const OUTERMOST: [&[u8]; 5] =
    [b"runtime.mcall", b"runtime.morestack", b"runtime.goexit", b"runtime.mstart", b"runtime.rt0_go"];
const SWITCHING: [&[u8]; 2] = [b"runtime.systemstack", b"runtime.asmcgocall"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GoFrame {
    Sized(u64),
    Outermost,
    SwitchesStack,
}

/// Each is named for the release that began it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Format {
    Go2,
    Go16,
    Go18,
    Go20,
}

/// Addresses are the file's own.
pub struct Pclntab {
    pub address: u64,
    table: Slice,
    format: Format,
    /// Every instruction's length is a multiple of this.
    quantum: u64,
    text: u64,
    /// The data that functions refer to, and the address from which they count.
    function_data: Option<(Slice, u64)>,
}

/// Positions of words in the header, as of Go 1.18.
#[derive(Clone, Copy)]
enum Part {
    Names = 4,
    Units,
    Files,
    Values,
    Functions,
}

/// Positions of 32-bit fields in `_func`, after its entry.
#[derive(Clone, Copy)]
enum Field {
    Name,
    Arguments,
    FrameSizes = 3,
    Files,
    Lines,
    TableCount,
    Unit,
}

#[derive(Clone, Copy)]
pub struct GoFunction<'a> {
    pub entry: u64,
    pub end: u64,
    table: &'a Pclntab,
    fields: &'a [u8],
}

fn u32_at(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.as_chunks().0.get(index).copied().map(u32::from_le_bytes)
}

fn u64_at(bytes: &[u8], index: usize) -> Option<u64> {
    bytes.as_chunks().0.get(index).copied().map(u64::from_le_bytes)
}

fn format_of(header: &[u8; 8]) -> Option<Format> {
    let [first, 0xff, 0xff, 0xff, 0, 0, 1 | 4, 8] = *header else { return None };
    let known = [(0xfb, Format::Go2), (0xfa, Format::Go16), (0xf0, Format::Go18), (0xf1, Format::Go20)];
    known.into_iter().find(|it| it.0 == first).map(|it| it.1)
}

impl Pclntab {
    /// `text_symbol` is the address of `runtime.text`, for files that leave their pointers to the loader.
    pub(crate) fn find(elf: &Elf, text_symbol: impl FnOnce() -> Option<u64>) -> Option<Self> {
        let named = elf.section(".gopclntab").or_else(|| elf.section(".data.rel.ro.gopclntab"));
        let address = named.map(|section| section.address).or_else(|| {
            // An external linker merges the table into another section.
            let merged = elf.section(".go.buildinfo").and(elf.section(".data.rel.ro"))?.address;
            let words = elf.loaded_bytes(merged)?.as_chunks().0;
            Some(merged.wrapping_add(8 * words.iter().position(|word| format_of(word).is_some())? as u64))
        })?;
        let table = elf.loaded_from(address)?;
        let header = *table.bytes().first_chunk()?;
        let (format, quantum) = (format_of(&header)?, header[6].into());
        let mut found = Self { address, table, format, quantum, text: 0, function_data: None };
        if format < Format::Go18 {
            let start = elf.section(".rodata").map(|section| section.address);
            found.function_data = start.and_then(|start| elf.loaded_from(start)).zip(start);
            return Some(found);
        }

        // `moduledata` starts with pointers to the table and to its names.
        let names = address.wrapping_add(u64_at(found.table.bytes(), Part::Names as usize)?);
        let start = [address.to_le_bytes(), names.to_le_bytes()];
        let module = elf.segments.iter().filter(|segment| segment.kind == SegmentKind::Writable).find_map(|segment| {
            let data = elf.loaded_bytes(segment.address.checked_next_multiple_of(8)?)?;
            Some(&data[8 * data.as_chunks().0.windows(2).position(|pair| pair == start)?..])
        });
        let module_word = |index| u64_at(module?, index).filter(|&word| word != 0);
        let text = u64_at(found.table.bytes(), 3).filter(|&text| text != 0);
        found.text = text.or_else(|| module_word(22)).or_else(text_symbol)?;
        let data = module_word(if format == Format::Go20 { 40 } else { 38 });
        found.function_data = data.and_then(|address| elf.loaded_from(address)).map(|data| (data, 0));
        Some(found)
    }

    fn part(&self, part: Part) -> Option<&[u8]> {
        let bytes = self.table.bytes();
        match self.format {
            Format::Go2 => Some(bytes),
            Format::Go16 => bytes.get(u64_at(bytes, part as usize - 1)? as usize..),
            _ => bytes.get(u64_at(bytes, part as usize)? as usize..),
        }
    }

    fn function_count(&self) -> Option<usize> {
        u32::try_from(u64_at(self.table.bytes(), 1)?).ok().map(|count| count as usize)
    }

    /// A function's entry and the offset of its record. One more marks the end of the last function.
    fn index(&self, at: usize) -> Option<(u64, usize)> {
        let functions = self.part(Part::Functions)?;
        let word = |index: usize| match self.format {
            Format::Go2 => u64_at(functions, 2 + index),
            Format::Go16 => u64_at(functions, index),
            _ => u32_at(functions, index).map(u64::from),
        };
        Some((self.text.wrapping_add(word(2 * at)?), word(2 * at + 1).unwrap_or(0) as usize))
    }

    pub fn function_at(&self, address: u64) -> Option<GoFunction<'_>> {
        let (mut low, mut high) = (0, self.function_count()?);
        while high - low > 1 {
            let middle = low.midpoint(high);
            *if self.index(middle)?.0 <= address { &mut low } else { &mut high } = middle;
        }
        let ((entry, offset), end) = (self.index(low)?, self.index(high)?.0);
        let record = self.part(Part::Functions)?.get(offset..)?;
        let fields = record.get(if self.format < Format::Go18 { 8 } else { 4 }..)?;
        (entry..end).contains(&address).then_some(GoFunction { entry, end, table: self, fields })
    }

    fn name(&self, offset: u32) -> Option<&[u8]> {
        let names = self.part(Part::Names)?;
        let follows_a_name = || offset == 0 || names.get(offset as usize - 1) == Some(&0);
        string_at(names, offset as usize).filter(|_| self.format == Format::Go2 || follows_a_name())
    }

    /// Innermost first.
    pub(crate) fn places(&self, mut address: u64) -> Option<Vec<Place>> {
        let function = self.function_at(address)?;
        let mut places = Vec::new();
        while let Some((name, call)) = function.inlined_at(address).filter(|_| places.len() < DEEPEST_INLINING) {
            places.push(function.place(name, address));
            address = call;
        }
        places.push(function.place(function.name(), address));
        Some(places)
    }

    pub(crate) fn frame(&self, address: u64) -> Option<GoFrame> {
        let function = self.function_at(address)?;
        let (name, has_flags) = (function.name(), self.format >= Format::Go18);
        let flags = if has_flags { (u32_at(function.fields, function.flags_position())? >> 8) as u8 } else { 0 };
        Some(match () {
            _ if flags & TOP_FRAME != 0 || OUTERMOST.contains(&name) => GoFrame::Outermost,
            _ if flags & WRITES_SP != 0 || SWITCHING.contains(&name) => GoFrame::SwitchesStack,
            _ => GoFrame::Sized(function.frame_size(address)?),
        })
    }
}

impl<'a> GoFunction<'a> {
    fn field(&self, field: Field) -> Option<u32> {
        u32_at(self.fields, field as usize)
    }

    pub fn name(&self) -> &'a [u8] {
        self.field(Field::Name).and_then(|offset| self.table.name(offset)).unwrap_or_default()
    }

    /// How far the stack pointer is below where it was at the entry.
    pub fn frame_size(&self, address: u64) -> Option<u64> {
        self.value(self.field(Field::FrameSizes)?, address).map(u64::from)
    }

    /// Absent where it varies.
    pub fn argument_size(&self) -> Option<u64> {
        u64::try_from(self.field(Field::Arguments)? as i32).ok()
    }

    /// The 32-bit position of the id, flags and data count, after which come the tables.
    fn flags_position(&self) -> usize {
        match self.table.format {
            Format::Go2 => 7,
            Format::Go16 | Format::Go18 => 8,
            Format::Go20 => 9,
        }
    }

    /// Looks an address up in a table of zig-zag value steps and address steps.
    fn value(&self, table: u32, address: u64) -> Option<u32> {
        let bytes = self.table.part(Part::Values).filter(|_| table != 0)?.get(table as usize..)?;
        let mut reader = gimli::EndianSlice::new(bytes, gimli::LittleEndian);
        let mut next = || gimli::leb128::read::unsigned(&mut reader).ok();
        let (mut value, mut end) = (-1i32, self.entry);
        loop {
            let step = next().filter(|&step| step != 0 || end == self.entry)? as u32;
            value = value.wrapping_add((step >> 1) as i32 ^ -((step & 1) as i32));
            end = end.checked_add(next().filter(|&length| length > 0)?.checked_mul(self.table.quantum)?)?;
            if address < end {
                return u32::try_from(value).ok();
            }
        }
    }

    /// What Go calls `PCDATA`.
    pub fn table_value(&self, table: usize, address: u64) -> Option<u32> {
        (table < self.field(Field::TableCount)? as usize).then_some(())?;
        self.value(u32_at(self.fields, self.flags_position() + 1 + table)?, address)
    }

    /// What Go calls `FUNCDATA`, from its start to the end of its segment.
    pub fn data(&self, index: usize) -> Option<&'a [u8]> {
        let flags = u32_at(self.fields, self.flags_position())?;
        // Before Go 1.12 the count had the whole word.
        let count = if flags >> 24 == 0 && self.table.format == Format::Go2 { flags } else { flags >> 24 };
        (index < count as usize).then_some(())?;
        let first = self.flags_position() + 1 + self.field(Field::TableCount)? as usize;
        let (data, base) = self.table.function_data.as_ref()?;
        let offset = match self.table.format < Format::Go18 {
            true => u64_at(self.fields, first.div_ceil(2) + index)?.checked_sub(*base)?,
            false => u32_at(self.fields, first + index)?.into(),
        };
        data.bytes().get(offset as usize..)
    }

    fn place(&self, name: &[u8], address: u64) -> Place {
        let (table, value) = (self.table, |field| self.value(self.field(field)?, address));
        let file = || {
            let number = value(Field::Files)? as usize;
            let offset = match table.format {
                Format::Go2 => {
                    let files = u32_at(table.table.bytes(), 4 * table.function_count()? + 6)?;
                    u32_at(table.table.bytes().get(files as usize..)?, number)?
                }
                _ => u32_at(table.part(Part::Units)?, self.field(Field::Unit)? as usize + number)?,
            };
            string_at(table.part(Part::Files)?, offset as usize).map(text)
        };
        Place { function: (!name.is_empty()).then(|| text(name)), file: file(), line: value(Field::Lines) }
    }

    /// The name of the function inlined at an address, and an address that stands for its call.
    fn inlined_at(&self, address: u64) -> Option<(&'a [u8], u64)> {
        let format = self.table.format;
        let call = |&(table, data): &(usize, usize)| {
            let (index, tree) = (self.table_value(table, address)? as usize, self.data(data)?);
            let name = if format == Format::Go20 { index * 4 + 1 } else { index * 5 + 3 };
            let call = self.entry.checked_add(u32_at(tree, name + 1)?.into()).filter(|&call| call < self.end)?;
            // The tables changed places within the oldest format, so an entry has to name its own call's line.
            let fits = format != Format::Go2 || self.value(self.field(Field::Lines)?, call) == u32_at(tree, name - 1);
            Some((self.table.name(u32_at(tree, name)?)?, call)).filter(|_| fits)
        };
        if format == Format::Go2 { &[(2, 4), (1, 2)][..] } else { &[(2, 3)] }.iter().find_map(call)
    }
}
