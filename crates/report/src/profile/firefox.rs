//! The Firefox Profiler's processed format, with one track for each thread.

use std::io::{self, Write};

use fxprof_processed_profile::{
    self as fx, CategoryColor, CpuDelta, Frame, FrameFlags, FrameInfo, ReferenceTimestamp, SamplingInterval, Timestamp,
    WeightType,
};
use model::profile::{Kind, Profile, Sample, StackId, Unit};
use rustc_hash::FxHashMap;

use super::{colour, words};

/// The format's weights are 32-bit, and count samples or bytes: time goes in as samples of this length.
const TIME_STEP_NS: u64 = 1000;
const UNTIMED_STEP_US: u64 = 1000;

pub fn write(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    let step = if profile.measure.unit == Unit::Nanoseconds { TIME_STEP_NS } else { 1 };
    let interval = SamplingInterval::from_nanos(profile.measure.nanoseconds().map_or(1_000_000, |each| each * step));
    let start = ReferenceTimestamp::from_millis_since_unix_epoch(profile.started_at_ms as f64);
    let mut result = fx::Profile::new(&words::title(profile), start, interval);
    result.set_symbolicated(true);
    let categories: FxHashMap<_, _> = colour::LEGEND
        .into_iter()
        .map(|(kind, name)| (kind, result.add_category(name, category_colour(kind))))
        .collect();
    let frames = profile.stacks.locations().iter().map(|location| FrameInfo {
        frame: Frame::Label(result.intern_string(&location.label())),
        category_pair: categories[&location.kind].into(),
        // The viewer's "JavaScript" filter then shows Python alone.
        flags: if location.kind == Kind::Python { FrameFlags::IS_JS } else { FrameFlags::empty() },
    });
    let frames: Vec<_> = frames.collect();

    let mut samples: Vec<Sample> = profile.timeline().samples().to_vec();
    samples.sort_by_key(|sample| (sample.thread, sample.time_us));
    let (labels, mut processes) = (profile.labels(), FxHashMap::default());
    let blocked = profile.stacks.holding(|location| location.kind == Kind::Wait);
    let at = |us: u64| Timestamp::from_nanos_since_reference(us.saturating_mul(1000));
    for samples in samples.chunk_by(|a, b| a.thread == b.thread) {
        let (id, began) = (samples[0].thread, at(samples[0].time_us));
        let (thread, process) = (profile.thread(id), profile.process_of(id));
        let parent = *processes.entry(thread.process).or_insert_with(|| {
            let rank = process.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
            result.add_process(&(rank + &process.name), process.pid, at(0))
        });
        let track = result.add_thread(parent, thread.tid, began, thread.tid != 0 && thread.tid == process.pid);
        result.set_thread_name(track, &labels[id.0 as usize]);
        if profile.measure.unit == Unit::Bytes {
            result.set_thread_samples_weight_type(track, WeightType::Bytes);
        }
        let mut stacks = FxHashMap::<StackId, _>::default();
        let mut untimed = 0;
        for (sample, mut busy_ns) in samples.iter().zip(busy_before(profile, samples, &blocked)) {
            let stack = *stacks.entry(sample.stack).or_insert_with(|| {
                let inwards: Vec<_> = profile.stacks.frames(sample.stack).collect();
                result.intern_stack_frames(track, inwards.iter().rev().map(|id| frames[id.0 as usize].clone()))
            });
            // The viewer shows nothing of samples that all have one time.
            untimed += if profile.duration_us == 0 { UNTIMED_STEP_US } else { 0 };
            let mut weight = (sample.weight + step / 2) / step;
            // A sample too heavy for one weight is split; the bound only guards against absurd input.
            for _ in 0..weight.div_ceil(i32::MAX as u64).min(1024) {
                let part = weight.min(i32::MAX as u64);
                result.add_sample(
                    track,
                    at(sample.time_us.saturating_add(untimed)),
                    stack,
                    CpuDelta::from_nanos(std::mem::take(&mut busy_ns)),
                    part as i32,
                );
                weight -= part;
            }
        }
    }
    serde_json::to_writer(out, &result).map_err(Into::into)
}

/// For each of a thread's samples, how long it ran since the one before. The viewer divides that by the time between
/// the two, and draws the timeline so high.
fn busy_before(profile: &Profile, samples: &[Sample], blocked: &[bool]) -> Vec<u64> {
    let running = |sample: &Sample| if blocked[sample.stack.0 as usize] { 0 } else { sample.weight };
    if profile.duration_us == 0 {
        return samples.iter().map(|sample| running(sample).min(1) * UNTIMED_STEP_US * 1000).collect();
    }
    let (mut all, mut before) = (Vec::new(), &samples[..0]);
    for together in samples.chunk_by(|a, b| a.time_us == b.time_us) {
        // A span of a trace has the time of its start, and a sample that of its period's end.
        let counted = if profile.measure.unit == Unit::Nanoseconds { before } else { together };
        let weight = counted.iter().map(running).fold(0, u64::saturating_add);
        let since_ns = before.first().map(|first| (together[0].time_us - first.time_us).saturating_mul(1000));
        let each = profile.measure.nanoseconds().or(since_ns).unwrap_or(0);
        all.push(weight.saturating_mul(each).min(since_ns.unwrap_or(u64::MAX)));
        all.resize(all.len() + together.len() - 1, 0);
        before = together;
    }
    all
}

fn category_colour(kind: Kind) -> CategoryColor {
    match kind {
        Kind::Native => CategoryColor::Orange,
        Kind::Python => CategoryColor::Green,
        Kind::Kernel => CategoryColor::Purple,
        Kind::Gpu => CategoryColor::LightGreen,
        Kind::Wait => CategoryColor::LightBlue,
        Kind::Marker => CategoryColor::Red,
    }
}
