//! The layout of one ELF file.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use model::{Bytes, Contents};
use object::elf::{self, CompressionHeader64, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, pod};

use crate::text::{string_at, text};

/// The most that one section is decompressed to.
pub(crate) const LARGEST_SECTION: u64 = 4 << 30;
/// Deflate's own limit, and far beyond what debug data reaches with any method.
const BEST_COMPRESSION: u64 = 1032;

#[derive(Debug, thiserror::Error)]
pub enum ElfError {
    #[error("it is not a 64-bit little-endian ELF file")]
    Foreign,
    #[error("its ELF headers are damaged")]
    Damaged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentKind {
    Code,
    ReadOnly,
    Writable,
    Dynamic,
    EhFrameHeader,
}

#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub kind: SegmentKind,
    pub address: u64,
    pub offset: u64,
    pub file_size: u64,
    pub memory_size: u64,
}

impl Segment {
    pub fn is_loaded(&self) -> bool {
        matches!(self.kind, SegmentKind::Code | SegmentKind::ReadOnly | SegmentKind::Writable)
    }
}

#[derive(Clone, Debug)]
pub struct Section {
    name: String,
    pub address: u64,
    range: Range<usize>,
    compressed: bool,
}

/// A part of a file or of a buffer, which it keeps alive.
#[derive(Clone)]
pub struct Slice {
    pub file: Bytes,
    pub range: Range<usize>,
}

impl Slice {
    pub fn bytes(&self) -> &[u8] {
        (*self.file).as_ref().get(self.range.clone()).unwrap_or_default()
    }
}

pub struct Elf {
    file: Bytes,
    pub entry: u64,
    pub build_id: Option<Vec<u8>>,
    pub segments: Vec<Segment>,
    sections: Vec<Section>,
}

impl Elf {
    /// The loader needs no section headers, so a file that runs may lack them or have bad ones.
    pub fn parse(file: Bytes) -> Result<Self, ElfError> {
        let data = (*file).as_ref();
        let header = FileHeader64::<LE>::parse(data).ok().filter(|h| h.is_little_endian()).ok_or(ElfError::Foreign)?;
        let program = header.program_headers(LE, data).map_err(|_| ElfError::Damaged)?;
        let table = header.sections(LE, data).unwrap_or_default();

        let notes = program.iter().map(|segment| segment.notes(LE, data));
        let notes = table.iter().map(|section| section.notes(LE, data)).chain(notes);
        let build_id = notes.flatten().flatten().find_map(|notes| {
            let is_build_id = |note: &object::read::elf::Note<_>| {
                note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID
            };
            notes.map_while(Result::ok).find(is_build_id).map(|note| note.desc().to_vec())
        });
        let sections = table.iter().filter_map(|section| {
            let (offset, size) = section.file_range(LE)?;
            let end = offset.checked_add(size).filter(|&end| size > 0 && end <= data.len() as u64)?;
            Some(Section {
                name: text(table.section_name(LE, section).ok().filter(|name| name.len() < 64)?),
                address: section.sh_addr(LE),
                range: offset as usize..end as usize,
                compressed: section.sh_flags(LE).contains(elf::SHF_COMPRESSED),
            })
        });
        Ok(Self {
            entry: header.e_entry(LE),
            build_id: build_id.filter(|id| (2..=64).contains(&id.len())),
            segments: program.iter().filter_map(segment).collect(),
            sections: sections.collect(),
            file: file.clone(),
        })
    }

    pub fn bytes(&self) -> &[u8] {
        (*self.file).as_ref()
    }

    /// Whether the file was cut or written over since it was parsed.
    pub fn has_changed(&self) -> bool {
        self.file.has_changed()
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name)
    }

    /// Whether a section starts after the first address, and no later than the second.
    pub fn has_boundary_between(&self, first: u64, second: u64) -> bool {
        self.sections.iter().any(|section| first < section.address && section.address <= second)
    }

    /// Whether the section is there, under its own name or the old one for compressed data.
    pub fn has(&self, name: &str) -> bool {
        self.section(name).or_else(|| self.section(&name.replacen(".debug", ".zdebug", 1))).is_some()
    }

    /// A section's contents, decompressed.
    pub fn contents(&self, name: &str) -> Option<Slice> {
        let Some(section) = self.section(name) else {
            let packed = &self.bytes()[self.section(&name.replacen(".debug", ".zdebug", 1))?.range.clone()];
            let (size, packed) = packed.strip_prefix(b"ZLIB")?.split_first_chunk()?;
            return unpack(packed, u64::from_be_bytes(*size), inflate);
        };
        if !section.compressed {
            return Some(Slice { file: self.file.clone(), range: section.range.clone() });
        }
        let (header, packed) = pod::from_bytes::<CompressionHeader64<LE>>(&self.bytes()[section.range.clone()]).ok()?;
        match header.ch_type.get(LE) {
            elf::ELFCOMPRESS_ZLIB => unpack(packed, header.ch_size.get(LE), inflate),
            elf::ELFCOMPRESS_ZSTD => unpack(packed, header.ch_size.get(LE), unzstd),
            _ => None,
        }
    }

    /// The file's bytes from an address to the end of its segment.
    pub fn loaded_from(&self, address: u64) -> Option<Slice> {
        Some(Slice { file: self.file.clone(), range: self.file_range(address)? })
    }

    pub fn loaded_bytes(&self, address: u64) -> Option<&[u8]> {
        self.bytes().get(self.file_range(address)?)
    }

    fn file_range(&self, address: u64) -> Option<Range<usize>> {
        let holds =
            |segment: &&Segment| segment.is_loaded() && address.wrapping_sub(segment.address) < segment.file_size;
        let segment = self.segments.iter().find(holds)?;
        let end = segment.offset.checked_add(segment.file_size)?.min(self.bytes().len() as u64);
        let start = segment.offset + address.wrapping_sub(segment.address);
        (start < end).then_some(start as usize..end as usize)
    }

    /// What the loader added to the file's addresses, given one mapping of its code.
    ///
    /// lld packs several segments into one page of the file, so the offset alone does not tell which was mapped.
    pub fn bias(&self, start: u64, length: u64, offset: u64) -> Option<u64> {
        let overlap = |segment: &Segment| {
            let end = segment.offset.saturating_add(segment.file_size).min(offset.saturating_add(length));
            end.saturating_sub(segment.offset.max(offset))
        };
        let mapped = self.segments.iter().filter(|segment| segment.is_loaded() && overlap(segment) > 0);
        let segment = mapped.max_by_key(|segment| (segment.kind == SegmentKind::Code, overlap(segment)))?;
        Some(start.wrapping_sub(offset).wrapping_add(segment.offset).wrapping_sub(segment.address))
    }

    /// A section made of a file name, padding to `alignment`, and a check value.
    pub(crate) fn link(&self, name: &str, alignment: usize) -> Option<(String, Vec<u8>)> {
        let link = self.contents(name)?;
        let path = string_at(link.bytes(), 0)?;
        Some((text(path), link.bytes().get((path.len() + 1).next_multiple_of(alignment)..)?.to_vec()))
    }
}

fn segment(header: &elf::ProgramHeader64<LE>) -> Option<Segment> {
    let kind = match header.p_type(LE) {
        elf::PT_LOAD if header.p_flags(LE).contains(elf::PF_X) => SegmentKind::Code,
        elf::PT_LOAD if header.p_flags(LE).contains(elf::PF_W) => SegmentKind::Writable,
        elf::PT_LOAD => SegmentKind::ReadOnly,
        elf::PT_DYNAMIC => SegmentKind::Dynamic,
        elf::PT_GNU_EH_FRAME => SegmentKind::EhFrameHeader,
        _ => return None,
    };
    let (offset, file_size) = header.file_range(LE);
    Some(Segment { kind, address: header.p_vaddr(LE), offset, file_size, memory_size: header.p_memsz(LE) })
}

fn unpack(packed: &[u8], size: u64, method: fn(&[u8], &mut [u8]) -> Option<()>) -> Option<Slice> {
    if size > LARGEST_SECTION.min(packed.len() as u64 * BEST_COMPRESSION) {
        return None;
    }
    // Faulting the pages in one at a time costs more than asking for all.
    let mut unpacked = memmap2::MmapOptions::new().len(size as usize).populate().map_anon().ok()?;
    method(packed, &mut unpacked)?;
    Some(Slice { range: 0..unpacked.len(), file: Arc::new(Unpacked(unpacked)) })
}

struct Unpacked(memmap2::MmapMut);

impl AsRef<[u8]> for Unpacked {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Contents for Unpacked {}

fn inflate(packed: &[u8], unpacked: &mut [u8]) -> Option<()> {
    flate2::bufread::ZlibDecoder::new(packed).read_exact(unpacked).ok()
}

/// lld compresses a large section as several frames.
fn unzstd(mut packed: &[u8], mut unpacked: &mut [u8]) -> Option<()> {
    while !unpacked.is_empty() {
        let frame = ruzstd::decoding::StreamingDecoder::new(&mut packed).ok()?;
        std::io::copy(&mut frame.take(unpacked.len() as u64), &mut unpacked).ok()?;
    }
    Some(())
}
