//! Reads the JSON of `gpu trace` and `gpu memory` as a profile of GPU time or of bytes.

use std::io::Read;
use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};

use super::{CallStack, MemorySnapshot};
use crate::profile::{ALL_TIME, Kind, Location, Measure, Process, Profile, Sample, StackId, Thread, Unit};
use crate::{Name, SCHEMA, Stack};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its JSON is cut short or damaged: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it is JSON, but neither a GPU trace nor the output of `gpu memory`")]
    Unrecognised,
    #[error("it has schema {0}, from a newer stallscope; upgrade to read it")]
    Newer(u32),
    #[error("a memory snapshot is of one moment, so --from and --to cannot select from it")]
    Timeless,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Document {
    schema: u32,
    process: Process,
    notices: Vec<String>,
    trace_events: Option<Vec<Event>>,
    distributed_info: Distributed,
    base_time_nanoseconds: u64,
    stallscope: Extras,
    allocations: Option<Holders>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Distributed {
    rank: Option<u32>,
}

/// What our traces hold beside Kineto's layout.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Extras {
    schema: u32,
    process: Option<Process>,
    start_us: f64,
    duration_us: f64,
    dropped: u64,
    notices: Vec<String>,
    stacks: Vec<CallStack>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    cat: Category,
    name: Box<str>,
    ts: f64,
    dur: f64,
    args: Details,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Category {
    Kernel,
    GpuMemcpy,
    GpuMemset,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    device: i64,
    stream: i64,
    stack: Option<usize>,
}

/// Bytes by device and stack, summed while reading: a million allocations share a few stacks.
#[derive(Default)]
struct Holders(FxHashMap<(Option<u16>, CallStack), u64>);

#[derive(Deserialize)]
struct Held {
    bytes: u64,
    device: Option<u16>,
    #[serde(default)]
    truncated: bool,
    frames: Stack,
}

impl<'de> Deserialize<'de> for Holders {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Holders {
    type Value = Self;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a list of allocations")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(Held { bytes, device, truncated, frames }) = list.next_element()? {
            let sum = self.0.entry((device, CallStack { complete: !truncated, frames })).or_default();
            *sum = sum.saturating_add(bytes);
        }
        Ok(self)
    }
}

pub fn read(input: impl Read, window: &Range<u64>) -> Result<Profile, Error> {
    let mut document: Document = serde_json::from_reader(input)?;
    match (document.schema.max(document.stallscope.schema), document.trace_events.take(), document.allocations.take()) {
        (schema, ..) if schema > SCHEMA => Err(Error::Newer(schema)),
        (_, Some(events), _) => Ok(gpu_time(document, events, window)),
        (_, _, Some(_)) if *window != ALL_TIME => Err(Error::Timeless),
        (_, _, Some(holders)) => Ok(bytes(document.process, holders.0, document.notices)),
        _ => Err(Error::Unrecognised),
    }
}

fn gpu_time(document: Document, mut events: Vec<Event>, window: &Range<u64>) -> Profile {
    events.retain(|event| event.cat != Category::Other);
    let (mut profile, extras) = (Profile::new(Measure::new("GPU time", Unit::Nanoseconds)), document.stallscope);
    // Kineto's own traces have none of our extras.
    let first_us = events.iter().map(|event| event.ts).reduce(f64::min).unwrap_or(0.0);
    let start_us = if extras.process.is_some() { extras.start_us } else { first_us };
    let process = extras.process.unwrap_or(Process { rank: document.distributed_info.rank, ..Process::default() });
    let process = profile.add_process(process);
    profile.window = window.clone();
    profile.started_at_ms = (document.base_time_nanoseconds / 1_000_000).saturating_add((start_us / 1e3) as u64);
    profile.duration_us = extras.duration_us as u64;
    profile.quality.lost = extras.dropped;
    extras.notices.into_iter().for_each(|notice| profile.quality.notice(notice));

    let callers = extras.stacks.iter().map(|stack| profile.stacks.of_frames(&stack.frames, stack.complete));
    let (callers, mut threads): (Vec<_>, FxHashMap<_, _>) = (callers.collect(), FxHashMap::default());
    for Event { name, ts, dur, args, .. } in events {
        let label = || Thread::named(process, 0, &format!("GPU {} stream {}", args.device, args.stream));
        let thread = *threads.entry((args.device, args.stream)).or_insert_with(|| profile.add_thread(label()));
        let caller = args.stack.and_then(|index| callers.get(index)).copied().unwrap_or(StackId::EMPTY);
        let stack = profile.stacks.push(caller, &Location::new(Kind::Gpu, Name::from(name)));
        profile.add(Sample { time_us: (ts - start_us) as u64, weight: (dur * 1e3).round() as u64, thread, stack });
    }
    profile
}

fn bytes(
    process: Process,
    holders: impl IntoIterator<Item = ((Option<u16>, CallStack), u64)>,
    notices: Vec<String>,
) -> Profile {
    let mut profile = Profile::new(Measure::new("device memory", Unit::Bytes));
    let (process, mut threads) = (profile.add_process(process), FxHashMap::default());
    notices.into_iter().for_each(|notice| profile.quality.notice(notice));
    for ((device, stack), weight) in holders {
        let label =
            || Thread::named(process, 0, &device.map_or("pinned host memory".into(), |index| format!("GPU {index}")));
        let thread = *threads.entry(device).or_insert_with(|| profile.add_thread(label()));
        let stack = profile.stacks.of_frames(&stack.frames, stack.complete);
        profile.add(Sample { time_us: 0, weight, thread, stack });
    }
    profile
}

impl From<MemorySnapshot> for Profile {
    fn from(snapshot: MemorySnapshot) -> Self {
        let mut sums = FxHashMap::<_, u64>::default();
        for allocation in &snapshot.allocations {
            let sum = sums.entry((allocation.device, allocation.stack)).or_default();
            *sum = sum.saturating_add(allocation.bytes);
        }
        let holders = sums.into_iter().map(|((device, stack), sum)| ((device, snapshot.stack(stack)), sum));
        bytes(snapshot.process.clone(), holders, snapshot.notices.clone())
    }
}
