//! pprof's protocol buffer, unpacked. The messages are the parts of its profile.proto that we read.

use std::io::Read;

use model::profile::{
    ALL_THREADS, Location, LocationId, Measure, Process, Profile, Sample, Sides, StackId, Thread, ThreadId, Unit,
};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::error::Error;
use crate::frames::{check_size, file_name, location, new_profile, unit};

const LARGEST: u64 = 512 << 20;
const MOST_ENTRIES: usize = 20_000_000;
/// A short sample can name a location with many inlined frames many times.
const MOST_FRAMES: usize = 300_000_000;
const LONGEST_ENTRY: usize = 16 << 20;
const SAMPLE: u64 = 2;

/// All of a profile but its samples, which are decoded one at a time.
#[derive(Message)]
struct Tables {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Place>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(bytes = "vec", repeated, tag = "6")]
    string_table: Vec<Vec<u8>>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Counted {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    memory_start: u64,
    #[prost(uint64, tag = "4")]
    file_offset: u64,
    #[prost(int64, tag = "5")]
    filename: i64,
}

#[derive(Message)]
struct Place {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    /// Innermost first.
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "3")]
    system_name: i64,
    #[prost(int64, tag = "4")]
    filename: i64,
}

fn damaged(problem: impl ToString) -> Error {
    Error::Damaged("a pprof profile", problem.to_string())
}

/// Takes the next field off the front: its number, all its bytes, and its body. Absent where it is cut or no field.
fn next_field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, &'a [u8], &'a [u8])> {
    let (whole, mut rest) = (*bytes, *bytes);
    let (key, number) =
        (prost::encoding::decode_varint(&mut rest).ok()?, prost::encoding::decode_varint(&mut rest).ok()?);
    let body = match key & 7 {
        0 => &[][..],
        2 => rest.split_off(..number.try_into().ok()?)?,
        _ => return None,
    };
    *bytes = rest;
    Some((key >> 3, &whole[..whole.len() - rest.len()], body))
}

/// The format has no mark, so its first fields must have the numbers and types of a profile's, and not be text.
pub fn is_start(mut start: &[u8]) -> bool {
    let is_binary = start.iter().any(|byte| matches!(byte, 0..=8 | 14..=26));
    let fields: Vec<_> = std::iter::from_fn(|| next_field(&mut start)).take(8).collect();
    let fits = |&(number, all, _): &(u64, &[u8], _)| match all[0] & 7 {
        0 => matches!(number, 7..=10 | 12..=15),
        _ => matches!(number, 1..=6 | 11 | 13),
    };
    // A Perfetto trace is nothing but field 1.
    is_binary
        && fields.len() > 1
        && fields.iter().all(fits)
        && fields.iter().any(|field| field.0 != 1 || field.2.len() < 9)
}

/// It shows the value that pprof shows by default. Samples that `pprof -diff_base` has tagged make the base.
pub fn read(input: impl Read) -> Result<Sides, Error> {
    let mut bytes = Vec::new();
    if input.take(LARGEST + 1).read_to_end(&mut bytes)? as u64 > LARGEST {
        return Err(Error::TooLarge("512 MiB of pprof"));
    }
    let (tables, samples) = split(&bytes)?;
    let strings: Vec<_> = tables.string_table.iter().map(|text| String::from_utf8_lossy(text)).collect();
    let text = |index: i64| strings.get(index as usize).map(|it| &**it).ok_or_else(|| damaged("a string is missing"));

    let types = &tables.sample_type;
    let default = types.iter().position(|it| it.name == tables.default_sample_type && it.name != 0);
    let column = default.or(types.len().checked_sub(1)).ok_or_else(|| damaged("it has no sample type"))?;
    let (measure, scale) = measure(text(types[column].name)?, text(types[column].unit)?);
    let mut profile = new_profile(measure);
    profile.started_at_ms = tables.time_nanos.max(0) as u64 / 1_000_000;
    if types.len() > 2 {
        let names = types.iter().take(8).map(|it| text(it.name)).collect::<Result<Vec<_>, _>>()?.join(", ");
        profile.quality.notice(format!("of {names}, this shows {}, as pprof does", text(types[column].name)?));
    }
    let places = places(&tables, &text, &mut profile)?;

    let (mut threads, mut now, mut in_base, mut frames) = (Threads::default(), Vec::new(), Vec::new(), 0);
    for sample in samples {
        let sample = Counted::decode(sample).map_err(damaged)?;
        let tag = |key| {
            sample.label.iter().find(|it| text(it.key).is_ok_and(|it| it == key)).and_then(|it| text(it.text).ok())
        };
        let label = tag("thread").or(tag("thread name")).or(tag("thread_name")).filter(|name| !name.is_empty());
        let thread = threads.id(&mut profile, [tag("pid"), tag("host"), tag("rank")], label.unwrap_or(ALL_THREADS));
        let mut stack = StackId::EMPTY;
        for (depth, id) in sample.location_id.iter().rev().enumerate() {
            let place = places.get(id).ok_or_else(|| damaged("a location is missing"))?;
            frames += place.len();
            if frames > MOST_FRAMES {
                return Err(Error::TooLarge("300 million frames"));
            }
            // Our own export has the label of what is no real thread as a frame too.
            let is_label = |it: &LocationId| depth == 0 && Some(&*profile.stacks.location(*it).name) == label;
            if !matches!(&place[..], [only] if is_label(only) && profile.stacks.location(*only).module.is_none()) {
                stack = place.iter().fold(stack, |stack, &location| profile.stacks.call(stack, location));
            }
            check_size(&profile)?;
        }
        let value = *sample.value.get(column).ok_or_else(|| damaged("a sample has too few values"))?;
        let sample = Sample { time_us: 0, weight: value.unsigned_abs().saturating_mul(scale), thread, stack };
        match (tag("pprof::base"), value) {
            (Some(_), _) => in_base.push(sample),
            (None, 0..) => now.push(sample),
            (None, _) => {
                return Err(Error::Foreign(
                    "a pprof profile of differences; give the two that it came from, with --base",
                ));
            }
        }
    }
    Ok(Sides::new(profile, now, in_base))
}

fn split(mut bytes: &[u8]) -> Result<(Tables, Vec<&[u8]>), Error> {
    let (mut tables, mut samples, mut entries) = (Tables::default(), Vec::new(), 0);
    while !bytes.is_empty() {
        let (number, all, body) = next_field(&mut bytes).ok_or_else(|| damaged("it ends inside a field"))?;
        entries += 1;
        match number {
            _ if entries > MOST_ENTRIES => return Err(Error::TooLarge("20 million samples and names")),
            _ if body.len() > LONGEST_ENTRY => return Err(damaged("a field has over 16 MiB")),
            SAMPLE => samples.push(body),
            _ => tables.merge(all).map_err(damaged)?,
        }
    }
    Ok((tables, samples))
}

fn measure(name: &str, unit_name: &str) -> (Measure, u64) {
    let (unit, scale) = unit(unit_name).unwrap_or((if name == "samples" { Unit::Samples } else { Unit::Events }, 1));
    let subject = match (name.replace('_', " "), unit) {
        (name, Unit::Nanoseconds) if matches!(&*name, "cpu" | "gpu") => format!("{} time", name.to_uppercase()),
        (name, Unit::Nanoseconds) if !name.ends_with("time") => format!("{name} time"),
        (name, _) => name,
    };
    (Measure::new(&subject, unit), scale)
}

/// The frames of each location, outermost first.
fn places<'a>(
    tables: &Tables,
    text: &impl Fn(i64) -> Result<&'a str, Error>,
    profile: &mut Profile,
) -> Result<FxHashMap<u64, Vec<LocationId>>, Error> {
    let functions: FxHashMap<_, _> = tables.function.iter().map(|function| (function.id, function)).collect();
    let mappings: FxHashMap<_, _> = tables.mapping.iter().map(|mapping| (mapping.id, mapping)).collect();
    let (mut places, mut copied) = (FxHashMap::default(), 0);
    for place in &tables.location {
        let mapping = mappings.get(&place.mapping_id);
        let module = mapping.map(|it| text(it.filename)).transpose()?.map(file_name).filter(|name| !name.is_empty());
        let mut frames = Vec::new();
        let mut add = |location: Location| {
            copied += location.name.len() + location.file.as_deref().map_or(0, str::len) + module.map_or(0, str::len);
            frames.push(profile.stacks.location_id(&Location { module: module.map(Into::into), ..location }));
            if copied as u64 > 4 * LARGEST { Err(Error::TooLarge("2 GiB of names")) } else { Ok(()) }
        };
        for line in place.line.iter().rev() {
            let function = functions.get(&line.function_id).ok_or_else(|| damaged("a function is missing"))?;
            let name = text(if function.name == 0 { function.system_name } else { function.name })?;
            add(location(name, Some(text(function.filename)?), line.line.try_into().ok()))?;
        }
        if place.line.is_empty() {
            let start = mapping.map_or(0, |it| it.memory_start.wrapping_sub(it.file_offset));
            let name = format!("{}+{:#x}", module.unwrap_or("[unknown]"), place.address.wrapping_sub(start));
            add(location(&name, None, None))?;
            profile.quality.notice("some frames have only an address; `pprof -proto BINARY FILE` names them".into());
        }
        places.insert(place.id, frames);
    }
    Ok(places)
}

/// A process is known by its pid, host and rank.
type Tags<'a> = [Option<&'a str>; 3];

#[derive(Default)]
struct Threads<'a> {
    processes: FxHashMap<Tags<'a>, model::profile::ProcessId>,
    threads: FxHashMap<(Tags<'a>, &'a str), ThreadId>,
}

impl<'a> Threads<'a> {
    fn id(&mut self, profile: &mut Profile, tags: Tags<'a>, label: &'a str) -> ThreadId {
        let process = *self.processes.entry(tags).or_insert_with(|| {
            let [pid, _, rank] = tags.map(|tag| tag?.parse().ok());
            let host = tags[1].unwrap_or_default().into();
            profile.add_process(Process { pid: pid.unwrap_or(0), host, rank, ..Process::default() })
        });
        *self.threads.entry((tags, label)).or_insert_with(|| profile.add_thread(Thread::named(process, 0, label)))
    }
}
