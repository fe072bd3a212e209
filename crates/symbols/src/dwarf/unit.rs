//! The functions, inlined calls and lines of one compilation unit.

use std::ops::Range;
use std::path::PathBuf;

use gimli::{DebuggingInformationEntry, Dwarf, UnitOffset};

use super::ranges::{Ranges, Reader};
use crate::text::text;

pub type Unit<'a> = gimli::Unit<Reader<'a>>;

/// A bound on what one unit can make us hold.
const MOST_ROWS: usize = 1 << 24;

pub struct Scope {
    range: Range<u64>,
    depth: isize,
    pub entry: UnitOffset,
    pub is_inlined: bool,
    /// A file's number and a line.
    pub called_from: Option<(u64, u32)>,
}

struct Row {
    address: u64,
    /// A file's number and a line; absent where a run of code ends.
    position: Option<(u32, u32)>,
}

/// Whatever could be read before an error.
#[derive(Default)]
pub struct Contents {
    scopes: Vec<Scope>,
    rows: Vec<Row>,
}

impl Contents {
    pub fn read<'a>(dwarf: &Dwarf<Reader<'a>>, unit: &Unit<'a>) -> Self {
        let mut contents = Self::default();
        let _ = contents.read_scopes(dwarf, unit);
        let _ = contents.read_rows(unit);
        contents.rows.sort_by_key(|row| (row.address, row.position.is_some()));
        contents
    }

    fn read_scopes<'a>(&mut self, dwarf: &Dwarf<Reader<'a>>, unit: &Unit<'a>) -> gimli::Result<()> {
        let mut entries = unit.entries_raw(None)?;
        let (mut ranges, mut is_discarded) = (Ranges::new(dwarf), false);
        while !entries.is_empty() && self.scopes.len() < MOST_ROWS {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let is_inlined = abbreviation.tag() == gimli::DW_TAG_inlined_subroutine;
            if abbreviation.tag() != gimli::DW_TAG_subprogram && (!is_inlined || is_discarded) {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            let mut attributes = Vec::new();
            entries.read_attributes(abbreviation.attributes(), &mut attributes)?;
            let entry = DebuggingInformationEntry::new(abbreviation.tag(), false, attributes, offset);
            let number = |name| entry.attr(name)?.udata_value();
            let called_from =
                number(gimli::DW_AT_call_file).zip(number(gimli::DW_AT_call_line).map(|line| line as u32));
            ranges.of(unit, &entry, |gimli::Range { begin, end }| {
                if !is_inlined {
                    is_discarded = begin == 0;
                }
                if begin != 0 {
                    self.scopes.push(Scope { range: begin..end, depth, entry: offset, is_inlined, called_from });
                }
            });
        }
        Ok(())
    }

    fn read_rows(&mut self, unit: &Unit) -> gimli::Result<()> {
        let Some(program) = unit.line_program.clone() else { return Ok(()) };
        let mut rows = program.rows();
        let mut sequence = Vec::<Row>::new();
        while let Some((_, row)) = rows.next_row()?.filter(|_| self.rows.len() + sequence.len() < MOST_ROWS) {
            // Of several rows for one address, only the last covers any code.
            sequence.pop_if(|last| last.address == row.address());
            let position = (row.file_index() as u32, row.line().map_or(0, |line| line.get() as u32));
            sequence.push(Row { address: row.address(), position: (!row.end_sequence()).then_some(position) });
            if row.end_sequence() && sequence[0].address == 0 {
                sequence.clear();
            } else if row.end_sequence() {
                self.rows.append(&mut sequence);
            }
        }
        Ok(())
    }

    pub fn position_at(&self, address: u64) -> Option<(u64, u32)> {
        let (file, line) = self.rows[..self.rows.partition_point(|row| row.address <= address)].last()?.position?;
        Some((file.into(), line))
    }

    /// Innermost first, up to and including the function that was not inlined.
    pub fn scopes_at(&self, address: u64) -> Vec<&Scope> {
        let mut chain = Vec::<&Scope>::new();
        for scope in self.scopes.iter().filter(|scope| scope.range.contains(&address)) {
            match chain.last() {
                // The linker folded identical functions; stay with the first.
                Some(_) if !scope.is_inlined => break,
                Some(outer) if scope.depth <= outer.depth => {}
                _ => chain.push(scope),
            }
        }
        chain.reverse();
        chain
    }
}

pub fn file_path<'a>(dwarf: &Dwarf<Reader<'a>>, unit: &Unit<'a>, file: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(file)?;
    let string = |value| dwarf.attr_string(unit, value).ok();
    // Directory 0 is the compilation's own. An absolute part replaces those before it.
    let folder = file.directory(header).filter(|_| file.directory_index() != 0).and_then(string);
    let parts = [unit.comp_dir, folder, Some(string(file.path_name())?)];
    Some(parts.iter().flatten().map(|part| text(part)).collect::<PathBuf>().to_string_lossy().into_owned())
}
