//! A Chrome trace as a profile: each thread's spans, and each GPU stream's work under the stack that launched it.

use std::ops::Range;

use model::gpu::CallStack;
use model::profile::{Measure, Process, Profile, StackId, Thread, Unit};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;

use super::events::{Events, MOST_EVENTS, Timed, Track, Work};
use super::lenient::number;
use crate::error::Error;
use crate::frames::new_profile;
use crate::spans::{self, Cutter, Span};

/// What our traces hold beside Kineto's layout.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Extras {
    pub schema: u32,
    process: Process,
    start_us: f64,
    duration_us: f64,
    dropped: u64,
    notices: Vec<String>,
    stacks: Vec<CallStack>,
}

#[derive(Default)]
pub struct Heading {
    pub rank: Option<u32>,
    pub base_time_ns: u64,
    pub ours: Option<Extras>,
}

pub fn profile(mut events: Events, heading: Heading, window: &Range<u64>) -> Result<Profile, Error> {
    // Our own traces have only the runtime's calls on their threads, which would pass for all that those did.
    events.tracks.retain(|track| !track.spans.is_empty() && heading.ours.is_none());
    let subject = match (events.tracks.is_empty(), events.work.is_empty()) {
        _ if events.count > MOST_EVENTS => return Err(Error::TooLarge("30 million events")),
        (true, true) if heading.ours.is_none() => {
            return Err(Error::Foreign("JSON with no trace event that has a start and an end, so it holds no profile"));
        }
        (true, _) => "GPU time",
        (false, true) => "traced time",
        (false, false) => "traced time and GPU time",
    };
    let mut profile = new_profile(Measure::new(subject, Unit::Nanoseconds));
    add_notices(&mut profile, &events);
    let Events { stacks, tracks, work, process_names, origin_us, last_ns, .. } = events;
    let all = || tracks.iter().flat_map(|track| &track.spans).chain(work.iter().map(|work| &work.timed));
    let origin_us = origin_us.unwrap_or(0.0);
    let first_ns = match &heading.ours {
        Some(ours) => ((ours.start_us - origin_us) * 1e3) as i64,
        None => all().map(|timed| timed.start_ns).min().unwrap_or(0),
    };
    let since_first = |time_ns: i64| time_ns.saturating_sub(first_ns).max(0) as u64;
    let span = |timed: &Timed| {
        let start_ns = since_first(timed.start_ns);
        let end_ns = timed.length_ns.map_or(since_first(last_ns), |length_ns| start_ns.saturating_add(length_ns));
        Span { start_ns, end_ns, location: timed.location, tag: timed.correlation }
    };
    (profile.stacks, profile.window) = (stacks, window.clone());
    profile.duration_us = heading.ours.as_ref().map_or(since_first(last_ns).div_ceil(1000), |it| it.duration_us as u64);
    if heading.base_time_ns > 0 {
        profile.started_at_ms = (heading.base_time_ns as f64 / 1e6 + origin_us / 1e3 + first_ns as f64 / 1e6) as u64;
    }
    let of_work = work.iter().map(|work| span(&work.timed)).map(|span| u128::from(span.end_ns - span.start_ns));
    let cutter = Cutter::new(&profile, of_work.sum::<u128>() + tracks.len() as u128 * u128::from(since_first(last_ns)));

    let (mut processes, mut launches) = (FxHashMap::default(), FxHashMap::default());
    for track in tracks {
        let process = *processes.entry(track.pid.clone()).or_insert_with_key(|pid| {
            let name = process_names.get(pid).map(String::as_str).or(pid.as_str()).unwrap_or_default().into();
            profile.add_process(Process { pid: id(pid), rank: heading.rank, name, ..Process::default() })
        });
        let thread = profile.add_thread(Thread::named(process, id(&track.tid), &label(&track)));
        let spans = track.spans.iter().map(span).collect();
        spans::add(&mut profile, thread, cutter, spans, |tag, stack| _ = launches.insert(tag, stack))?;
    }

    let mut callers = Vec::new();
    if let Some(ours) = heading.ours {
        (profile.quality.lost, profile.quality.is_imported) = (ours.dropped, false);
        ours.notices.into_iter().for_each(|notice| profile.quality.notice(notice));
        callers.extend(ours.stacks.iter().map(|stack| profile.stacks.of_frames(&stack.frames, stack.complete)));
        profile.add_process(ours.process);
    } else if profile.processes.is_empty() {
        profile.add_process(Process { rank: heading.rank, ..Process::default() });
    }
    let mut streams = FxHashMap::default();
    for Work { timed, device, stream, stack } in work {
        let label = || Thread::named(Default::default(), 0, &format!("GPU {device} stream {stream}"));
        let thread = *streams.entry((device, stream)).or_insert_with(|| profile.add_thread(label()));
        let caller = stack.and_then(|index| callers.get(index)).or(launches.get(&timed.correlation));
        let stack = profile.stacks.call(caller.copied().unwrap_or(StackId::EMPTY), timed.location);
        cutter.add(&mut profile, thread, stack, span(&timed).start_ns, span(&timed).end_ns);
    }
    Ok(profile)
}

fn add_notices(profile: &mut Profile, events: &Events) {
    let unusable = format!("events are left out that have no time, or that end what never began: {}", events.unusable);
    let idle = "unless py-spy ran with --idle, its trace counts a thread's idle time under the stack before it";
    let v8 = "the trace's JavaScript samples are left out; only its timed events are shown";
    for (applies, notice) in
        [(events.unusable > 0, &*unusable), (events.is_from_py_spy, idle), (events.has_v8_samples, v8)]
    {
        if applies {
            profile.quality.notice(notice.into());
        }
    }
}

/// Zero for what is no id of the kernel's.
fn id(value: &Value) -> u32 {
    number(value).and_then(|id| u32::try_from(id as i64).ok()).unwrap_or(0)
}

fn label(track: &Track) -> String {
    match (&track.name, &track.tid) {
        (Some(name), _) if !name.trim().is_empty() => name.trim().into(),
        (_, Value::String(name)) if number(&track.tid).is_none() => name.clone(),
        (_, Value::String(tid)) => format!("thread {tid}"),
        (_, Value::Null) => "[unnamed thread]".into(),
        (_, tid) => format!("thread {}", tid.to_string().trim_end_matches(".0")),
    }
}
