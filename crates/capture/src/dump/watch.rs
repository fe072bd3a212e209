//! Several looks at a process, kept as each thread's track.

use std::time::{Duration, Instant};

use model::python::Gil;
use model::{Process, Thread, Watch};
use rustc_hash::FxHashMap;
use sys::proc::Dir;
use sys::signals::asked_to_finish;

use super::ends::{Ends, held_by};
use super::error::Error;
use super::liveness::{failure_of, live_thread};
use super::options::Selection;
use super::outcome::Outcome;
use super::process::LiveProcess;
use super::reader::Witness;
use super::reading::Reading;
use super::tracker::Tracker;
use super::{spin, tree};

const INTERVALS: u32 = 10;
/// However long a look takes.
const FEWEST_LOOKS: u32 = 3;
/// A watch that is cut shorter than this cannot tell a hang from a pause.
const SHORTEST_PART: Duration = Duration::from_secs(1);
const NAP: Duration = Duration::from_millis(110);
const NAPS_PER_CHECK: u64 = 5;
/// How many of a thread's Python frames, from each end, have their variables compared.
const COMPARED_FRAMES: usize = 24;
/// Lets a thread get on, so that the next pause finds it elsewhere if it can be.
const BETWEEN_PAUSES: Duration = Duration::from_millis(1);
const MOST_SPINNERS: usize = 64;
const SPIN_SAMPLING: Duration = Duration::from_millis(500);
/// On a crowded machine, a loop that does not yield is followed until it has given enough samples to judge it by.
const LONGEST_SPIN_SAMPLING: Duration = Duration::from_secs(5);

/// What a watch has found so far.
#[derive(Clone, Default)]
struct Seen {
    watch: Watch,
    trackers: FxHashMap<u32, Tracker>,
    /// Over all the looks.
    paused_us: FxHashMap<u32, u64>,
    /// At the start.
    children: Vec<u32>,
}

/// Whether a watch that ends now can tell a hang from a pause. `asked` is its duration, unless it was interrupted.
fn is_telling(looks: u32, watched: Duration, asked: Option<Duration>) -> bool {
    (watched >= SHORTEST_PART && looks >= FEWEST_LOOKS) || asked.is_some_and(|asked| watched >= asked)
}

impl LiveProcess<'_> {
    pub fn watch(mut self, duration: Duration) -> Result<Outcome, Error> {
        let mut interim = None;
        match (self.look_until_done(duration, &mut interim), interim) {
            (Err(error), Some(interim)) if error.is_exit() => {
                Ok(Outcome { shortfall: Some(Error::ExitedInWatch), ..interim })
            }
            (outcome, _) => outcome,
        }
    }

    /// Descriptors and memory go with a process, so `interim` is kept ready: the outcome of a watch that ended sooner.
    fn look_until_done(&mut self, duration: Duration, interim: &mut Option<Outcome>) -> Result<Outcome, Error> {
        let mut seen = Seen { children: tree::children(&self.reader.process), ..Seen::default() };
        let (mut readings, mut records) = (Vec::<Reading>::new(), Vec::new());
        let (mut start, mut interim_due) = (None, Duration::ZERO);
        loop {
            let ids;
            // Every thread is watched at least from the end of the first reading to the start of the last.
            let watched = start.map(|start: Instant| start.elapsed()).unwrap_or_default();
            let is_whole = watched >= duration && seen.watch.looks + 1 >= FEWEST_LOOKS;
            let is_interrupted = !is_whole && asked_to_finish();
            let is_interim = self.reader.shared.options.outlives && (interim_due..duration).contains(&watched);
            (ids, readings) = self.read_threads(&Selection::default(), &readings)?;
            let start = *start.get_or_insert_with(Instant::now);
            let is_first = seen.watch.looks == 0;
            let mut process = self.name(&ids, &readings, is_first || is_whole || is_interrupted || is_interim);
            process.records.splice(..0, records.iter().cloned());
            if is_first {
                records = process.records.clone();
            }
            self.check_unchanged()?;
            self.describe_waits(&mut process.threads, &readings, false);
            self.returns.look(&self.reader.space, &readings);
            let known = seen.trackers.len();
            let kept = self.follow(&mut seen.trackers, &mut process, &readings);
            for reading in readings.iter_mut().filter(|reading| reading.paused_us > 0) {
                *seen.paused_us.entry(reading.tid).or_default() += std::mem::take(&mut reading.paused_us);
            }
            seen.watch.turnover |= !is_first && (kept != known || kept != seen.trackers.len());
            seen.watch.looks += 1;
            seen.watch.duration_ms = watched.as_millis() as u64;

            let is_telling = is_telling(seen.watch.looks, watched, (!is_interrupted).then_some(duration));
            if is_whole || is_interrupted || Instant::now() >= self.deadline {
                let shortfall = match is_interrupted {
                    true => Some(Error::Interrupted),
                    false => (seen.watch.looks < FEWEST_LOOKS).then_some(Error::Unfinished),
                };
                let outcome = self.conclude(process, &readings, seen, is_telling);
                if interim.is_some() {
                    self.check_unchanged()?;
                }
                return Ok(Outcome { shortfall, ..outcome });
            } else if is_interim {
                let mut outcome = self.conclude(process, &readings, seen.clone(), is_telling);
                outcome.ends.held = held_by(&self.live.dir).filter(|_| self.check_unchanged().is_ok());
                // One that may lack its last details is better than none.
                if self.check_unchanged().is_ok() || interim.is_none() {
                    *interim = Some(outcome);
                }
                interim_due = watched + SHORTEST_PART;
            }
            let (elapsed, interval) = (start.elapsed(), duration / INTERVALS);
            let due =
                interval * (elapsed.as_nanos() / interval.as_nanos().max(1) + 1).min((INTERVALS + 1).into()) as u32;
            // A long watch may be cut short, and should have something to tell by then.
            let soon = if seen.watch.looks < FEWEST_LOOKS { SHORTEST_PART / 2 * seen.watch.looks } else { duration };
            self.rest_until(start + due.min(soon).min(duration))?;
        }
    }

    /// The looks of a long watch are far apart, and neither Ctrl-C nor the process's end should wait for the next.
    fn rest_until(&self, due: Instant) -> Result<(), Error> {
        for naps in 1u64.. {
            let left = due.saturating_duration_since(Instant::now());
            if left.is_zero() || asked_to_finish() {
                break;
            } else if naps.is_multiple_of(NAPS_PER_CHECK) {
                self.check_unchanged()?;
            }
            std::thread::sleep(left.min(NAP));
        }
        Ok(())
    }

    /// Adds what is slow to read. Unless the watch `is_telling`, the process counts as seen once.
    fn conclude(&mut self, mut process: Process, readings: &[Reading], mut seen: Seen, is_telling: bool) -> Outcome {
        let remaining = tree::children(&self.reader.process);
        seen.watch.turnover |= seen.children != remaining;
        let has_exited =
            |&pid: &u32| Dir::of(pid).is_ok_and(|child| matches!(live_thread(&child), Err(Error::Zombie(_))));
        let (exited, living) = remaining.into_iter().partition(has_exited);
        (process.children, process.exited_children) = (Some(living), exited);
        process.failed_children = process.exited_children.iter().filter_map(|&pid| failure_of(pid)).collect();

        let mut trackers: Vec<_> = readings.iter().filter_map(|reading| seen.trackers.remove(&reading.tid)).collect();
        trackers.iter_mut().for_each(|it| it.track.has_returned = self.returns.has_returned(it.tid));
        if is_telling && !process.records.is_empty() {
            self.confirm_rest(&mut trackers);
        }
        if is_telling {
            self.confirm_spins(&mut trackers, &mut seen.paused_us);
        }
        let readings: Vec<_>;
        (process.threads, readings) = trackers.into_iter().filter_map(Tracker::conclude).unzip();
        for thread in &mut process.threads {
            thread.paused_us = seen.paused_us.get(&thread.tid).copied().unwrap_or(0);
        }
        match is_telling {
            true => process.watch = Some(seen.watch),
            false => process.threads.iter_mut().for_each(|thread| thread.track = None),
        }
        self.describe_waits(&mut process.threads, &readings, true);
        self.reader.python.iter_mut().for_each(|python| python.add_tasks(&self.reader.space, &mut process));
        super::gpu::add(self.reader.shared, &self.reader.space, &mut process);
        let ends = Ends::of(self, &mut process, &readings);
        Outcome { process, shortfall: None, ends }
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

    /// The runtimes' records are read after the stacks, so a sleeper that has woken in between does not fit them.
    fn confirm_rest(&self, trackers: &mut [Tracker]) {
        for tracker in trackers.iter_mut().filter(|tracker| !tracker.track.has_run()) {
            if let Ok(now) = self.reader.process.thread(tracker.tid).and_then(|it| Ok(Witness::call(&it)?.first)) {
                tracker.add_runs(now);
            }
        }
    }

    /// A thread that had to be paused to be read is paused again, since perf is denied.
    fn sample_again(&mut self, earlier: Vec<Reading>, deadline: Instant) -> Vec<Reading> {
        let (mut paused, others): (Vec<_>, Vec<_>) = earlier.into_iter().partition(|reading| reading.paused_us > 0);
        for reading in &mut paused {
            *reading = Reading { paused_us: 0, ..reading.clone() }.unread("it could not be paused");
            std::thread::sleep(BETWEEN_PAUSES);
            self.reader.pause_one(reading);
        }
        paused.extend(self.reader.running(others, deadline));
        paused
    }

    fn confirm_spins(&mut self, trackers: &mut [Tracker], paused_us: &mut FxHashMap<u32, u64>) {
        let suspects = trackers.iter().filter(|tracker| tracker.track.spins).take(MOST_SPINNERS);
        let mut samples: FxHashMap<_, _> =
            suspects.map(|tracker| (tracker.tid, tracker.spin_samples.clone())).collect();
        let (usual_end, last_end) = (Instant::now() + SPIN_SAMPLING, Instant::now() + LONGEST_SPIN_SAMPLING);
        // A thread that gives no sample must not be asked for ever.
        for round in 0.. {
            let is_late = Instant::now() >= usual_end;
            if is_late && (round >= spin::SAMPLES || Instant::now() >= last_end.min(self.deadline)) {
                break;
            }
            let deadline = if is_late { last_end.min(self.deadline) } else { usual_end };
            let is_wanted = |samples: &&Vec<Reading>| match is_late {
                true => spin::is_undecided(&self.reader.space, samples),
                false => samples.len() < spin::SAMPLES,
            };
            let wanted = samples.values().filter(is_wanted);
            let wanted: Vec<_> = wanted.map(|samples| samples[0].clone()).collect();
            if wanted.is_empty() {
                break;
            }
            for sample in self.sample_again(wanted, deadline).into_iter().filter(|sample| sample.unread.is_none()) {
                *paused_us.entry(sample.tid).or_default() += sample.paused_us;
                samples.entry(sample.tid).or_default().push(sample);
            }
        }
        for tracker in trackers {
            let samples = samples.get(&tracker.tid);
            tracker.track.spins = samples.is_some_and(|samples| spin::is_spinning(&self.reader.space, samples));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_that_is_cut_short_tells_only_if_it_has_lasted() {
        let ms = Duration::from_millis;
        for (looks, watched, asked, expected) in [
            (1, 0, Some(1000), false),
            (5, 400, Some(1000), false),
            (2, 1500, Some(60_000), false),
            (3, 1500, Some(60_000), true),
            (11, 200, Some(200), true),
            (2, 200, None, false),
        ] {
            assert_eq!(is_telling(looks, ms(watched), asked.map(ms)), expected, "{looks} looks in {watched} ms");
        }
    }
}
