//! Several looks at a process, kept as each thread's track.

use std::time::{Duration, Instant};

use model::python::Gil;
use model::{Process, Thread, Watch};
use rustc_hash::FxHashMap;
use sys::proc::Dir;

use super::ends::Ends;
use super::error::Error;
use super::liveness::live_thread;
use super::options::Selection;
use super::outcome::Outcome;
use super::process::LiveProcess;
use super::reading::Reading;
use super::tracker::Tracker;
use super::{spin, tree};

const INTERVALS: u32 = 10;
/// However long a look takes.
const FEWEST_LOOKS: u32 = 3;
/// How many of a thread's Python frames, from each end, have their variables compared.
const COMPARED_FRAMES: usize = 24;
const MOST_SPINNERS: usize = 64;
const SPIN_SAMPLING: Duration = Duration::from_millis(500);

impl LiveProcess<'_> {
    pub fn watch(mut self, duration: Duration) -> Result<Outcome, Error> {
        let children = tree::children(&self.reader.process);
        let (mut trackers, mut readings) = (FxHashMap::<u32, Tracker>::default(), Vec::new());
        let (mut watch, mut start) = (Watch::default(), None);
        let mut records = Vec::new();
        let mut process = loop {
            let ids;
            // Every thread is watched at least from the end of the first reading to the start of the last.
            let watched = start.map(|start: Instant| start.elapsed()).unwrap_or_default();
            (ids, readings) = self.read_threads(&Selection::default(), &readings)?;
            let start = *start.get_or_insert_with(Instant::now);
            let is_last = watched >= duration && watch.looks + 1 >= FEWEST_LOOKS;
            let mut process = self.name(&ids, &readings, is_last || watch.looks == 0);
            records.append(&mut process.records);
            self.check_unchanged()?;
            self.describe_waits(&mut process.threads, &readings, false);
            let known = trackers.len();
            let kept = self.follow(&mut trackers, &mut process, &readings);
            watch.turnover |= watch.looks > 0 && (kept != known || kept != trackers.len());
            watch.looks += 1;

            watch.duration_ms = watched.as_millis() as u64;
            if is_last || Instant::now() >= self.deadline {
                break process;
            }
            let (elapsed, interval) = (start.elapsed(), duration / INTERVALS);
            let due =
                interval * (elapsed.as_nanos() / interval.as_nanos().max(1) + 1).min((INTERVALS + 1).into()) as u32;
            std::thread::sleep(due.min(duration).saturating_sub(elapsed));
        };
        let remaining = tree::children(&self.reader.process);
        watch.turnover |= children != remaining;
        let has_exited =
            |&pid: &u32| Dir::of(pid).is_ok_and(|child| matches!(live_thread(&child), Err(Error::Zombie(_))));
        let (exited, living) = remaining.into_iter().partition(has_exited);
        (process.children, process.exited_children, process.records) = (Some(living), exited, records);

        let mut trackers: Vec<_> = readings.iter().filter_map(|reading| trackers.remove(&reading.tid)).collect();
        self.confirm_spins(&mut trackers);
        (process.threads, readings) = trackers.into_iter().filter_map(Tracker::conclude).unzip();
        self.describe_waits(&mut process.threads, &readings, true);
        process.watch = Some(watch);
        self.reader.python.iter_mut().for_each(|python| python.add_tasks(&self.reader.space, &mut process));
        super::gpu::add(self.reader.shared, &self.reader.space, &mut process);
        let ends = Ends::of(&self, &mut process, &readings);
        let shortfall = (watch.looks < FEWEST_LOOKS).then_some(Error::Unfinished);
        Ok(Outcome { process, shortfall, ends })
    }

    /// Moves the threads of one look into their trackers. Returns how many had one already.
    fn follow(&self, trackers: &mut FxHashMap<u32, Tracker>, process: &mut Process, readings: &[Reading]) -> usize {
        let holds_gil = |thread: &&Thread| thread.python.as_ref().is_some_and(|python| python.gil == Some(Gil::Holds));
        let gil_holder = process.threads.iter().find(holds_gil).map(|thread| thread.tid);
        let mut earlier = std::mem::take(trackers);
        let mut kept = 0;
        for (thread, reading) in std::mem::take(&mut process.threads).into_iter().zip(readings) {
            let known = earlier.remove(&thread.tid).inspect(|_| kept += 1);
            let has_run = known.as_ref().is_none_or(|tracker| tracker.has_run(reading));
            let variables = has_run.then(|| self.variables(process, &thread, reading));
            let mut tracker = known.unwrap_or_else(|| Tracker::new(reading));
            tracker.add(thread, reading, variables, gil_holder);
            tracker.track.spins &= spin::loop_of(&self.reader.space, reading).is_some();
            tracker.spin_samples.extend(tracker.track.spins.then(|| reading.clone()));
            trackers.insert(reading.tid, tracker);
        }
        kept
    }

    /// A hash of each frame's variables, outermost first, or zero where they are not the program's. Native variables
    /// change even while Python's stand still.
    fn variables(&self, process: &Process, thread: &Thread, reading: &Reading) -> Vec<u64> {
        let count = reading.python.frames().count();
        let fingerprint = |(index, frame)| match &self.reader.python {
            Some(python) if index < COMPARED_FRAMES || count - index <= COMPARED_FRAMES => {
                python.fingerprint(&self.reader.space, frame)
            }
            _ => 0,
        };
        let mut python = reading.python.frames().enumerate().map(fingerprint);
        let mut native = reading.contents.iter().copied().filter(|_| count == 0);
        let of_frame = |frame: &model::Frame| match frame.is_python() {
            true => python.next().unwrap_or(0),
            false if frame.inlined => 0,
            false => native
                .next()
                .filter(|_| (runtimes::LEXICON.frame)(process, frame).has_programs_variables())
                .unwrap_or(0),
        };
        let mut hashes: Vec<_> = thread.frames.iter().map(of_frame).collect();
        hashes.reverse();
        hashes
    }

    fn confirm_spins(&mut self, trackers: &mut [Tracker]) {
        let suspects = trackers.iter().filter(|tracker| tracker.track.spins).take(MOST_SPINNERS);
        let mut samples: FxHashMap<_, _> =
            suspects.map(|tracker| (tracker.tid, tracker.spin_samples.clone())).collect();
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
        for tracker in trackers {
            let samples = samples.get(&tracker.tid);
            tracker.track.spins = samples.is_some_and(|samples| spin::is_spinning(&self.reader.space, samples));
        }
    }
}
