//! speedscope's own format, sampled or evented. Each of a file's profiles becomes a thread.

use std::ops::Range;

use model::profile::{
    ALL_THREADS, ALL_TIME, LocationId, Measure, Process, Profile, Sample, StackId, Thread, ThreadId, Unit, decimals_for,
};
use serde::Deserialize;

use super::lenient::{Index, Number};
use crate::error::Error;
use crate::frames::{check_size, location, new_profile, unit};
use crate::spans::Cutter;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Shared {
    frames: Vec<Frame>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Frame {
    name: Option<String>,
    file: Option<String>,
    line: Option<Number>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Track {
    name: Option<String>,
    unit: String,
    start_value: Number,
    /// Each stack has its outermost frame first.
    samples: Vec<Box<[Index]>>,
    weights: Vec<Number>,
    events: Vec<Event>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    edge: Edge,
    at: Number,
    frame: Index,
}

#[derive(Deserialize)]
enum Edge {
    #[serde(rename = "O")]
    Open,
    #[serde(rename = "C")]
    Close,
}

/// A stack, where it starts and how long it lasts, in the track's unit.
type Stretch = (StackId, f64, f64);

fn damaged(problem: &str) -> Error {
    Error::Damaged("a speedscope file", problem.into())
}

pub fn profile(tracks: Vec<Track>, shared: &Shared, active: usize, window: &Range<u64>) -> Result<Profile, Error> {
    let unit_of = |track: &Track| unit(&track.unit).unwrap_or((Unit::Samples, 1));
    let shown =
        unit_of(tracks.get(active).or(tracks.first()).ok_or(Error::Foreign("a speedscope file with no profile"))?).0;
    let (tracks, others): (Vec<_>, Vec<_>) = tracks.into_iter().partition(|track| unit_of(track).0 == shown);
    let is_sampled = tracks.iter().any(|track| !track.samples.is_empty());
    let subject = match shown {
        Unit::Nanoseconds if is_sampled => "sampled time",
        Unit::Nanoseconds => "traced time",
        Unit::Bytes => "memory",
        _ => "samples",
    };
    let mut profile = new_profile(Measure::new(subject, shown));
    if !others.is_empty() {
        profile.quality.notice(format!("profiles in another unit are left out: {}", others.len()));
    }
    let frames = shared.frames.iter().map(|frame| {
        let (name, line) = (frame.name.as_deref().unwrap_or("[unnamed]"), frame.line.map(|line| line.0 as u64));
        profile.stacks.location_id(&location(name, frame.file.as_deref(), line))
    });
    let frames: Vec<_> = frames.collect();

    let process = profile.add_process(Process::default());
    let first = tracks.iter().map(|track| track.start_value.0 * unit_of(track).1 as f64).fold(f64::INFINITY, f64::min);
    let mut all: Vec<(ThreadId, Stretch)> = Vec::new();
    for track in tracks {
        let name = track.name.as_deref().map(|name| name.trim_end_matches(" \"\"")).filter(|name| !name.is_empty());
        let thread = profile.add_thread(Thread::named(process, 0, name.unwrap_or(ALL_THREADS)));
        let scale = unit_of(&track).1 as f64;
        let scaled = |(stack, start, length): Stretch| (thread, (stack, start * scale - first, length * scale));
        all.extend(stretches(&track, &frames, &mut profile)?.into_iter().map(scaled));
    }

    if shown == Unit::Nanoseconds {
        if is_sampled && *window != ALL_TIME {
            let notice = "speedscope's samples have no times, so --from and --to count only each thread's sampled time";
            profile.quality.notice(notice.into());
        }
        add_times(&mut profile, &all, window);
    } else {
        let weights = all.iter().map(|(_, (.., length))| *length);
        profile.measure.decimals = if shown == Unit::Samples { decimals_for(weights) } else { 0 };
        for (thread, (stack, _, length)) in all {
            profile.add(Sample { time_us: 0, weight: profile.measure.weight_of(length), thread, stack });
        }
    }
    Ok(profile)
}

fn add_times(profile: &mut Profile, all: &[(ThreadId, Stretch)], window: &Range<u64>) {
    let last_ns = all.iter().map(|(_, (_, start, length))| start + length).fold(0.0, f64::max);
    (profile.window, profile.duration_us) = (window.clone(), (last_ns.round() as u64).div_ceil(1000));
    let cutter = Cutter::new(profile, all.iter().map(|(_, (.., length))| length).sum::<f64>() as u128);
    for &(thread, (stack, start, length)) in all {
        let start_ns = start.round() as u64;
        cutter.add(profile, thread, stack, start_ns, start_ns.saturating_add(length.round() as u64));
    }
}

fn stretches(track: &Track, frames: &[LocationId], profile: &mut Profile) -> Result<Vec<Stretch>, Error> {
    let frame = |Index(index)| frames.get(index as usize).copied().ok_or_else(|| damaged("a frame is not in its list"));
    if track.samples.len() != track.weights.len() {
        return Err(damaged("its samples and weights differ in number"));
    } else if track.weights.iter().any(|weight| weight.0 < 0.0) {
        return Err(damaged("a weight is negative"));
    }
    let (mut found, mut now) = (Vec::new(), track.start_value.0);
    for (sample, &Number(weight)) in track.samples.iter().zip(&track.weights) {
        let stack =
            sample.iter().try_fold(StackId::EMPTY, |stack, &it| frame(it).map(|it| profile.stacks.call(stack, it)))?;
        check_size(profile)?;
        found.push((stack, now, weight));
        now += weight;
    }
    let mut stack = StackId::EMPTY;
    for event in &track.events {
        if stack != StackId::EMPTY && event.at.0 < now {
            return Err(damaged("its events are not in order of time"));
        } else if stack != StackId::EMPTY && event.at.0 > now {
            found.push((stack, now, event.at.0 - now));
        }
        let location = frame(event.frame)?;
        now = event.at.0;
        stack = match (&event.edge, profile.stacks.split(stack)) {
            (Edge::Open, _) => profile.stacks.call(stack, location),
            (Edge::Close, Some((caller, innermost))) if innermost == location => caller,
            (Edge::Close, _) => return Err(damaged("a frame is closed that is not the last one opened")),
        };
        check_size(profile)?;
    }
    if stack == StackId::EMPTY { Ok(found) } else { Err(damaged("a frame is never closed")) }
}
