//! One page that needs nothing else: a flame graph to zoom, search and filter.
//!
//! Names reach the page only inside its packed data, and its script shows them only as text.

use std::io::{self, Write};

use analysis::profile::{CallTree, Ranks, Weights};
use base64::Engine;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use model::profile::{Profile, Unit};
use model::recording::put_number;
use rustc_hash::FxHashMap;
use serde_json::json;

use super::{colour, svg, words};

/// The slices of the time strip: a selection is made of whole ones.
const SLICES: u64 = 1000;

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
    let mut packed = ZlibEncoder::new(Vec::new(), Compression::new(3));
    packed.write_all(&data(profile, base, tree))?;
    write!(
        out,
        include_str!("page.html"),
        title = svg::markup(&words::title(profile)),
        style = include_str!("page.css"),
        data = base64::engine::general_purpose::STANDARD.encode(packed.finish()?),
        script = concat!(include_str!("data.js"), include_str!("page.js")),
    )
}

/// A JSON header and then columns of numbers, as data.js reads them.
fn data(profile: &Profile, base: Option<&Profile>, tree: &CallTree) -> Vec<u8> {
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
    // A slice shorter than the sampling period would often be empty.
    let shortest_us = profile.measure.period_ns.map_or(1, |period| period.div_ceil(250).max(1));
    let slices = (profile.span_us() / shortest_us).clamp(profile.span_us().min(1), SLICES);
    let cells = cells(profile, tree, &lanes, &rows, slices);

    let kind = |kind| colour::LEGEND.iter().position(|&(known, _)| Some(known) == kind);
    let labels = tree.labels.iter().map(|label| (&label.text, kind(label.kind), colour::tint_of(label), &label.origin));
    let ranks = Ranks::compare(profile, tree);
    let header = json!({
        "facts": ([words::extent(profile)].into_iter().chain(words::completeness_of(profile)).collect::<Vec<_>>().join("; ")),
        "caveats": ([words::gaps(&profile.quality), profile.quality.notices.clone()].concat()),
        "verdict": ranks.map(|ranks| words::verdict(profile, tree, &ranks)).unwrap_or_default(),
        "nanoseconds": profile.measure.nanoseconds(),
        "bytes": profile.measure.unit == Unit::Bytes,
        "span": [profile.span().start, profile.span().end],
        "slices": slices,
        "thinned": profile.timeline().is_thinned(),
        "hasBase": base.is_some(),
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
    put_rising(&mut data, cells.iter().map(|&(row, ..)| row));
    put_column(&mut data, cells.iter().map(|&(_, slice, _)| slice.into()));
    put_column(&mut data, cells.iter().map(|&(.., weight)| weight));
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

/// The weight of each row in each slice of time, in order of row.
fn cells(profile: &Profile, tree: &CallTree, lanes: &Lanes, rows: &[Row], slices: u64) -> Vec<(u32, u32, u64)> {
    let samples = profile.timeline().samples().iter().filter(|_| slices > 0).filter_map(|sample| {
        let key = (tree.node(0, sample.stack), lanes.of_threads[0][sample.thread.0 as usize]);
        let since = u128::from(sample.time_us.saturating_sub(profile.span().start));
        let slice = (since * u128::from(slices) / u128::from(profile.span_us())).min(u128::from(slices) - 1);
        Some((rows.binary_search_by_key(&key, |row| row.0).ok()? as u32, slice as u32, sample.weight))
    });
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
