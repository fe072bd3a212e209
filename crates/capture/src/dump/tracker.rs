//! One thread over the looks of a watch.

use std::hash::BuildHasher;
use std::time::Instant;

use model::python::Gil;
use model::{Asleep, End, Look, ManagedThread, Scene, Thread, Track};
use rustc_hash::FxBuildHasher;
use sys::proc::Schedule;

use super::reading::Reading;

#[derive(Clone)]
pub struct Tracker {
    pub tid: u32,
    pub track: Track,
    /// Every reading, for as long as each has found the thread in a loop that may be a spin.
    pub spin_samples: Vec<Reading>,
    first: Schedule,
    since: Option<Instant>,
    last_runs: u64,
    /// A hash of each frame's variables in the first whole look, outermost first.
    first_variables: Option<Vec<u64>>,
    /// A hash of all variables, for each number that a look has given them.
    variables: Vec<u64>,
    /// The last look that found it running, and the last that found it asleep. A whole one is not given up for a cut one.
    running: Option<(Thread, Reading)>,
    asleep: Option<(Thread, Reading)>,
    /// Only some looks read it.
    managed_name: Option<String>,
}

fn is_cut(thread: &Thread, reading: &Reading) -> bool {
    thread.end != End::Complete || reading.python.is_torn
}

impl Tracker {
    pub fn new(reading: &Reading) -> Self {
        Self {
            tid: reading.tid,
            track: Track { spins: true, ..Track::default() },
            spin_samples: Vec::new(),
            first: reading.schedule,
            since: reading.time,
            last_runs: reading.schedule.runs,
            first_variables: None,
            variables: Vec::new(),
            running: None,
            asleep: None,
            managed_name: None,
        }
    }

    /// Since the look before.
    pub fn has_run(&self, reading: &Reading) -> bool {
        !reading.is_blocked || self.last_runs != reading.schedule.runs
    }

    /// `variables` is absent if the thread has not run since the look before.
    pub fn add(&mut self, thread: Thread, reading: &Reading, variables: Option<Vec<u64>>, gil_holder: Option<u32>) {
        let scene = Scene {
            frames: thread.frames.clone(),
            is_cut: is_cut(&thread, reading),
            asleep: reading.is_blocked.then(|| asleep(&thread, reading, gil_holder)),
            counters: thread.python.as_ref().map(|python| python.counters.clone()).unwrap_or_default(),
        };
        let before = self.track.looks.last().copied().unwrap_or_default();
        let (variables, unchanged_frames) = match variables {
            Some(variables) => self.compare(variables, scene.is_cut),
            None => (before.variables, before.unchanged_frames),
        };
        let look = Look {
            at_ms: reading.time.zip(self.since).map_or(0, |(now, since)| (now - since).as_millis() as u32),
            times: 1,
            state: reading.state,
            cpu_us: reading.schedule.cpu_ns.saturating_sub(self.first.cpu_ns) / 1000,
            runs: reading.schedule.runs.saturating_sub(self.first.runs) as u32,
            scene: place_in(&mut self.track.scenes, scene),
            variables,
            unchanged_frames,
        };
        match self.track.looks.last_mut() {
            Some(last) if Look { times: 1, ..*last } == look => last.times += 1,
            _ => self.track.looks.push(look),
        }
        self.last_runs = reading.schedule.runs;
        self.managed_name = thread.managed.as_ref().map(|it| it.name.clone()).or(self.managed_name.take());
        let slot = if reading.is_blocked { &mut self.asleep } else { &mut self.running };
        if !is_cut(&thread, reading) || slot.as_ref().is_none_or(|(thread, reading)| is_cut(thread, reading)) {
            *slot = Some((thread, reading.clone()));
        }
    }

    /// Counts what the thread has done since its last look, without reading it again.
    pub fn add_runs(&mut self, now: Schedule) {
        if let Some(last) = self.track.looks.last_mut() {
            last.runs = now.runs.saturating_sub(self.first.runs) as u32;
        }
    }

    fn compare(&mut self, mut variables: Vec<u64>, is_cut: bool) -> (u16, u32) {
        let first = match &self.first_variables {
            None if is_cut => &variables,
            _ => self.first_variables.get_or_insert_with(|| variables.clone()),
        };
        let unchanged = variables.iter().zip(first).take_while(|(now, first)| now == first).count();
        // An interpreter's own frames come and go as it specialises a line.
        variables.retain(|&hash| hash != 0);
        (place_in(&mut self.variables, FxBuildHasher.hash_one(variables)), unchanged as u32)
    }

    /// The look that stands for the thread. One that mostly sleeps is shown asleep.
    pub fn conclude(self) -> Option<(Thread, Reading)> {
        let looks = |is_running| self.track.looks.iter().filter(move |look| (look.state == 'R') == is_running);
        let [running, resting] = [true, false].map(|it| looks(it).map(|look| u32::from(look.times)).sum::<u32>());
        let is_asleep_now = self.track.looks.last().and_then(|look| self.track.scene(look)?.asleep.as_ref()).is_some();
        let (thread, reading) = match is_asleep_now || running < resting {
            true => self.asleep.or(self.running)?,
            false => self.running.or(self.asleep)?,
        };
        let managed = thread.managed.or(self.managed_name.map(|name| ManagedThread { name, waits_for: None }.into()));
        Some((Thread { track: Some(self.track.into()), managed, ..thread }, reading))
    }
}

/// Adds the item if it is new. A watch has a dozen looks.
fn place_in<T: PartialEq>(items: &mut Vec<T>, item: T) -> u16 {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    }) as u16
}

fn asleep(thread: &Thread, reading: &Reading, gil_holder: Option<u32>) -> Asleep {
    let python = thread.python.as_ref();
    match python.and_then(|python| python.wait.clone()) {
        _ if python.is_some_and(|python| python.gil == Some(Gil::Waits)) => Asleep::Gil(gil_holder),
        Some(wait) => Asleep::Python(wait.into()),
        None => {
            let call = reading.syscall.map(|call| (call.number, call.arguments[0]));
            Asleep::Kernel(call, thread.wait.as_ref().and_then(|wait| wait.on.clone()).map(Box::new))
        }
    }
}
