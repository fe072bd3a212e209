//! The addresses that an entry covers.

use gimli::{DebuggingInformationEntry, Dwarf, EndianSlice, LittleEndian, Range, Section, Unit};

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// Reads lists of ranges for one pass over some entries. Any number of those may name the same long list, so the pass
/// ends once it has read as many ranges as the lists have bytes.
pub struct Ranges<'d, 'a> {
    dwarf: &'d Dwarf<Reader<'a>>,
    left: usize,
}

impl<'d, 'a> Ranges<'d, 'a> {
    pub fn new(dwarf: &'d Dwarf<Reader<'a>>) -> Self {
        let bytes = dwarf.ranges.debug_ranges().reader().len() + dwarf.ranges.debug_rnglists().reader().len();
        Self { dwarf, left: bytes.max(1 << 16) }
    }

    /// Shows them to `visit`, up to the first that cannot be read.
    pub fn of(
        &mut self,
        unit: &Unit<Reader<'a>>,
        entry: &DebuggingInformationEntry<Reader<'a>>,
        mut visit: impl FnMut(Range),
    ) {
        let list = entry.attr_value(gimli::DW_AT_ranges).map(|value| self.dwarf.attr_ranges(unit, value));
        match list {
            None => {
                self.dwarf.die_ranges(unit, entry).and_then(|mut one| one.next()).into_iter().flatten().for_each(visit)
            }
            // Raw, since `next` would pass over any number of empty ranges uncounted.
            Some(Ok(Some(mut list))) => {
                while self.left > 0
                    && let Ok(Some(raw)) = list.next_raw()
                    && let Ok(range) = list.convert_raw(raw)
                {
                    self.left -= 1;
                    range.into_iter().for_each(&mut visit);
                }
            }
            Some(_) => {}
        }
    }
}
