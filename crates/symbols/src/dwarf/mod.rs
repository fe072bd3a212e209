//! Files, lines and inlined calls from DWARF.
//!
//! Only the units that hold an address are parsed. Parsing all of libc's would take longer than a whole dump.

mod ranges;
mod unit;

use std::sync::Arc;

use gimli::{AttributeValue, DebugInfoOffset, Dwarf, DwarfSections, LittleEndian, SectionId, UnitOffset};
use ranges::{Ranges, Reader};
use rustc_hash::{FxHashMap, FxHashSet};
use unit::{Contents, Unit};

use crate::demangle::demangle;
use crate::elf::{Elf, Slice};
use crate::place::Place;
use crate::text::text;

/// How many references are followed to find one name.
const LONGEST_CHAIN: usize = 16;
const CACHED_UNITS: usize = 1024;

struct Sections {
    main: DwarfSections<Option<Slice>>,
    supplement: Option<DwarfSections<Option<Slice>>>,
}

self_cell::self_cell!(
    pub(crate) struct DebugInfo {
        owner: Sections,
        #[not_covariant]
        dependent: Index,
    }
);

impl DebugInfo {
    pub fn load(elf: &Elf, supplement: Option<&Elf>) -> Option<Self> {
        let load = |elf: &Elf| {
            let needed = |id| !matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists | SectionId::DebugMacro);
            DwarfSections::load(|id| Ok::<_, ()>(needed(id).then(|| elf.contents(id.name())).flatten())).ok()
        };
        let sections = Sections { main: load(elf)?, supplement: supplement.and_then(load) };
        Some(Self::new(sections, |sections| Index::new(sections)))
    }

    /// Innermost first; empty where there is no data.
    pub fn places(&mut self, address: u64) -> Vec<Place> {
        self.with_dependent_mut(|_, index| index.places(address).unwrap_or_default())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum File {
    Main,
    Supplement,
}

struct Index<'a> {
    dwarf: Dwarf<Reader<'a>>,
    /// Start, end and unit, sorted.
    ranges: Vec<(u64, u64, usize)>,
    has_all_ranges: bool,
    starts: FxHashMap<File, Vec<usize>>,
    units: FxHashMap<(File, usize), Arc<Unit<'a>>>,
    contents: FxHashMap<usize, Arc<Contents>>,
}

impl<'a> Index<'a> {
    fn new(sections: &'a Sections) -> Self {
        let reader = |slice: &'a Option<Slice>| Reader::new(slice.as_ref().map_or(&[], Slice::bytes), LittleEndian);
        let dwarf = sections.main.borrow_with_sup(sections.supplement.as_ref(), reader);
        let mut ranges = Vec::new();
        let mut headers = dwarf.debug_aranges.headers();
        while let Ok(Some(header)) = headers.next() {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                ranges.push((entry.range().begin, entry.range().end, header.debug_info_offset().0));
            }
        }
        sort_ranges(&mut ranges);
        let (starts, units, contents) = Default::default();
        Self { dwarf, ranges, has_all_ranges: false, starts, units, contents }
    }

    fn file(&self, file: File) -> Option<&Dwarf<Reader<'a>>> {
        if file == File::Main { Some(&self.dwarf) } else { self.dwarf.sup() }
    }

    /// Adds the units that `.debug_aranges` leaves out; clang writes none by default.
    fn find_all_ranges(&mut self) {
        let listed: FxHashSet<_> = self.ranges.iter().map(|range| range.2).collect();
        let (mut headers, mut ranges) = (self.dwarf.units(), Ranges::new(&self.dwarf));
        while let Ok(Some(header)) = headers.next() {
            let offset = header.offset().0;
            if !listed.contains(&offset)
                && let Ok(unit) = self.dwarf.unit(header)
                && let Ok(root) = unit.entry(unit.header.root_offset())
            {
                ranges.of(&unit, &root, |range| self.ranges.push((range.begin, range.end, offset)));
            }
        }
        sort_ranges(&mut self.ranges);
        self.has_all_ranges = true;
    }

    fn unit_at(&mut self, address: u64) -> Option<usize> {
        let before = &self.ranges[..self.ranges.partition_point(|range| range.0 <= address)];
        // Ranges seldom nest, and never deeply.
        let found = before.iter().rev().take(8).find(|range| address < range.1).map(|range| range.2);
        if found.is_some() || self.has_all_ranges {
            return found;
        }
        self.find_all_ranges();
        self.unit_at(address)
    }

    fn unit(&mut self, file: File, offset: usize) -> Option<Arc<Unit<'a>>> {
        if let Some(unit) = self.units.get(&(file, offset)) {
            return Some(unit.clone());
        } else if self.units.len() == CACHED_UNITS {
            self.units.clear();
            self.contents.clear();
        }
        let dwarf = self.file(file)?;
        let unit = Arc::new(dwarf.unit(dwarf.unit_header(DebugInfoOffset(offset)).ok()?).ok()?);
        self.units.insert((file, offset), unit.clone());
        Some(unit)
    }

    fn entry_at(&mut self, file: File, offset: DebugInfoOffset) -> Option<(File, Arc<Unit<'a>>, UnitOffset)> {
        let mut headers = self.file(file)?.units();
        let list = || std::iter::from_fn(|| Some(headers.next().ok()??.offset().0)).collect();
        let starts = self.starts.entry(file).or_insert_with(list);
        let start = *starts[..starts.partition_point(|&start| start <= offset.0)].last()?;
        Some((file, self.unit(file, start)?, UnitOffset(offset.0 - start)))
    }

    fn places(&mut self, address: u64) -> Option<Vec<Place>> {
        let offset = self.unit_at(address)?;
        let unit = self.unit(File::Main, offset)?;
        let contents =
            self.contents.entry(offset).or_insert_with(|| Arc::new(Contents::read(&self.dwarf, &unit))).clone();

        let mut position = contents.position_at(address);
        let mut places = Vec::new();
        let mut push = |index: &Self, function, position: Option<(u64, u32)>| {
            let file = position.and_then(|(file, _)| unit::file_path(&index.dwarf, &unit, file));
            places.push(Place { function, file, line: position.map(|(_, line)| line).filter(|&line| line != 0) });
        };
        for scope in contents.scopes_at(address) {
            let function = self.name(unit.clone(), scope.entry);
            push(self, function, position);
            position = scope.called_from;
            if !scope.is_inlined {
                return Some(places);
            }
        }
        // Assembly, and units whose entries are in a split file, have lines alone.
        push(self, None, position);
        Some(places)
    }

    /// A linkage name if any entry in the chain has one, because it carries the namespace.
    fn name(&mut self, unit: Arc<Unit<'a>>, entry: UnitOffset) -> Option<String> {
        let mut next = Some((File::Main, unit, entry));
        let mut plain = None;
        for _ in 0..LONGEST_CHAIN {
            let Some((file, unit, offset)) = next else { break };
            let Ok(entry) = unit.entry(offset) else { break };
            let string = |name| Some(text(&self.file(file)?.attr_string(&unit, entry.attr_value(name)?).ok()?));
            let linkage = string(gimli::DW_AT_linkage_name).or_else(|| string(gimli::DW_AT_MIPS_linkage_name));
            // In C a linkage name is an internal alias, such as `__GI___libc_read`.
            if let Some(linkage) =
                linkage.filter(|name| name.starts_with("_Z") || name.starts_with("_R") || name.starts_with('$'))
            {
                return Some(demangle(&linkage));
            }
            plain = plain.or_else(|| string(gimli::DW_AT_name));
            next = match entry.attr_value(gimli::DW_AT_abstract_origin).or(entry.attr_value(gimli::DW_AT_specification))
            {
                Some(AttributeValue::UnitRef(offset)) => Some((file, unit.clone(), offset)),
                Some(AttributeValue::DebugInfoRef(offset)) => self.entry_at(file, offset),
                Some(AttributeValue::DebugInfoRefSup(offset)) => self.entry_at(File::Supplement, offset),
                _ => None,
            };
        }
        plain
    }
}

/// Also drops the ranges of code that the linker discarded, which it moves to address zero.
fn sort_ranges(ranges: &mut Vec<(u64, u64, usize)>) {
    ranges.retain(|&(start, end, _)| 0 < start && start < end);
    ranges.sort_unstable();
}
