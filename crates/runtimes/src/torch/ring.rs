//! Choosing what to keep of a Flight Recorder's entries, from memory or from a dump.

use std::borrow::Cow;

use compact_str::CompactString;
use rustc_hash::FxHashMap;

use super::evidence::{Entry, Ring, State};

const PENDING_COLLECTIVES: usize = 8;
const PENDING_TRANSFERS: usize = 64;
const ENDED: usize = 4;
const MOST_KEPT: usize = 1024;
/// A queue is known by its start, so only that many of a group's pending entries keep their calling frames.
const WITH_FRAMES: usize = 2;
pub const MOST_TENSORS: usize = 64;
pub const MOST_DIMENSIONS: usize = 64;
pub const MOST_FRAMES: usize = 256;

/// The part of an entry that is quick to read.
#[derive(Clone, Debug, Default)]
pub struct Head<'a> {
    pub id: u64,
    /// Tells a group from an earlier one of its name.
    pub group_id: u64,
    pub group: Cow<'a, str>,
    pub label: Cow<'a, str>,
    pub name: Cow<'a, str>,
    pub collectives: u64,
    pub transfers: u64,
    pub is_transfer: bool,
    pub created_ns: u64,
    pub timeout_ms: u64,
    pub is_retired: bool,
    pub is_completed: bool,
}

/// The entry that closes a batch of operations, and is the only one of them that is ever retired.
pub fn closes_batch(name: &str) -> bool {
    name.ends_with(":coalesced")
}

/// `heads` are the oldest first. `complete` adds the tensors to the entry at a place, and its frames if asked to.
pub fn summarise(heads: &[Head], mut complete: impl FnMut(usize, &mut Entry, bool)) -> Ring {
    let states = states(heads);
    let latest: FxHashMap<_, _> = heads.iter().map(|head| (&*head.group, head.group_id)).collect();
    let current = || heads.iter().enumerate().filter(|(_, head)| latest[&*head.group] == head.group_id);
    let is_open = |at: usize| matches!(states[at], State::Pending | State::Failed);

    // For each entry that is kept, whether with its frames.
    let mut kept = std::collections::BTreeMap::new();
    let mut counts = FxHashMap::<_, usize>::default();
    let mut count = |key| *counts.entry(key).and_modify(|count| *count += 1).or_insert(1);
    for (at, head) in current().filter(|&(at, _)| is_open(at)) {
        let place = count((&*head.group, true, head.is_transfer));
        if place <= if head.is_transfer { PENDING_TRANSFERS } else { PENDING_COLLECTIVES } && kept.len() < MOST_KEPT {
            kept.insert(at, place <= WITH_FRAMES);
        }
    }
    let mut has_last = rustc_hash::FxHashSet::default();
    for (at, head) in current().rev() {
        let is_last = has_last.insert(&*head.group);
        let is_recent = !is_open(at) && !head.is_transfer && count((&*head.group, false, false)) <= ENDED;
        if (is_last || is_recent) && kept.len() < 2 * MOST_KEPT {
            kept.entry(at).or_insert(is_last && states[at] == State::Retired);
        }
    }
    let entry = |(at, with_frames): (usize, bool)| {
        let head = &heads[at];
        let mut entry = Entry {
            id: head.id,
            group: CompactString::new(&head.group),
            label: CompactString::new(&head.label),
            name: CompactString::new(&head.name),
            collectives: head.collectives,
            transfers: head.transfers,
            state: states[at],
            created_ms: head.created_ns / 1_000_000,
            timeout_ms: head.timeout_ms,
            ..Entry::default()
        };
        complete(at, &mut entry, with_frames);
        entry
    };
    let oldest_pending = current().find(|&(at, _)| is_open(at));
    Ring {
        count: heads.last().map_or(0, |head| head.id.saturating_add(1)),
        oldest_pending: oldest_pending.map(|(_, head)| head.id),
        is_overwritten: oldest_pending.is_some_and(|(at, head)| at == 0 && head.id > 0 && heads.len() > 1),
        usual_pause_ms: usual_pause_ms(heads),
        entries: kept.into_iter().map(entry).collect(),
        ..Ring::default()
    }
}

fn states(heads: &[Head]) -> Vec<State> {
    let reports_success = heads.iter().any(|head| head.is_completed);
    // For each group, going back in time: the last batch, and whether a later collective has completed.
    let mut later = FxHashMap::<u64, (Option<(u64, u64, State)>, bool)>::default();
    let state = |head: &Head| {
        let (batch, has_gone_on) = later.entry(head.group_id).or_default();
        let batch_state = batch.filter(|it| (it.0, it.1) == (head.collectives, head.transfers)).map(|it| it.2);
        let state = match (head.is_completed, head.is_retired) {
            (true, _) => State::Completed,
            (false, true) if reports_success && !*has_gone_on => State::Failed,
            (false, true) => State::Retired,
            // The start of a batch whose end was never recorded.
            (false, false) if *has_gone_on && !head.is_transfer && is_queued(&head.name) => State::Completed,
            (false, false) => batch_state.unwrap_or(State::Pending),
        };
        if closes_batch(&head.name) {
            *batch = Some((head.collectives, head.transfers, state));
        }
        *has_gone_on |= head.is_completed && !head.is_transfer && !closes_batch(&head.name);
        state
    };
    let mut states: Vec<_> = heads.iter().rev().map(state).collect();
    states.reverse();
    states
}

/// Whether the back end of this entry runs its operations on a device's streams, and not on threads of the host.
pub fn is_queued(name: &str) -> bool {
    name.split(':').next().is_some_and(|backend| backend.contains("ccl"))
}

/// The second longest gap between two entries. Those around a group's first say only how long it took to set up.
fn usual_pause_ms(heads: &[Head]) -> u64 {
    let is_first = |head: &Head| if head.is_transfer { head.transfers <= 1 } else { head.collectives <= 1 };
    let pairs = heads.windows(2).filter(|pair| !pair.iter().any(is_first));
    let gaps = pairs.map(|pair| pair[1].created_ns.saturating_sub(pair[0].created_ns) / 1_000_000);
    gaps.fold((0, 0), |(longest, second), gap| (gap.max(longest), gap.min(longest).max(second))).1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A name, the two counts, whether it has ended, and the second in which it was called.
    fn ring(entries: &[(&'static str, u64, u64, bool, u64)]) -> Ring {
        let head =
            |(id, &(name, collectives, transfers, has_ended, second)): (usize, &(&'static str, _, _, _, u64))| Head {
                id: id as u64,
                name: name.into(),
                is_transfer: name.contains(' '),
                is_retired: has_ended,
                is_completed: has_ended,
                created_ns: second * 1_000_000_000,
                collectives,
                transfers,
                ..Head::default()
            };
        summarise(&entries.iter().enumerate().map(head).collect::<Vec<_>>(), |_, _, _| {})
    }

    #[test]
    fn the_parts_of_a_batch_end_with_it() {
        let batch =
            |number, has_ended| [("nccl:send 0->1", 0, number, false, 0), ("nccl:coalesced", 0, number, has_ended, 0)];
        assert_eq!(ring(&batch(1, true)).oldest_pending, None);
        assert_eq!(ring(&[batch(1, true), batch(2, false)].concat()).oldest_pending, Some(2));
    }

    #[test]
    fn a_long_queue_keeps_its_start_and_its_end() {
        let queue: Vec<_> = (1..=500).map(|number| ("nccl:all_reduce", number, 0, number <= 100, 0)).collect();
        let kept: Vec<_> = ring(&queue).entries.iter().map(|entry| entry.collectives).collect();
        assert_eq!(kept, (97..=108).chain([500]).collect::<Vec<_>>());
    }

    #[test]
    fn a_pause_is_usual_once_it_has_come_twice_after_the_start() {
        let pause = |seconds: &[u64]| {
            let entries = (1..).zip(seconds).map(|(number, &second)| ("gloo:all_reduce", number, 0, true, second));
            ring(&entries.collect::<Vec<_>>()).usual_pause_ms
        };
        assert_eq!([pause(&[0, 9, 9, 14]), pause(&[0, 9, 12, 17])], [0, 3000]);
    }
}
