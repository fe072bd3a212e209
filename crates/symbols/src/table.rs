//! ELF symbol tables.

use std::cmp::Reverse;
use std::sync::OnceLock;

use object::elf::{self, Dyn64, FileHeader64, Sym64};
use object::read::elf::{GnuHashTable, HashTable};
use object::{LittleEndian as LE, pod};

use crate::elf::{Elf, SegmentKind, Slice};
use crate::text::{string_at, text};

/// How far a symbol without a size is taken to reach, at most.
const UNSIZED_REACH: u64 = 1 << 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// As the file has it, mangled.
    pub name: String,
    pub address: u64,
    pub size: u64,
}

pub(crate) struct SymbolTable {
    entries: Slice,
    strings: Slice,
    /// It lists local functions too, so nothing unnamed lies between two of its symbols.
    is_full: bool,
    index: OnceLock<Index>,
}

impl SymbolTable {
    pub fn full(elf: &Elf) -> Option<Self> {
        Some(Self::new(elf.contents(".symtab")?, elf.contents(".strtab")?, true))
    }

    /// MiniDebugInfo leaves out whatever `.dynsym` has.
    pub fn partial(elf: &Elf) -> Option<Self> {
        Self::full(elf).map(|table| Self { is_full: false, ..table })
    }

    /// The exported symbols. `bias` is for an image copied from memory, where the loader has relocated the pointers.
    pub fn dynamic(elf: &Elf, bias: u64) -> Option<Self> {
        if let (Some(entries), Some(strings)) = (elf.contents(".dynsym"), elf.contents(".dynstr")) {
            return Some(Self::new(entries, strings, false));
        }
        let segment = elf.segments.iter().find(|segment| segment.kind == SegmentKind::Dynamic)?;
        let tags = array_of::<Dyn64<LE>>(elf.loaded_bytes(segment.address)?);
        let table = |wanted| {
            let mut tags = tags.iter().take_while(|tag| tag.d_tag.get(LE) != elf::DT_NULL);
            let address = tags.find(|tag| tag.d_tag.get(LE) == wanted)?.d_val.get(LE);
            elf.loaded_from(address).or_else(|| elf.loaded_from(address.wrapping_sub(bias)))
        };
        let count = match table(elf::DT_GNU_HASH) {
            Some(hash) => GnuHashTable::<FileHeader64<LE>>::parse(LE, hash.bytes()).ok()?.symbol_table_length(LE)?,
            None => HashTable::<FileHeader64<LE>>::parse(LE, table(elf::DT_HASH)?.bytes()).ok()?.symbol_table_length(),
        };
        let mut entries = table(elf::DT_SYMTAB)?;
        entries.range.end = entries.range.end.min(entries.range.start + count as usize * size_of::<Sym64<LE>>());
        Some(Self::new(entries, table(elf::DT_STRTAB)?, false))
    }

    fn new(entries: Slice, strings: Slice, is_full: bool) -> Self {
        Self { entries, strings, is_full, index: OnceLock::new() }
    }

    fn entries(&self) -> &[Sym64<LE>] {
        array_of(self.entries.bytes())
    }

    fn name(&self, entry: &Sym64<LE>) -> &[u8] {
        let name = string_at(self.strings.bytes(), entry.st_name.get(LE) as usize).unwrap_or_default();
        // A version, as in `pthread_cond_wait@@GLIBC_2.3.2`.
        name.split(|&byte| byte == b'@').next().unwrap_or(name)
    }

    fn symbol(&self, entry: &Sym64<LE>) -> Option<Symbol> {
        let name = Some(self.name(entry)).filter(|name| !name.is_empty())?;
        Some(Symbol { name: text(name), address: entry.st_value.get(LE), size: entry.st_size.get(LE) })
    }

    /// The function whose extent holds the address. Failing that, one of size 0 that the address follows directly.
    pub fn function_at(&self, address: u64) -> Option<Symbol> {
        let entries = self.entries();
        let index = self.index.get_or_init(|| Index::new(entries));
        let before = |bucket| {
            let near = index.bucket(bucket).filter_map(|position| entries.get(position));
            near.filter(|entry| entry.st_value.get(LE) <= address && !self.is_marker(entry))
        };
        let distance = |entry: &Sym64<LE>| address.wrapping_sub(entry.st_value.get(LE));
        let best = |entry: &&Sym64<LE>| (Reverse(distance(entry)), entry.st_size.get(LE) > 0, self.preference(entry));

        let bucket = index.bucket_of(address)?;
        let holding = before(bucket).filter(|entry| distance(entry) < entry.st_size.get(LE));
        let entry = holding.max_by_key(best).or_else(|| {
            let first = index.bucket_of(address.saturating_sub(UNSIZED_REACH)).unwrap_or(0);
            let nearest = (first..=bucket).rev().find_map(|bucket| before(bucket).max_by_key(best))?;
            (nearest.st_size.get(LE) == 0 && (self.is_full || distance(nearest) == 0)).then_some(nearest)
        })?;
        self.symbol(entry)
    }

    /// On arm64, `$x` and `$d` mark where instructions and data begin.
    fn is_marker(&self, entry: &Sym64<LE>) -> bool {
        entry.st_type() == elf::STT_NOTYPE
            && matches!(self.name(entry), [b'$', b'x' | b'd'] | [b'$', b'x' | b'd', b'.', ..])
    }

    /// Among aliases, the one that a programmer would have written: `read`, not `__GI___libc_read`.
    fn preference(&self, entry: &Sym64<LE>) -> impl Ord + use<> {
        let name = self.name(entry);
        let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
        // Of glibc's pairs, these are the relics.
        let is_relic = matches!(name, b"cfree" | b"gsignal" | b"ssignal" | b"llseek");
        (!is_relic, Reverse(underscores), entry.st_bind() != elf::STB_LOCAL, Reverse(name.len()))
    }

    pub fn object_at(&self, address: u64) -> Option<Symbol> {
        let holds = |entry: &&Sym64<LE>| address.wrapping_sub(entry.st_value.get(LE)) < entry.st_size.get(LE);
        let mut objects = self.entries().iter().filter(|entry| is_defined(entry) && entry.st_type() == elf::STT_OBJECT);
        self.symbol(objects.find(holds)?)
    }

    pub fn objects_beginning(&self, prefix: &str) -> Vec<Symbol> {
        let objects = self.entries().iter().filter(|entry| is_defined(entry) && entry.st_type() == elf::STT_OBJECT);
        objects
            .filter(|entry| self.name(entry).starts_with(prefix.as_bytes()))
            .filter_map(|it| self.symbol(it))
            .collect()
    }

    pub fn named(&self, name: &str) -> Option<Symbol> {
        let strings = self.strings.bytes();
        let matches = |entry: &&Sym64<LE>| {
            let rest = strings.get(entry.st_name.get(LE) as usize..).and_then(|s| s.strip_prefix(name.as_bytes()));
            matches!(rest, Some([0 | b'@', ..])) && is_defined(entry)
        };
        self.symbol(self.entries().iter().find(matches)?)
    }
}

fn array_of<T: pod::Pod>(bytes: &[u8]) -> &[T] {
    pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(array, _)| array)
}

fn is_defined(entry: &Sym64<LE>) -> bool {
    !matches!(entry.st_shndx.get(LE), elf::SHN_UNDEF | elf::SHN_ABS) && entry.st_value.get(LE) != 0
}

/// Symbols chained by the ranges of addresses that they touch. Unlike a sort, making it takes one pass, which
/// matters when a dump wants thirty names from half a million.
#[derive(Default)]
struct Index {
    base: u64,
    shift: u32,
    /// For each range, one more than the position of its first link; 0 for none.
    heads: Vec<u32>,
    /// A symbol's position in the table, and the next link as in `heads`.
    links: Vec<(u32, u32)>,
}

impl Index {
    fn new(entries: &[Sym64<LE>]) -> Self {
        // Assembly functions often have no type.
        let is_code = |entry: &Sym64<LE>| {
            is_defined(entry) && matches!(entry.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE)
        };
        let extents =
            entries.iter().zip(0..u32::MAX / 8).filter(|(entry, _)| is_code(entry)).map(|(entry, position)| {
                let start = entry.st_value.get(LE);
                (position, start, start.saturating_add(entry.st_size.get(LE).min(u32::MAX.into()).saturating_sub(1)))
            });
        let (base, last) = extents.clone().fold((u64::MAX, 0), |(low, high), e| (low.min(e.1), high.max(e.2)));
        let Some(span) = last.checked_sub(base) else { return Self::default() };
        let shift = (span / (entries.len() as u64 / 8 + 1)).max(256).ilog2();
        let heads = vec![0; ((span.saturating_add(UNSIZED_REACH)) >> shift) as usize + 1];
        let mut index = Self { base, shift, links: Vec::with_capacity(entries.len() + heads.len()), heads };
        // Only symbols that overlap on purpose come near this.
        let most_links = 4 * index.links.capacity();
        // A file that is written over meanwhile has other extents this time.
        for (position, start, last) in extents.filter(|extent| base <= extent.1 && extent.2 <= last) {
            let buckets = ((start - base) >> shift) as usize..=((last - base) >> shift) as usize;
            for bucket in buckets.take(most_links.saturating_sub(index.links.len()).max(1)) {
                index.links.push((position, index.heads[bucket]));
                index.heads[bucket] = index.links.len() as u32;
            }
        }
        index
    }

    fn bucket_of(&self, address: u64) -> Option<usize> {
        Some((address.checked_sub(self.base)? >> self.shift) as usize).filter(|&bucket| bucket < self.heads.len())
    }

    fn bucket(&self, bucket: usize) -> impl Iterator<Item = usize> {
        let link = |number: u32| self.links.get((number as usize).checked_sub(1)?);
        std::iter::successors(link(self.heads[bucket]), move |&&(_, next)| link(next)).map(|link| link.0 as usize)
    }
}
