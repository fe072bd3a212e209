//! A Go program in memory: its release, and where its linker put things.

use std::ops::{Range, RangeInclusive};

use model::Memory;
use symbols::{Binary, GoFunction, Pclntab, SegmentKind};

use crate::runtime::Target;

/// The releases whose runtime was checked against this reader.
pub const RELEASES: RangeInclusive<u32> = 8..=26;
const SECTIONS: [&str; 3] = [".go.buildinfo", ".gopclntab", ".note.go.buildid"];
const MOST_VARIABLE_BYTES: u64 = 64 << 20;
const LONGEST_VERSION: u64 = 100;

/// Addresses are the target's.
pub struct Program<'a> {
    pub memory: &'a dyn Memory,
    pub binary: &'a Binary,
    table: &'a Pclntab,
    pub bias: u64,
    /// 26 for Go 1.26.
    pub release: u32,
    pub text: Range<u64>,
    pub data: Range<u64>,
    pub bss: Range<u64>,
    pub plain_bss: Range<u64>,
    pub types: u64,
    /// Offsets from `types`, in order of name.
    pub type_links: Range<u64>,
}

/// Go's threads sleep in Go's own code, and one of them nearly always does.
pub fn binary_of<'a>(target: &Target<'a>) -> Option<(&'a Binary, u64)> {
    let mut checked: Vec<*const Binary> = Vec::new();
    let innermost = target.walks.iter().flat_map(|(walk, _)| walk.frames.iter().take(2));
    innermost.filter_map(|frame| target.space.binary_at(frame.pc)).find(|&(binary, _)| {
        !checked.contains(&(binary as _)) && {
            checked.push(binary);
            SECTIONS.iter().any(|name| binary.elf.section(name).is_some())
        }
    })
}

/// `1.26.3`.
pub fn version(memory: &dyn Memory, binary: &Binary, bias: u64) -> Option<String> {
    let text = match binary.elf.section(".go.buildinfo") {
        Some(section) => match binary.elf.loaded_bytes(section.address)?.split_at_checked(33)? {
            (header, rest) if header[15] & 2 != 0 => String::from_utf8_lossy(rest.get(..header[32].into())?).into(),
            _ => string(memory, memory.u64(section.address.wrapping_add(bias).wrapping_add(16))?, LONGEST_VERSION)?,
        },
        // Before Go 1.13 it is only a variable, and the one string that begins so.
        None => {
            let data = binary.elf.contents(".data")?;
            let text = |pair: &[[u8; 8]]| {
                let [address, length] = [pair[0], pair[1]].map(u64::from_le_bytes);
                let text = binary.elf.loaded_bytes(address)?.get(..length.min(LONGEST_VERSION) as usize)?;
                text.starts_with(b"go1.").then(|| String::from_utf8_lossy(text).into_owned())
            };
            data.bytes().as_chunks().0.windows(2).find_map(text)?
        }
    };
    Some(text[text.find("go1.")? + 2..].split(' ').next()?.into())
}

pub fn release_of(version: &str) -> Option<u32> {
    version.strip_prefix("1.")?.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}

/// By the address of its header.
pub fn string(memory: &dyn Memory, address: u64, limit: u64) -> Option<String> {
    let length = memory.u64(address.wrapping_add(8))?.min(limit);
    Some(String::from_utf8_lossy(&memory.bytes(memory.u64(address)?, length as usize)?).into())
}

pub fn words(memory: &dyn Memory, range: Range<u64>) -> Vec<u64> {
    let length = range.end.saturating_sub(range.start).min(MOST_VARIABLE_BYTES) as usize;
    memory.some_words(range.start, length / 8)
}

impl<'a> Program<'a> {
    /// Reads `moduledata`, which begins with a pointer to the table of functions.
    pub fn open(memory: &'a dyn Memory, binary: &'a Binary, bias: u64, release: u32) -> Option<Self> {
        let table = binary.go()?;
        let (text, types, links) = match release {
            ..16 => (12, 25, 30),
            16..18 => (22, 35, 40),
            18..20 => (22, 35, 42),
            20..26 => (22, 37, 44),
            26.. => (22, 37, 45),
        };
        let is_module = |words: &&[u64]| {
            words[0] == table.address.wrapping_add(bias)
                && table.function_at(words[text - 2].wrapping_sub(bias)).is_some()
                && words[links + 1] == words[links + 2]
        };
        binary.elf.segments.iter().filter(|segment| segment.kind == SegmentKind::Writable).find_map(|segment| {
            let start = segment.address.wrapping_add(bias);
            let data = words(memory, start.checked_next_multiple_of(8)?..start.saturating_add(segment.file_size));
            let module = data.windows(links + 3).find(is_module)?;
            let range = |at: usize| module[at]..module[at + 1];
            Some(Self {
                text: range(text),
                data: range(text + 4),
                bss: range(text + 6),
                plain_bss: range(text + 8),
                types: module[types],
                type_links: module[links]..module[links].checked_add(module[links + 1].checked_mul(4)?)?,
                memory,
                binary,
                table,
                bias,
                release,
            })
        })
    }

    /// Its own addresses are the file's.
    pub fn function_at(&self, address: u64) -> Option<GoFunction<'a>> {
        self.table.function_at(address.wrapping_sub(self.bias))
    }

    pub fn extent(&self, function: &GoFunction) -> Range<u64> {
        function.entry.wrapping_add(self.bias)..function.end.wrapping_add(self.bias)
    }

    pub fn name_at(&self, address: u64) -> &'a str {
        self.function_at(address).and_then(|function| str::from_utf8(function.name()).ok()).unwrap_or_default()
    }

    /// Whatever among the variables may be a slice of words: where each lies, longest first. Stripping leaves them no names.
    pub fn slices_in(&self, variables: &Range<u64>, longest: u64) -> Vec<Range<u64>> {
        let is_slice = |it: &&[u64]| {
            it[0] > 1 << 16 && it[0].is_multiple_of(8) && (1..=it[2]).contains(&it[1]) && it[2] <= longest
        };
        let words = words(self.memory, variables.clone());
        let mut slices: Vec<_> =
            words.windows(3).filter(is_slice).map(|it| it[0]..it[0].saturating_add(8 * it[1])).collect();
        slices.sort_by_key(|slice| std::cmp::Reverse(slice.end - slice.start));
        slices.truncate(1 << 14);
        slices
    }
}
