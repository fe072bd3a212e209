//! What moved between two readings of a job.

use model::{Frame, Name, Process, Thread};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::groups::{mpi_call, place};

/// Every thread of either reading is in exactly one list.
#[derive(Default, Serialize)]
pub struct Movement<'a> {
    /// The longest time between the two readings of a process.
    pub interval_ms: u64,
    /// In another place, or at another step of a loop.
    pub moved: Vec<Change<'a>>,
    /// They ran, and are where they were: they poll or spin, or a loop brought them back.
    pub ran: Vec<Change<'a>>,
    /// In the same place, and not known to have run.
    pub still: Vec<Change<'a>>,
    pub started: Vec<Change<'a>>,
    pub ended: Vec<Change<'a>>,
}

#[derive(Serialize)]
pub struct Change<'a> {
    pub host: &'a str,
    pub pid: u32,
    pub tid: u32,
    pub rank: Option<u32>,
    /// Python's name for the thread, or else the kernel's.
    pub name: &'a str,
    /// Processor time between the readings.
    pub cpu_us: Option<u64>,
    /// The frames that differ, innermost first: only Python's, if any of those do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub before: Vec<&'a Frame>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<&'a Frame>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<Count<'a>>,
}

#[derive(Serialize, PartialEq, Eq, Hash)]
pub struct Count<'a> {
    pub name: &'a Name,
    pub before: i64,
    pub after: i64,
}

impl Movement<'_> {
    /// How many threads are in both readings.
    pub fn compared(&self) -> usize {
        self.moved.len() + self.ran.len() + self.still.len()
    }
}

/// A pid that was used again is another process. Cores do not tell when theirs started.
pub fn is_same_process(a: &Process, b: &Process) -> bool {
    let starts = [a.started_at_ticks, b.started_at_ticks];
    (&a.host, a.pid) == (&b.host, b.pid) && (starts[0] == starts[1] || starts.contains(&0))
}

pub fn between<'a>(before: &'a [Process], after: impl IntoIterator<Item = &'a Process>) -> Movement<'a> {
    let mut movement = Movement::default();
    let mut unmatched: FxHashMap<_, _> = before.iter().map(|process| ((&process.host, process.pid), process)).collect();
    for process in after {
        let key = (&process.host, process.pid);
        let earlier = unmatched.get(&key).copied().filter(|earlier| is_same_process(earlier, process));
        let mut threads: FxHashMap<_, _> = earlier.iter().flat_map(|it| &it.threads).map(|it| (it.tid, it)).collect();
        for thread in &process.threads {
            match threads.remove(&thread.tid) {
                Some(earlier) => movement.compare(process, earlier, thread),
                None => movement.started.push(change(process, thread)),
            }
        }
        if let Some(earlier) = earlier {
            unmatched.remove(&key);
            movement.interval_ms = movement.interval_ms.max(process.taken_at_ms.abs_diff(earlier.taken_at_ms));
            let ended = earlier.threads.iter().filter(|thread| threads.contains_key(&thread.tid));
            movement.ended.extend(ended.map(|thread| change(earlier, thread)));
        }
    }
    for process in before.iter().filter(|process| unmatched.contains_key(&(&process.host, process.pid))) {
        movement.ended.extend(process.threads.iter().map(|thread| change(process, thread)));
    }
    movement
}

fn change<'a>(process: &'a Process, thread: &'a Thread) -> Change<'a> {
    Change {
        host: &process.host,
        pid: process.pid,
        tid: thread.tid,
        rank: process.rank,
        name: thread.python.as_ref().and_then(|python| python.name.as_ref()).unwrap_or(&thread.name),
        cpu_us: None,
        before: Vec::new(),
        after: Vec::new(),
        counters: Vec::new(),
    }
}

impl<'a> Movement<'a> {
    fn compare(&mut self, process: &'a Process, earlier: &'a Thread, later: &'a Thread) {
        let (before, after) = differing(earlier, later, process.python.as_ref().map(|python| &python.module));
        let cpu_us = later.cpu_us.zip(earlier.cpu_us).map(|(later, earlier)| later.saturating_sub(earlier));
        let change = Change { cpu_us, before, after, counters: counts(earlier, later), ..change(process, later) };
        match change.before.len() + change.after.len() + change.counters.len() {
            1.. => self.moved.push(change),
            0 if cpu_us.is_some_and(|time| time > 0) => self.ran.push(change),
            0 => self.still.push(change),
        }
    }
}

fn counts<'a>(earlier: &'a Thread, later: &'a Thread) -> Vec<Count<'a>> {
    let counters = |thread: &'a Thread| thread.python.iter().flat_map(|python| &python.counters);
    let count = |now: &'a model::python::Counter| {
        let then = counters(earlier).find(|then| (&then.function, &then.name) == (&now.function, &now.name))?;
        (then.value != now.value).then_some(Count { name: &now.name, before: then.value, after: now.value })
    };
    counters(later).filter_map(count).collect()
}

fn differing<'a>(
    earlier: &'a Thread,
    later: &'a Thread,
    interpreter: Option<&Name>,
) -> (Vec<&'a Frame>, Vec<&'a Frame>) {
    // Inside a loop that only waits, every look finds another place.
    let steady = |thread: &Thread| thread.motion.filter(|motion| motion.spins).map(|motion| motion.steady_frames);
    let depth = steady(earlier).zip(steady(later)).map_or(usize::MAX, |(earlier, later)| earlier.min(later));
    let path = |thread: &'a Thread, only_python: bool| {
        let mut path: Vec<_> = thread.frames.iter().rev().take(depth).collect();
        path.truncate(path.iter().position(|frame| mpi_call(frame).is_some()).map_or(usize::MAX, |call| call + 1));
        // The interpreter runs one line by other paths once it has specialised it.
        let has_python = path.iter().any(|frame| frame.is_python());
        path.retain(|frame| frame.is_python() || !(only_python || has_python && Some(&frame.module) == interpreter));
        path
    };
    let is_same =
        |a: &Frame, b: &Frame| place(a) == place(b) || mpi_call(a).is_some_and(|call| mpi_call(b) == Some(call));
    let rests = |only_python| {
        let (mut before, mut after) = (path(earlier, only_python), path(later, only_python));
        let shared = before.iter().zip(&after).take_while(|(a, b)| is_same(a, b)).count();
        let rest = |path: &mut Vec<&'a Frame>| path.drain(shared..).rev().collect::<Vec<_>>();
        Some((rest(&mut before), rest(&mut after))).filter(|(before, after)| before.len() + after.len() > 0)
    };
    // A stack that was not read has not moved.
    let are_read = !earlier.frames.is_empty() && !later.frames.is_empty();
    are_read.then(|| rests(true).or_else(|| rests(false))).flatten().unwrap_or_default()
}
