//! The events of a Chrome trace, kept in a few bytes each as they are read.

use model::profile::{Kind, Location, LocationId, Stacks};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;

use super::lenient::{Sink, number, object};
use crate::frames::location;

pub const MOST_EVENTS: usize = 30_000_000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Event {
    ph: Value,
    cat: Value,
    name: Value,
    pid: Value,
    tid: Value,
    ts: Value,
    dur: Value,
    #[serde(deserialize_with = "object")]
    args: Details,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    name: Value,
    filename: Value,
    line: Value,
    device: Value,
    stream: Value,
    stack: Value,
    correlation: Value,
    /// clang's sums of its other events have this.
    #[serde(rename = "avg ms")]
    mean: Value,
}

/// Times are nanoseconds from the first event in the file, which need not be the earliest.
#[derive(Clone, Copy)]
pub struct Timed {
    pub start_ns: i64,
    /// Absent if the trace ends before it does.
    pub length_ns: Option<u64>,
    pub location: LocationId,
    /// Joins a launch to its work on the device; zero for neither.
    pub correlation: u64,
}

pub struct Work {
    pub timed: Timed,
    pub device: i64,
    pub stream: i64,
    /// In our own traces, the place of the stack that launched it.
    pub stack: Option<usize>,
}

pub struct Track {
    pub pid: Value,
    pub tid: Value,
    pub name: Option<String>,
    pub spans: Vec<Timed>,
    begun: Vec<usize>,
}

#[derive(Default)]
pub struct Events {
    pub count: usize,
    pub stacks: Stacks,
    pub tracks: Vec<Track>,
    pub work: Vec<Work>,
    pub process_names: FxHashMap<Value, String>,
    pub origin_us: Option<f64>,
    pub last_ns: i64,
    /// Events that have no time, or that end what never began.
    pub unusable: usize,
    pub has_v8_samples: bool,
    pub is_from_py_spy: bool,
    track_ids: FxHashMap<(Value, Value), usize>,
}

impl Sink for Events {
    type Item = Event;

    fn take(&mut self, event: Event) {
        self.count += 1;
        if self.count <= MOST_EVENTS && self.add(event).is_none() {
            self.unusable += 1;
        }
    }
}

impl Events {
    fn add(&mut self, event: Event) -> Option<()> {
        let category = event.cat.as_str().unwrap_or_default().to_ascii_lowercase();
        let name = event.name.as_str().unwrap_or("[unnamed]");
        let is_work = matches!(&*category, "kernel" | "gpu_memcpy" | "gpu_memset" | "memcpy" | "memset")
            && !(event.args.stream.is_null() && event.args.device.is_null());
        // PyTorch draws these over the rest: its own window, and waits and annotations on a stream.
        let is_overlay = matches!(&*category, "gpu_user_annotation" | "cuda_sync" | "unfinished")
            || category == "trace" && name.starts_with("PyTorch Profiler")
            || category == "overhead" && event.pid == -1;
        self.is_from_py_spy |= category == "py-spy";
        match event.ph.as_str().unwrap_or_default() {
            _ if is_overlay || name.starts_with("Total ") && !event.args.mean.is_null() => {}
            "M" if name == "thread_name" => self.track(&event).name = event.args.name.as_str().map(Into::into),
            "M" if name == "process_name" => _ = self.process_names.insert(event.pid, event.args.name.as_str()?.into()),
            "P" => self.has_v8_samples = true,
            "E" => {
                let end_ns = self.time(&event.ts)?;
                let track = self.track(&event);
                let span = &mut track.spans[track.begun.pop()?];
                span.length_ns = Some(end_ns.saturating_sub(span.start_ns).max(0) as u64);
            }
            "X" if is_work => {
                let timed = self.timed(&event, &Location::new(Kind::Gpu, name))?;
                let [device, stream] = [&event.args.device, &event.args.stream].map(|id| id.as_i64().unwrap_or(0));
                let stack = event.args.stack.as_u64().map(|index| index as usize);
                self.work.push(Work { timed, device, stream, stack });
            }
            phase @ ("X" | "B") => {
                let timed = self.timed(&event, &frame(name, &category, &event.args))?;
                let track = self.track(&event);
                track.begun.extend((phase == "B").then_some(track.spans.len()));
                track.spans.push(timed);
            }
            _ => {}
        }
        Some(())
    }

    fn track(&mut self, event: &Event) -> &mut Track {
        let id = *self.track_ids.entry((event.pid.clone(), event.tid.clone())).or_insert_with_key(|(pid, tid)| {
            let (pid, tid) = (pid.clone(), tid.clone());
            self.tracks.push(Track { pid, tid, name: None, spans: Vec::new(), begun: Vec::new() });
            self.tracks.len() - 1
        });
        &mut self.tracks[id]
    }

    fn time(&mut self, value: &Value) -> Option<i64> {
        let time_us = number(value)?;
        let time_ns = ((time_us - *self.origin_us.get_or_insert(time_us)) * 1e3).round() as i64;
        self.last_ns = self.last_ns.max(time_ns);
        Some(time_ns)
    }

    fn timed(&mut self, event: &Event, location: &Location) -> Option<Timed> {
        let start_ns = self.time(&event.ts)?;
        let length_ns = number(&event.dur).filter(|_| event.ph == "X").map(|length| (length * 1e3).round() as u64);
        self.last_ns = self.last_ns.max(start_ns.saturating_add_unsigned(length_ns.unwrap_or(0)));
        let correlation = event.args.correlation.as_u64().unwrap_or(0);
        Some(Timed { start_ns, length_ns, location: self.stacks.location_id(location), correlation })
    }
}

fn frame(name: &str, category: &str, details: &Details) -> Location {
    if category != "python_function" {
        return match details.filename.as_str() {
            Some(file) if category == "py-spy" => {
                location(name, Some(file), number(&details.line).map(|line| line as u64))
            }
            _ => Location::labelled(name),
        };
    }
    // PyTorch writes `file.py(12): function`, and a built-in method with the address of its object.
    let in_file = || {
        let (place, function) = name.split_once("): ")?;
        let (file, line) = place.rsplit_once('(')?;
        Some(Location { kind: Kind::Python, ..location(function, Some(file), Some(line.parse().ok()?)) })
    };
    in_file().unwrap_or_else(|| match name.split_once(" at 0x") {
        Some((method, _)) => Location::new(Kind::Native, format!("{method}>")),
        None => Location::new(Kind::Native, name),
    })
}
