use std::cell::Cell;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const START: u64 = 0x1000;
const FIRST_ENTRY: usize = 128;
const ROOM: u64 = 4;

/// A recorder with room for four entries that has taken `count`. The last `pending` have not ended.
fn recorder(layout: Layout, count: u64, pending: u64) -> Vec<u8> {
    let size = layout.entry_size();
    let mut bytes = vec![0; FIRST_ENTRY + ROOM as usize * size];
    let mut put = |offset: usize, value: &[u8]| bytes[offset..][..value.len()].copy_from_slice(value);
    let first = START + FIRST_ENTRY as u64;
    let next = if layout.epoch == 0 { count.saturating_sub(ROOM) } else { count } % ROOM;
    let header = [first, first + count.min(ROOM) * size as u64, 0, ROOM, next, count];
    put(recorder::ENABLED, &[1]);
    put(recorder::ENTRIES, &header.map(u64::to_le_bytes).concat());
    for id in 0..count {
        let start = FIRST_ENTRY + (id % ROOM) as usize * size;
        put(start, &id.to_le_bytes());
        let fields = start + layout.epoch;
        for (offset, text) in
            [(entry::PG_NAME, "0"), (entry::PG_DESCRIPTION, ""), (entry::PROFILING_NAME, "nccl:all_reduce")]
        {
            put(
                fields + offset,
                &[START + (fields + offset + 16) as u64, text.len() as u64].map(u64::to_le_bytes).concat(),
            );
            put(fields + offset + 16, text.as_bytes());
        }
        put(fields + entry::COLLECTIVE_SEQ_ID, &(id + 1).to_le_bytes());
        let has_ended = [u8::from(id + pending < count)];
        [entry::RETIRED, entry::HAS_COMPLETED].into_iter().for_each(|offset| put(fields + offset, &has_ended));
    }
    bytes
}

fn layouts() -> [Layout; 2] {
    ["2.8.0", "2.11.0+cu130"].map(|version| Layout::of(version).unwrap())
}

fn ring(memory: &dyn Memory, layout: Layout) -> Result<Ring, Problem> {
    Reader { memory, layout }.ring(START, &mut |_| None)
}

fn still(bytes: &[u8], layout: Layout) -> Result<Ring, Problem> {
    ring(&MemoryCopy { start: START, bytes }, layout)
}

#[test]
fn entries_come_in_order_however_often_the_ring_has_wrapped() {
    for (layout, count) in layouts().into_iter().flat_map(|layout| (1..10).map(move |count| (layout, count))) {
        let ring = still(&recorder(layout, count, 1), layout).unwrap();
        let numbers: Vec<_> = ring.entries.iter().map(|entry| entry.collectives).collect();
        assert_eq!(numbers, (count.saturating_sub(ROOM) + 1..=count).collect::<Vec<_>>());
        assert_eq!((ring.count, ring.oldest_pending, ring.is_overwritten), (count, Some(count - 1), false));
    }
}

#[test]
fn another_layout_is_never_guessed_at() {
    let [old, new] = layouts();
    for count in 1..10 {
        assert_eq!(still(&recorder(old, count, 1), new), Err(Problem::Damaged));
        assert_eq!(still(&recorder(new, count, 1), old), Err(Problem::Damaged));
    }
    assert_eq!(["2.7.1", "2.17.0", "3.11.0", "unknown"].map(Layout::of), [None; 4]);
}

#[test]
fn a_recorder_that_is_off_or_full_of_unfinished_entries_says_so() {
    let layout = layouts()[1];
    assert_eq!(still(&[0; recorder::END], layout), Err(Problem::Off));
    assert!(still(&recorder(layout, 9, 6), layout).unwrap().is_overwritten);
}

#[test]
fn one_that_is_written_while_it_is_read_is_torn() {
    struct Moving(Cell<u64>);
    impl Memory for Moving {
        fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
            let count = self.0.replace(self.0.get() + 1);
            MemoryCopy { start: START, bytes: &recorder(layouts()[1], count, 1) }.read(address, buffer)
        }
    }
    let ring = ring(&Moving(Cell::new(5)), layouts()[1]).unwrap();
    assert!(ring.is_torn && ring.entries.is_empty() && ring.count > 5);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_overwritten_stretch_is_noticed(place in 0..ROOM as usize, fill in 2..=u8::MAX) {
        let layout = layouts()[1];
        let mut bytes = recorder(layout, 6, 2);
        bytes[FIRST_ENTRY + place * layout.entry_size()..][..layout.entry_size() / 4].fill(fill);
        prop_assert_eq!(still(&bytes, layout), Err(Problem::Damaged));
    }

    #[test]
    fn no_word_in_it_makes_the_reader_panic(place: prop::sample::Index, value in prop_oneof![any::<u64>(), 0..9u64, Just(u64::MAX)]) {
        let layout = layouts()[1];
        let mut bytes = recorder(layout, 6, 2);
        *place.get_mut(bytes.as_chunks_mut().0) = value.to_le_bytes();
        prop_assert!(still(&bytes, layout).map_or(true, |ring| ring.entries.len() <= ROOM as usize));
    }
}
