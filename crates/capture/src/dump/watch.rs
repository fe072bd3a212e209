//! Several looks at a process, and what they show of each thread's motion.

use std::hash::{Hash, Hasher};
use std::time::{Duration, Instant};

use model::python::Gil;
use model::{Motion, Process, Thread, Watch};
use rustc_hash::{FxHashMap, FxHasher};
use sys::proc::Schedule;

use super::process::{LiveProcess, Outcome};
use super::reading::Reading;
use super::{Error, Selection, peers, spin, tree};

const INTERVALS: u32 = 10;
/// However long a look takes.
const FEWEST_LOOKS: u32 = 3;
/// How many of a thread's Python frames, from each end, have their variables compared.
const COMPARED_FRAMES: usize = 24;
const MOST_SPINNERS: usize = 64;
const SPIN_SAMPLING: Duration = Duration::from_millis(500);

/// One thread over the looks so far.
struct Track {
    motion: Motion,
    first: Schedule,
    since: Option<Instant>,
    looks: u32,
    /// A hash of each frame and its variables in the first look, outermost first.
    frames: Vec<u64>,
    /// Hashes of the whole stack and of the wait, from when it was first seen asleep.
    asleep: Option<(u64, u64)>,
    last: (Thread, Reading),
    last_asleep: Option<(Thread, Reading)>,
    /// Every reading, for as long as each has found it in a loop that may be a spin.
    spin_samples: Vec<Reading>,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = FxHasher::default();
    value.hash(&mut hasher);
    hasher.finish()
}

impl LiveProcess<'_> {
    pub fn watch(mut self, duration: Duration) -> Result<Outcome, Error> {
        let children = tree::children(&self.reader.process);
        let (mut tracks, mut readings) = (FxHashMap::<u32, Track>::default(), Vec::new());
        let (mut watch, mut start) = (Watch::default(), None);
        let mut process = loop {
            let ids;
            // Every thread is watched at least from the end of the first reading to the start of the last.
            let watched = start.map(|start: Instant| start.elapsed()).unwrap_or_default();
            (ids, readings) = self.read_threads(&Selection::default(), &readings)?;
            let start = *start.get_or_insert_with(Instant::now);
            let mut process = self.name(&ids, &readings);
            self.check_unchanged()?;
            self.describe_waits(&mut process.threads, &readings, false);
            let known = tracks.len();
            let kept = self.follow(&mut tracks, &mut process, &readings);
            watch.turnover |= watch.looks > 0 && (kept != known || kept != tracks.len());
            watch.looks += 1;

            watch.duration_ms = watched.as_millis() as u64;
            if (watched >= duration && watch.looks >= FEWEST_LOOKS) || Instant::now() >= self.deadline {
                break process;
            }
            let (elapsed, interval) = (start.elapsed(), duration / INTERVALS);
            let due =
                interval * (elapsed.as_nanos() / interval.as_nanos().max(1) + 1).min((INTERVALS + 1).into()) as u32;
            std::thread::sleep(due.min(duration).saturating_sub(elapsed));
        };
        watch.turnover |= children != tree::children(&self.reader.process);

        let mut tracks: Vec<_> = readings.iter().filter_map(|reading| tracks.remove(&reading.tid)).collect();
        self.confirm_spins(&mut tracks);
        (process.threads, readings) = tracks.into_iter().map(|track| track.conclude(watch.looks)).unzip();
        self.describe_waits(&mut process.threads, &readings, true);
        process.watch = Some(watch);
        self.reader.python.iter_mut().for_each(|python| python.add_tasks(&self.reader.space, &mut process));
        super::gpu::add(self.reader.shared, &self.reader.space, &mut process);
        let ends = peers::Ends::of(&self, &mut process, &readings);
        let shortfall = (watch.looks < FEWEST_LOOKS).then_some(Error::Unfinished);
        Ok(Outcome { process, shortfall, ends })
    }

    /// Moves the threads of one look into their tracks. Returns how many had a track already.
    fn follow(&self, tracks: &mut FxHashMap<u32, Track>, process: &mut Process, readings: &[Reading]) -> usize {
        let holds_gil = |thread: &&Thread| thread.python.as_ref().is_some_and(|python| python.gil == Some(Gil::Holds));
        let gil_holder = process.threads.iter().find(holds_gil).map(|thread| thread.tid);
        let interpreter = process.python.as_ref().map(|python| python.module.clone());
        let mut earlier = std::mem::take(tracks);
        let mut kept = 0;
        for (thread, reading) in process.threads.drain(..).zip(readings) {
            let wait = wait_hash(&thread, reading, gil_holder);
            let track = earlier.remove(&thread.tid).inspect(|_| kept += 1);
            let has_run = |track: &Track| !reading.is_blocked || track.last.1.schedule.runs != reading.schedule.runs;
            let frames =
                track.as_ref().is_none_or(has_run).then(|| self.frame_hashes(&thread, reading, interpreter.as_deref()));
            let mut track = track.unwrap_or_else(|| Track::new(&thread, reading, frames.clone().unwrap_or_default()));
            track.add(thread, reading, frames, wait);
            track.motion.spins &= spin::loop_of(&self.reader.space, reading).is_some();
            track.spin_samples.extend(track.motion.spins.then(|| reading.clone()));
            tracks.insert(reading.tid, track);
        }
        kept
    }

    /// Outermost first. Native variables change even while Python's stand still, and so do the interpreter's own
    /// frames as it specialises a loop; those hash to zero.
    fn frame_hashes(&self, thread: &Thread, reading: &Reading, interpreter: Option<&str>) -> Vec<u64> {
        let count = reading.python.frames().count();
        let variables = |(index, frame)| match &self.reader.python {
            Some(python) if index < COMPARED_FRAMES || count - index <= COMPARED_FRAMES => {
                python.fingerprint(&self.reader.space, frame)
            }
            _ => 0,
        };
        let mut python = reading.python.frames().enumerate().map(variables);
        let mut native = reading.contents.iter().copied().filter(|_| count == 0);
        let frame_hash = |frame: &model::Frame| match frame.is_python() {
            true => hash((&frame.function, frame.line, python.next())),
            false if count > 0 && Some(&*frame.module) == interpreter => 0,
            // What the C library leaves in its own frames says nothing of the program.
            false if frame.module.starts_with("libc.so") => {
                native.by_ref().take(usize::from(!frame.inlined)).for_each(drop);
                hash(frame.offset)
            }
            false => hash((frame.offset, (!frame.inlined).then(|| native.next()))),
        };
        let mut hashes: Vec<_> = thread.frames.iter().map(frame_hash).collect();
        hashes.reverse();
        hashes
    }

    fn confirm_spins(&mut self, tracks: &mut [Track]) {
        let suspects = tracks.iter().filter(|track| track.motion.spins).take(MOST_SPINNERS);
        let mut samples: FxHashMap<_, _> =
            suspects.map(|track| (track.last.1.tid, track.spin_samples.clone())).collect();
        let deadline = Instant::now() + SPIN_SAMPLING;
        while Instant::now() < deadline {
            let wanted = samples.values().filter(|samples| samples.len() < spin::SAMPLES);
            let wanted: Vec<_> = wanted.map(|samples| samples[0].clone()).collect();
            if wanted.is_empty() {
                break;
            }
            for sample in self.reader.running(wanted, deadline).into_iter().filter(|sample| sample.unread.is_none()) {
                samples.entry(sample.tid).or_default().push(sample);
            }
        }
        for track in tracks {
            let samples = samples.get(&track.last.1.tid);
            track.motion.spins = samples.is_some_and(|samples| spin::is_spinning(&self.reader.space, samples));
        }
    }
}

fn wait_hash(thread: &Thread, reading: &Reading, gil_holder: Option<u32>) -> u64 {
    match &thread.python {
        Some(python) if python.gil == Some(Gil::Waits) => hash(gil_holder),
        Some(python) if python.wait.is_some() => hash(&python.wait),
        _ => {
            let call = reading.syscall.map(|call| (call.number, call.arguments[0]));
            hash((call, thread.wait.as_ref().map(|wait| &wait.on)))
        }
    }
}

impl Track {
    fn new(thread: &Thread, reading: &Reading, frames: Vec<u64>) -> Self {
        Self {
            motion: Motion { steady_frames: frames.len(), same_wait: true, spins: true, ..Motion::default() },
            first: reading.schedule,
            since: reading.time,
            looks: 0,
            frames,
            asleep: None,
            last: (thread.clone(), reading.clone()),
            last_asleep: None,
            spin_samples: Vec::new(),
        }
    }

    /// `frames` is absent if the thread has not run since the look before.
    fn add(&mut self, thread: Thread, reading: &Reading, frames: Option<Vec<u64>>, wait: u64) {
        let motion = &mut self.motion;
        self.looks += 1;
        motion.span_ms = reading.time.zip(self.since).map_or(0, |(now, since)| (now - since).as_millis() as u64);
        motion.cpu_us = reading.schedule.cpu_ns.saturating_sub(self.first.cpu_ns) / 1000;
        motion.wakeups = reading.schedule.runs.saturating_sub(self.first.runs);
        motion.running_looks += u32::from(reading.state == 'R');
        if let Some(frames) = &frames {
            let same = frames.iter().zip(&self.frames).take_while(|(now, first)| now == first).count();
            motion.steady_frames = motion.steady_frames.min(same);
        }
        if reading.is_blocked {
            let stack = frames.map(|frames| hash(frames.into_iter().filter(|&frame| frame != 0).collect::<Vec<_>>()));
            let (first_stack, first_wait) = *self.asleep.get_or_insert((stack.unwrap_or(0), wait));
            motion.changed |= stack.is_some_and(|stack| stack != first_stack);
            motion.same_wait &= wait == first_wait;
        }
        let before = std::mem::replace(&mut self.last, (thread, reading.clone()));
        if before.1.is_blocked {
            self.last_asleep = Some(before);
        }
    }

    /// A thread that mostly sleeps is shown asleep.
    fn conclude(self, looks: u32) -> (Thread, Reading) {
        let mostly_sleeps = self.motion.running_looks * 2 < self.looks;
        let is_new = self.looks < looks;
        let motion = Motion {
            same_wait: self.motion.same_wait && mostly_sleeps && !is_new,
            changed: self.motion.changed || is_new,
            steady_frames: if is_new { 0 } else { self.motion.steady_frames },
            ..self.motion
        };
        let (thread, reading) =
            self.last_asleep.filter(|_| mostly_sleeps && !self.last.1.is_blocked).unwrap_or(self.last);
        (Thread { motion: Some(motion), ..thread }, reading)
    }
}
