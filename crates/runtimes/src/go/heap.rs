//! The objects of Go's heap, by the runtime's list of spans.

use std::ops::Range;

use model::Memory;
use python::Pages;

use super::layout::Layout;
use super::program::{Program, words};

const PAGE: u64 = 8192;
const MOST_SPANS: u64 = 1 << 18;

struct Span {
    extent: Range<u64>,
    object_size: u64,
    has_pointers: bool,
    state: u64,
}

pub struct Heap(Vec<Span>);

impl Heap {
    /// `known` is the address of an object that is in use. It tells the true list from what looks like it.
    pub fn read(program: &Program, layout: &Layout, known: u64) -> Option<Self> {
        let (fields, memory) = (layout.span.as_ref()?, Pages::new(program.memory));
        let span = |address: u64| {
            let record = memory.bytes(address, fields.size as usize)?;
            let (start, pages) = (fields.start.of(&record), fields.pages.of(&record));
            let span = Span {
                extent: start..start.checked_add(pages.checked_mul(PAGE)?)?,
                object_size: fields.object_size.of(&record),
                has_pointers: fields.class.is_none_or(|class| class.of(&record) & 1 == 0),
                state: fields.state.of(&record),
            };
            (start > 0 && start % PAGE == 0 && (1..1 << 28).contains(&pages)).then_some(span)
        };
        let lists = [&program.bss, &program.plain_bss].into_iter().flat_map(|it| program.slices_in(it, 2 * MOST_SPANS));
        lists.filter(|list| memory.u64(list.start).and_then(span).is_some()).take(4).find_map(|list| {
            let mut spans: Vec<_> = words(program.memory, list).into_iter().filter_map(span).collect();
            // Dead spans keep their old addresses, and have the state zero.
            let in_use = spans.iter().find(|span| span.extent.contains(&known) && span.state != 0)?.state;
            spans.retain(|span| span.state == in_use && span.object_size > 0);
            spans.sort_unstable_by_key(|span| span.extent.start);
            Some(Self(spans))
        })
    }

    /// With whether it may hold pointers.
    pub fn object_at(&self, address: u64) -> Option<(Range<u64>, bool)> {
        let span = self.0.get(self.0.partition_point(|span| span.extent.start <= address).checked_sub(1)?)?;
        let start = address - (address - span.extent.start) % span.object_size;
        span.extent.contains(&address).then(|| (start..start.saturating_add(span.object_size), span.has_pointers))
    }
}
