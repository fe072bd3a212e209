//! Finding the call frame information for an address, in `.eh_frame` or `.debug_frame`.

use std::ops::Range;
use std::sync::OnceLock;

use gimli::{BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, LittleEndian, UnwindContext, UnwindSection};
use model::Bytes;

use crate::abi;
use crate::rule::{Reader, Rule};

/// A part of a file, and the address that the file gives it.
#[derive(Clone)]
pub struct CfiSection {
    pub file: Bytes,
    pub range: Range<usize>,
    pub address: u64,
}

impl CfiSection {
    fn bytes(&self) -> &[u8] {
        (*self.file).as_ref().get(self.range.clone()).unwrap_or_default()
    }
}

/// The rules at one address.
pub struct Cfi {
    /// The start of the function, or of this part of it.
    pub start: u64,
    pub end: u64,
    /// Absent when the entry is there and cannot be understood.
    pub(crate) rule: Option<Rule>,
}

pub struct CfiTable {
    frames: CfiSection,
    header: Option<CfiSection>,
    is_eh_frame: bool,
    /// Each entry's start address and offset, sorted. Made only when the linker left no usable search table.
    index: OnceLock<Vec<(u64, usize)>>,
}

impl CfiTable {
    pub fn eh_frame(frames: CfiSection, header: Option<CfiSection>) -> Self {
        Self { frames, header, is_eh_frame: true, index: OnceLock::new() }
    }

    pub fn debug_frame(frames: CfiSection) -> Self {
        Self { frames, header: None, is_eh_frame: false, index: OnceLock::new() }
    }

    /// Where `.eh_frame` starts by its header's word, for files without section headers.
    pub fn eh_frame_address(header: &CfiSection) -> Option<u64> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
        EhFrameHdr::new(header.bytes(), LittleEndian).parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()
    }

    /// `bias` is what the loader added to the file's addresses.
    pub fn lookup(&self, address: u64, bias: u64) -> Option<Cfi> {
        let address = address.wrapping_sub(bias);
        let cfi = match self.is_eh_frame {
            true => {
                let mut section = EhFrame::new(self.frames.bytes(), LittleEndian);
                section.set_vendor(abi::CFI_DIALECT);
                self.lookup_in(&section, address)
            }
            false => {
                let mut section = DebugFrame::new(self.frames.bytes(), LittleEndian);
                section.set_vendor(abi::CFI_DIALECT);
                self.lookup_in(&section, address)
            }
        }?;
        Some(Cfi { start: cfi.start.wrapping_add(bias), end: cfi.end.wrapping_add(bias), ..cfi })
    }

    fn lookup_in<'a, S: UnwindSection<Reader<'a>>>(&self, section: &S, address: u64) -> Option<Cfi> {
        let bases = BaseAddresses::default().set_eh_frame(self.frames.address);
        let offset = self.search_header(address).or_else(|| {
            let index = self.index.get_or_init(|| index_of(section, &bases));
            Some(index[..index.partition_point(|&(start, _)| start <= address)].last()?.1)
        })?;
        let entry = section.fde_from_offset(&bases, offset.into(), S::cie_from_offset).ok()?;
        if !entry.contains(address) {
            return None;
        }
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(section, &bases, &mut context, address).ok();
        let rule = row.and_then(|row| Rule::new(row, entry.cie(), section));
        Some(Cfi { start: entry.initial_address(), end: entry.end_address(), rule })
    }

    fn search_header(&self, address: u64) -> Option<usize> {
        let header = self.header.as_ref()?;
        // Every linker writes pairs of 32-bit offsets from the header; anything else goes to the index.
        let (&[1, 0x1b, 0x03, 0x3b, .., a, b, c, d], table) = header.bytes().split_first_chunk::<12>()? else {
            return None;
        };
        let pairs = table.as_chunks::<4>().0.as_chunks::<2>().0.get(..u32::from_le_bytes([a, b, c, d]) as usize)?;
        let resolve = |offset: [u8; 4]| header.address.wrapping_add_signed(i32::from_le_bytes(offset).into());
        let pair = pairs.get(pairs.partition_point(|pair| resolve(pair[0]) <= address).saturating_sub(1))?;
        Some(resolve(pair[1]).checked_sub(self.frames.address)? as usize)
    }
}

fn index_of<'a, S: UnwindSection<Reader<'a>>>(section: &S, bases: &BaseAddresses) -> Vec<(u64, usize)> {
    let mut index = Vec::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        // A linker leaves the entries of discarded functions behind, at address zero.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
            && entry.initial_address() != 0
            && entry.len() != 0
        {
            index.push((entry.initial_address(), entry.offset()));
        }
    }
    index.sort_unstable();
    index
}
