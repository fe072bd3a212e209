//! Sums over GPU traces and memory snapshots.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use model::gpu::{Allocation, Call, MemorySnapshot, Trace};
use rustc_hash::FxHashMap;

/// All the runs of one kernel, or of one kind of copy.
pub struct Total<'a> {
    pub name: &'a str,
    pub runs: u64,
    pub time_ns: u64,
    /// At least half of that time is only approximate.
    pub approximate: bool,
    /// The call of its longest run.
    pub longest: &'a Call,
}

/// Longest first.
pub fn totals(trace: &Trace) -> Vec<Total<'_>> {
    let mut totals = FxHashMap::default();
    for (call, run) in trace.runs() {
        let (name, length_ns) = (call.work_name(), run.end_ns - run.start_ns);
        let first = || (Total { name, runs: 0, time_ns: 0, approximate: false, longest: call }, 0, 0u64);
        let (total, longest_ns, approximate_ns) = totals.entry(name).or_insert_with(first);
        total.runs += 1;
        total.time_ns = total.time_ns.saturating_add(length_ns);
        *approximate_ns = approximate_ns.saturating_add(if run.approximate { length_ns } else { 0 });
        total.approximate = *approximate_ns > 0 && *approximate_ns >= total.time_ns / 2;
        if length_ns > *longest_ns {
            (*longest_ns, total.longest) = (length_ns, call);
        }
    }
    let mut totals: Vec<_> = totals.into_values().map(|(total, ..)| total).collect();
    totals.sort_by_key(|total| (Reverse(total.time_ns), total.name));
    totals
}

/// How one device spent the time from its first traced work to its last.
#[derive(Default)]
pub struct Activity<'a> {
    pub busy_ns: u64,
    pub idle_ns: u64,
    /// Longest first.
    pub gaps: Vec<Gap<'a>>,
}

/// A time when no stream of the device ran anything.
pub struct Gap<'a> {
    pub start_ns: u64,
    pub length_ns: u64,
    pub next: &'a Call,
}

pub fn activity(trace: &Trace) -> BTreeMap<i32, Activity<'_>> {
    let mut runs: Vec<_> = trace.runs().collect();
    runs.sort_by_key(|(call, run)| (call.device, run.start_ns));
    let of_device = |runs: &[_]| {
        let (mut activity, mut busy_until) = (Activity::default(), None);
        for &(next, model::gpu::Run { start_ns, end_ns, .. }) in runs {
            let from = busy_until.unwrap_or(start_ns);
            if start_ns > from {
                activity.idle_ns += start_ns - from;
                activity.gaps.push(Gap { start_ns: from, length_ns: start_ns - from, next });
            }
            activity.busy_ns += end_ns.saturating_sub(from.max(start_ns));
            busy_until = Some(from.max(end_ns));
        }
        activity.gaps.sort_by_key(|gap| Reverse(gap.length_ns));
        activity
    };
    runs.chunk_by(|a, b| a.0.device == b.0.device).map(|runs| (runs[0].0.device, of_device(runs))).collect()
}

/// What one stack holds, or how much more than it did.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Holding {
    pub stack: u32,
    pub bytes: i64,
    pub allocations: i64,
}

/// Greatest first.
pub fn holdings(snapshot: &MemorySnapshot) -> Vec<Holding> {
    difference(&snapshot.allocations, &[])
}

/// The stacks whose holdings changed during the history, greatest growth first.
pub fn growth(snapshot: &MemorySnapshot) -> Option<Vec<Holding>> {
    Some(difference(&snapshot.allocations, &snapshot.history.as_ref()?.before))
}

fn difference(now: &[Allocation], before: &[Allocation]) -> Vec<Holding> {
    let mut holdings = FxHashMap::default();
    for (allocations, sign) in [(now, 1), (before, -1)] {
        for &Allocation { stack, bytes, .. } in allocations {
            let holding = holdings.entry(stack).or_insert(Holding { stack, ..Holding::default() });
            holding.bytes = holding.bytes.saturating_add((bytes as i64).saturating_mul(sign));
            holding.allocations += sign;
        }
    }
    let mut holdings: Vec<_> = holdings.into_values().filter(|holding| holding.bytes != 0).collect();
    holdings.sort_by_key(|holding| (Reverse(holding.bytes), holding.stack));
    holdings
}
