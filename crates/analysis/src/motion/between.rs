//! What moved between two readings of a job.

use facts::{Actor, Facts, Kind, Purpose};
use model::{Frame, Process, Snapshot, Thread};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::summary::summarise;
use crate::place::{path, shared};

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
    /// They are in one reading, and the other does not say whether they lived.
    pub not_read: Vec<Change<'a>>,
}

#[derive(Serialize)]
pub struct Change<'a> {
    pub host: &'a str,
    pub pid: u32,
    pub tid: u32,
    pub rank: Option<u32>,
    /// The program's name for the thread, or else the kernel's.
    pub name: &'a str,
    /// Processor time between the readings.
    pub cpu_us: Option<u64>,
    /// The frames that differ, innermost first: only Python's or Java's, if any of those do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub before: Vec<&'a Frame>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<&'a Frame>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<Count<'a>>,
}

#[derive(Serialize, PartialEq, Eq, Hash)]
pub struct Count<'a> {
    pub name: &'a str,
    pub before: i64,
    pub after: i64,
}

impl Movement<'_> {
    /// How many threads are in both readings.
    pub fn compared(&self) -> usize {
        self.moved.len() + self.ran.len() + self.still.len()
    }
}

/// The processes of one reading.
struct Index<'a> {
    snapshot: &'a Snapshot,
    by_pid: FxHashMap<u32, Vec<usize>>,
    by_key: FxHashMap<(&'a str, u32, Option<u32>), usize>,
}

fn key(process: &Process) -> (&str, u32, Option<u32>) {
    (&process.host, process.pid, process.rank.filter(|_| !process.was_read()))
}

impl<'a> Index<'a> {
    fn new(snapshot: &'a Snapshot) -> Self {
        let mut index = Self { snapshot, by_pid: FxHashMap::default(), by_key: FxHashMap::default() };
        for (at, process) in snapshot.processes.iter().enumerate() {
            index.by_pid.entry(process.pid).or_default().push(at);
            index.by_key.insert(key(process), at);
        }
        index
    }

    /// A pid that was used again is another process. A core tells neither when its process started nor, truly, where.
    fn find(&self, process: &Process) -> Option<usize> {
        let is_core = |it: &Process| it.started_at_ticks == 0;
        let other = |at: &usize| &self.snapshot.processes[*at];
        if let Some(at) = self.by_key.get(&key(process)) {
            let is_same = other(at).started_at_ticks == process.started_at_ticks;
            return (is_same || is_core(process) || is_core(other(at))).then_some(*at);
        }
        let is_it =
            |it: &Process| (is_core(process) || is_core(it)) && (&it.name, it.rank) == (&process.name, process.rank);
        self.by_pid.get(&process.pid).filter(|_| process.was_read())?.iter().find(|at| is_it(other(at))).copied()
    }

    /// Whether this reading shows that a process which it lacks did not live then.
    fn rules_out(&self, process: &Process) -> bool {
        let parent = self.by_key.get(&(&*process.host, process.parent, None)).map(|&at| &self.snapshot.processes[at]);
        let is_disowned =
            parent.and_then(|parent| parent.children.as_ref()).is_some_and(|it| !it.contains(&process.pid));
        is_disowned || self.by_key.contains_key(&key(process))
    }

    /// Whether it has all the threads of this, its own process.
    fn is_whole(&self, process: &Process) -> bool {
        let is_about_it = |failure: &model::Failure| failure.pid == Some(process.pid) && failure.host == process.host;
        !process.is_excerpt && !self.snapshot.failures.iter().any(is_about_it)
    }
}

pub fn between<'a>(before: &Facts<'a>, after: &Facts<'a>) -> Movement<'a> {
    let mut movement = Movement::default();
    let (then, now) = (Index::new(before.snapshot), Index::new(after.snapshot));
    let mut is_matched = vec![false; before.families.len()];
    for (process, family) in after.snapshot.processes.iter().zip(&after.families) {
        let Some(at) = then.find(process) else {
            let list = if then.rules_out(process) { &mut movement.started } else { &mut movement.not_read };
            list.extend(process.threads.iter().map(|thread| change(process, thread)));
            continue;
        };
        let earlier = &before.snapshot.processes[at];
        is_matched[at] = true;
        movement.interval_ms = movement.interval_ms.max(process.taken_at_ms.abs_diff(earlier.taken_at_ms));
        let mut threads: FxHashMap<_, _> = earlier.threads.iter().map(|thread| (thread.tid, thread)).collect();
        let counts = before.families[at].log.as_ref().zip(family.log.as_ref()).filter(|(a, b)| a.count != b.count);
        let mut calls =
            counts.map(|(a, b)| Count { name: "collectives", before: a.count as i64, after: b.count as i64 });
        for actor in after.actors[family.threads.clone()].iter().filter(|actor| actor.kind == Kind::Thread) {
            match threads.remove(&actor.thread.tid) {
                Some(thread) => movement.compare(after, (earlier, thread), actor, calls.take()),
                None if then.is_whole(earlier) => movement.started.push(change(process, actor.thread)),
                None => movement.not_read.push(change(process, actor.thread)),
            }
        }
        let list =
            if threads.is_empty() || now.is_whole(process) { &mut movement.ended } else { &mut movement.not_read };
        list.extend(earlier.threads.iter().filter(|it| threads.contains_key(&it.tid)).map(|it| change(earlier, it)));
    }
    for (process, _) in before.snapshot.processes.iter().zip(is_matched).filter(|(_, is_matched)| !is_matched) {
        let list = if now.rules_out(process) { &mut movement.ended } else { &mut movement.not_read };
        list.extend(process.threads.iter().map(|thread| change(process, thread)));
    }
    movement
}

fn change<'a>(process: &'a Process, thread: &'a Thread) -> Change<'a> {
    Change {
        host: &process.host,
        pid: process.pid,
        tid: thread.tid,
        rank: process.rank,
        name: thread.given_name().unwrap_or(&thread.name),
        cpu_us: None,
        before: Vec::new(),
        after: Vec::new(),
        counters: Vec::new(),
    }
}

impl<'a> Movement<'a> {
    fn compare(&mut self, facts: &Facts, earlier: (&Process, &'a Thread), actor: &Actor<'a>, calls: Option<Count<'a>>) {
        let (process, later) = (actor.process, actor.thread);
        let cpu_us = later.cpu_us.zip(earlier.1.cpu_us).map(|(later, earlier)| later.saturating_sub(earlier));
        let mut change = Change { cpu_us, ..change(process, later) };
        if !matches!(actor.purpose, Purpose::Housekeeping | Purpose::Helper) {
            (change.before, change.after) = differing(facts, earlier, (process, later));
            change.counters = counts(earlier.1, later).into_iter().chain(calls).collect();
        }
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

type Sighting<'p, 'a> = (&'p Process, &'a Thread);

fn differing<'a>(
    facts: &Facts,
    earlier: Sighting<'_, 'a>,
    later: Sighting<'_, 'a>,
) -> (Vec<&'a Frame>, Vec<&'a Frame>) {
    // Inside a loop that only waits, every look finds another place.
    let steady = |(process, thread): Sighting| {
        summarise(&facts.roles, process, thread).filter(|it| it.motion.spins).map(|it| it.motion.steady_frames)
    };
    let depth = steady(earlier).zip(steady(later)).map_or(usize::MAX, |(earlier, later)| earlier.min(later));
    let rests = |only_managed: bool| {
        let [mut before, mut after] = [earlier, later].map(|(process, thread)| {
            let mut path = path(&facts.roles, process, &thread.frames);
            path.truncate(depth);
            path.retain(|frame| frame.is_managed() || !only_managed);
            path
        });
        let shared = shared(&before, &after);
        let rest = |path: &mut Vec<&'a Frame>| path.drain(shared..).rev().collect::<Vec<_>>();
        Some((rest(&mut before), rest(&mut after))).filter(|(before, after)| before.len() + after.len() > 0)
    };
    // A stack that was not read has not moved.
    let are_read = !earlier.1.frames.is_empty() && !later.1.frames.is_empty();
    are_read.then(|| rests(true).or_else(|| rests(false))).flatten().unwrap_or_default()
}
