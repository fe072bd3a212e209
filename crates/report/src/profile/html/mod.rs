//! A flame graph to zoom, search and filter.

use std::io::{self, Write};
use std::ops::Range;

use analysis::profile::{CallTree, Ranks, Weights};
use model::profile::{Kind, Profile, Sample, Unit};
use model::recording::put_number;
use rustc_hash::FxHashMap;
use serde_json::json;

use super::{colour, words};
use crate::page::Page;

/// The slices of the time strip: a selection is made of whole ones.
const SLICES: u64 = 1000;
const MOST_VANISHED: usize = 6;

/// The threads that the page cannot tell apart: those of one label, in one rank or process.
#[derive(Default)]
struct Lanes {
    groups: Vec<String>,
    /// A thread label and a group.
    all: Vec<(u32, u32)>,
    /// The lane of each thread, for the profile and then the base.
    of_threads: Vec<Vec<u32>>,
}

type Row = ((u32, u32), Weights);

pub fn write(out: &mut dyn Write, profile: &Profile, base: Option<&Profile>, tree: &CallTree) -> io::Result<()> {
    Page {
        title: &words::title(profile),
        style: include_str!("page.css"),
        body: include_str!("page.html"),
        data: &data(profile, base, tree),
        script: concat!(
            include_str!("data.js"),
            include_str!("tree.js"),
            include_str!("words.js"),
            include_str!("draw.js"),
            include_str!("view.js"),
            include_str!("page.js"),
        ),
    }
    .write(out)
}

/// A JSON header and then columns of numbers, as data.js reads them.
fn data(profile: &Profile, base: Option<&Profile>, by_function: &CallTree) -> Vec<u8> {
    let by_line = by_function.by_line(profile);
    let tree = by_line.as_ref().unwrap_or(by_function);
    let profiles: Vec<&Profile> = [Some(profile), base].into_iter().flatten().collect();
    let lanes = lanes(&profiles, tree);
    let mut rows = FxHashMap::<_, Weights>::default();
    for (side, profile) in profiles.iter().enumerate() {
        for (thread, stack, weight) in profile.totals() {
            let row = rows.entry((tree.node(side, stack), lanes.of_threads[side][thread.0 as usize])).or_default();
            *(if side == 0 { &mut row.now } else { &mut row.base }) += weight;
        }
    }
    let mut rows: Vec<Row> = rows.into_iter().collect();
    rows.sort_unstable_by_key(|row| row.0);
    let axis = Axis::of(profile);
    let base_slices = base.map_or(0, |base| axis.shared_with(base));
    let cells = [(0, Some(profile)), (1, base.filter(|_| base_slices > 0))].map(|(side, profile)| {
        let key = |it: &Sample| (tree.node(side, it.stack), lanes.of_threads[side][it.thread.0 as usize]);
        let row_of = |sample: &Sample| rows.binary_search_by_key(&key(sample), |row| row.0).ok();
        profile.map(|profile| cells(profile, &axis, row_of)).unwrap_or_default()
    });

    let kind = |kind| colour::LEGEND.iter().position(|&(known, _)| Some(known) == kind);
    let labels = tree.labels.iter().map(|it| (&it.text, kind(it.kind), colour::tint_of(it), &it.origin, &it.line));
    let (measure, ranks) = (&profile.measure, Ranks::compare(profile, by_function));
    let compared = words::base(measure, tree).map(|sentence| sentence.replacen('C', "c", 1));
    let facts = [Some(words::extent(profile)), words::completeness_of(profile), compared];
    let of_base = base.iter().flat_map(|base| &base.quality.notices);
    let notices = profile.quality.notices.iter().chain(of_base).cloned().collect();
    let vanished = if base.is_some() { tree.vanished() } else { Vec::new() };
    // What matters of work on a device, or of memory, is the line that asked for it.
    let opens_with_lines = measure.unit == Unit::Bytes || tree.labels.iter().any(|label| label.kind == Some(Kind::Gpu));
    let slow = crate::slow::of(profile, by_function);
    let ranks = ranks.filter(|ranks| ranks.straggler.is_some() || !crate::slow::has_straggler(slow.as_ref()));
    let of_ranks = ranks.map(|ranks| words::verdict(profile, by_function, &ranks));
    let header = json!({
        "facts": facts.into_iter().flatten().collect::<Vec<_>>().join("; "),
        "caveats": ([words::gaps(&profile.quality), notices].concat()),
        "verdict": slow.iter().flat_map(crate::slow::lines).chain(of_ranks.into_iter().flatten()).collect::<Vec<_>>(),
        "measure": {
            "unit": measure.unit,
            "subject": measure.subject,
            "nanoseconds": measure.nanoseconds(),
            "decimals": measure.decimals,
        },
        "span": [profile.span().start, profile.span().end],
        "slices": axis.slices,
        "thinned": profiles.iter().any(|profile| profile.timeline().is_thinned()),
        "base": base.is_some(),
        "baseSlices": base_slices,
        "vanished": vanished.iter().take(MOST_VANISHED).map(|it| (it.label, it.total.base)).collect::<Vec<_>>(),
        "vanishedCount": vanished.len(),
        "opensWithLines": opens_with_lines && by_line.is_some(),
        "kinds": colour::LEGEND.map(|(kind, name)| (name, colour::tint(Some(kind)))),
        "labels": labels.collect::<Vec<_>>(),
        "groups": lanes.groups,
        "lanes": lanes.all,
    });
    let header = header.to_string();
    let mut data = Vec::new();
    put_number(&mut data, header.len() as u64);
    data.extend(header.as_bytes());
    put_column(&mut data, tree.nodes.iter().map(|node| node.label.into()));
    put_column(&mut data, tree.nodes.iter().enumerate().map(|(index, node)| index as u64 - u64::from(node.parent)));
    put_rising(&mut data, rows.iter().map(|((node, _), _)| *node));
    put_column(&mut data, rows.iter().map(|((_, lane), _)| (*lane).into()));
    put_column(&mut data, rows.iter().map(|(_, weights)| weights.now));
    put_column(&mut data, rows.iter().map(|(_, weights)| weights.base));
    for cells in &cells {
        put_rising(&mut data, cells.iter().map(|&(row, ..)| row));
        put_column(&mut data, cells.iter().map(|&(_, slice, _)| slice.into()));
        put_column(&mut data, cells.iter().map(|&(.., weight)| weight));
    }
    data
}

fn lanes(profiles: &[&Profile], tree: &CallTree) -> Lanes {
    let mut lanes = Lanes::default();
    let (mut group_ids, mut lane_ids) = (FxHashMap::default(), FxHashMap::default());
    for (side, profile) in profiles.iter().enumerate() {
        let threads = profile.threads.iter().zip(0..).map(|(thread, id)| {
            let process = &profile.processes[thread.process.0 as usize];
            let name = match process.rank {
                Some(rank) => format!("rank {rank}"),
                // The same program has another pid in the base.
                None if profiles.len() > 1 => process.name.clone(),
                None => format!("{} {} {}", process.name, process.pid, process.host),
            };
            let group = *group_ids.entry(name).or_insert_with_key(|name| {
                lanes.groups.push(name.clone());
                lanes.groups.len() as u32 - 1
            });
            let label = tree.thread_label(side, model::profile::ThreadId(id));
            *lane_ids.entry((label, group)).or_insert_with(|| {
                lanes.all.push((label, group));
                lanes.all.len() as u32 - 1
            })
        });
        let threads = threads.collect();
        lanes.of_threads.push(threads);
    }
    lanes
}

/// The slices of the strip, which are the profile's and serve the base too.
struct Axis {
    span: Range<u64>,
    slices: u64,
}

impl Axis {
    fn of(profile: &Profile) -> Self {
        // A slice shorter than the sampling period would often be empty.
        let shortest_us = profile.measure.period_ns.map_or(1, |period| period.div_ceil(250).max(1));
        Self { span: profile.span(), slices: (profile.span_us() / shortest_us).clamp(profile.span_us().min(1), SLICES) }
    }

    fn slice(&self, time_us: u64) -> Option<u64> {
        let since = time_us.checked_sub(self.span.start).filter(|_| self.slices > 0 && time_us <= self.span.end)?;
        let slice = u128::from(since) * u128::from(self.slices) / u128::from(self.span.end - self.span.start);
        Some((slice as u64).min(self.slices - 1))
    }

    /// How many of the slices the base has too.
    fn shared_with(&self, base: &Profile) -> u64 {
        let last = self.slice(base.span().end.min(self.span.end)).filter(|_| base.span().start == self.span.start);
        last.filter(|_| base.span_us() > 0).map_or(0, |last| last + 1)
    }
}

/// The weight of each row in each slice of time, in order of row. `row_of` finds a sample's.
fn cells(profile: &Profile, axis: &Axis, row_of: impl Fn(&Sample) -> Option<usize>) -> Vec<(u32, u32, u64)> {
    let samples = profile.timeline().samples().iter();
    let samples = samples.filter_map(|it| Some((row_of(it)? as u32, axis.slice(it.time_us)? as u32, it.weight)));
    let mut cells: Vec<_> = samples.collect();
    cells.sort_unstable();
    cells.dedup_by(|next, kept| {
        let same = (next.0, next.1) == (kept.0, kept.1);
        kept.2 = kept.2.saturating_add(if same { next.2 } else { 0 });
        same
    });
    cells
}

fn put_column(data: &mut Vec<u8>, numbers: impl ExactSizeIterator<Item = u64>) {
    put_number(data, numbers.len() as u64);
    numbers.for_each(|number| put_number(data, number));
}

/// A column that never falls, as its steps.
fn put_rising(data: &mut Vec<u8>, numbers: impl ExactSizeIterator<Item = u32>) {
    let mut last = 0;
    put_column(data, numbers.map(|number| (number - std::mem::replace(&mut last, number)).into()));
}
