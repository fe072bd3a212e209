//! pprof's gzipped protocol buffer. The messages are the parts of its profile.proto that we write.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use model::profile::{Kind, Location, Profile, Unit};
use prost::Message;
use rustc_hash::FxHashMap;

/// Each part of the profile is encoded as a message of its own: protocol buffers merge when they are joined.
#[derive(Message)]
struct Part {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Place>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
}

#[derive(Clone, Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Clone, Message)]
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
    #[prost(int64, tag = "5")]
    filename: i64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Place {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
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
    #[prost(int64, tag = "4")]
    filename: i64,
}

#[derive(Default)]
struct Tables {
    part: Part,
    strings: FxHashMap<String, i64>,
    mappings: FxHashMap<i64, u64>,
    functions: FxHashMap<(i64, i64), u64>,
}

impl Tables {
    fn string(&mut self, text: &str) -> i64 {
        *self.strings.entry(text.into()).or_insert_with(|| {
            self.part.string_table.push(text.into());
            self.part.string_table.len() as i64 - 1
        })
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { name: self.string(name), unit: self.string(unit) }
    }

    fn label(&mut self, key: &str, text: &str) -> Label {
        Label { key: self.string(key), text: self.string(text) }
    }

    fn place(&mut self, location: &Location) -> u64 {
        let (name, filename) = (self.string(&location.name), self.string(location.file.as_deref().unwrap_or("")));
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            self.part.function.push(Function { id: self.part.function.len() as u64 + 1, name, filename });
            self.part.function.len() as u64
        });
        let filename = self.string(location.module.as_deref().unwrap_or(""));
        let mapping_id = *self.mappings.entry(filename).or_insert_with(|| {
            self.part.mapping.push(Mapping { id: self.part.mapping.len() as u64 + 1, filename, has_functions: true });
            self.part.mapping.len() as u64
        });
        let (id, line) = (self.part.location.len() as u64 + 1, location.line.unwrap_or(0).into());
        self.part.location.push(Place { id, mapping_id, line: vec![Line { function_id, line }] });
        id
    }
}

/// A base's samples are negative and tagged as `pprof -diff_base` would do it.
pub fn write(out: &mut dyn Write, profile: &Profile, base: Option<&Profile>) -> io::Result<()> {
    let mut out = GzEncoder::new(out, Compression::fast());
    let mut tables = Tables::default();
    tables.string("");
    let measure = &profile.measure;
    let name = measure.subject.trim_end_matches(" time").to_lowercase().replace(' ', "_");
    // Each column, with what a weight is multiplied by for it.
    let mut columns = Vec::new();
    match measure.unit {
        // The format has only whole numbers.
        _ if measure.decimals > 0 => {
            columns.push((tables.value_type("samples", &format!("1e-{}", measure.decimals)), 1))
        }
        Unit::Samples => columns.push((tables.value_type("samples", "count"), 1)),
        Unit::Events => columns.push((tables.value_type(&name, "count"), 1)),
        Unit::Bytes => columns.push((tables.value_type(&name, "bytes"), 1)),
        Unit::Nanoseconds => {}
    }
    if let Some(each) = measure.nanoseconds() {
        columns.push((tables.value_type(&name, "nanoseconds"), each as i64));
        (tables.part.period_type, tables.part.period) = (Some(tables.value_type(&name, "nanoseconds")), each as i64);
    }
    tables.part.time_nanos = (profile.started_at_ms as i64).saturating_mul(1_000_000);
    tables.part.duration_nanos = (profile.span_us() as i64).saturating_mul(1000);

    for (profile, sign) in [(Some(profile), 1), (base, -1)] {
        let Some(profile) = profile else { continue };
        // An edit moves lines, so a comparison has none.
        let places = profile.stacks.locations().iter().map(|location| match base {
            Some(_) => tables.place(&Location { line: None, ..location.clone() }),
            None => tables.place(location),
        });
        let places: Vec<u64> = places.collect();
        let threads = profile.threads.iter().zip(profile.labels()).map(|(thread, label)| {
            let process = &profile.processes[thread.process.0 as usize];
            let mut tags = vec![tables.label("thread", &label)];
            tags.extend((process.pid != 0).then(|| tables.label("pid", &process.pid.to_string())));
            tags.extend((!process.host.is_empty()).then(|| tables.label("host", &process.host)));
            tags.extend(process.rank.map(|rank| tables.label("rank", &rank.to_string())));
            tags.extend((sign < 0).then(|| tables.label("pprof::base", "true")));
            // What is no real thread, such as the first word of a folded stack, is a frame as well.
            (tags, (thread.tid == 0).then(|| tables.place(&Location::new(Kind::Marker, label))))
        });
        let threads: Vec<_> = threads.collect();
        let mut totals: Vec<_> = profile.totals().collect();
        totals.sort_unstable();
        for batch in totals.chunks(1024) {
            let samples = batch.iter().map(|&(thread, stack, weight)| {
                let (tags, root) = &threads[thread.0 as usize];
                Sample {
                    location_id: profile.stacks.frames(stack).map(|id| places[id.0 as usize]).chain(*root).collect(),
                    value: columns.iter().map(|(_, each)| (sign * weight as i64).saturating_mul(*each)).collect(),
                    label: tags.clone(),
                }
            });
            out.write_all(&Part { sample: samples.collect(), ..Part::default() }.encode_to_vec())?;
        }
    }
    tables.part.sample_type = columns.into_iter().map(|(value_type, _)| value_type).collect();
    out.write_all(&tables.part.encode_to_vec())?;
    out.finish().map(drop)
}
