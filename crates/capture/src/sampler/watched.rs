//! The live processes and threads, as the collecting thread knows them.

use std::io;
use std::sync::Arc;

use model::Name;
use model::profile::On;
use model::python::Counter;
use rustc_hash::{FxHashMap, FxHashSet};
use sys::perf::sampling::now;
use sys::proc::{Dir, Stat};

use super::awaited::Explainer;
use super::event::{Change, Event, State};
use super::ledger::Ledger;
use super::look::{Process, Thread};
use super::python_reader::PythonReader;
use crate::dump::rank;
use crate::space::Live;

/// With more threads than this, a long wait is noted less often than at each tick, in larger parts.
const THREADS_NOTED_AT_EACH_TICK: u64 = 16;
/// A new program's arguments appear a moment after its name.
const DESCRIBING_NS: u64 = 1_000_000_000;
/// A thread that ran this shortly before another woke may have woken it. Failing any, the last within the second limit.
const WAKING_NS: [u64; 2] = [1_000_000, 10_000_000];
const MOST_RECENT: usize = 16;
const MOST_WAKERS: usize = 64;

pub struct Watched {
    pub period_ns: u64,
    /// Whether time off the processor counts.
    pub wall: bool,
    pub processes: FxHashMap<u32, Process>,
    pub threads: FxHashMap<u32, Thread>,
    pub events: Vec<Event>,
    /// Has every blocked thread whose wait is not known, or is for a lock. Thousands of others may only sleep on.
    pub unsettled: FxHashSet<u32>,
    /// How many waits lasted to a tick and ended unseen, since this was last emptied.
    pub missed_waits: u32,
    next_count_ns: u64,
    explainer: Explainer,
}

impl Watched {
    pub fn new(period_ns: u64, wall: bool) -> Self {
        Self {
            period_ns,
            wall,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            events: Vec::new(),
            unsettled: FxHashSet::default(),
            missed_waits: 0,
            next_count_ns: 0,
            explainer: Explainer::new(),
        }
    }

    pub fn tell(&mut self, pid: u32, tid: u32, change: Change) {
        self.events.push(Event { time_ns: now(), pid, tid, change });
    }

    pub fn notice(&mut self, notice: String) {
        self.tell(0, 0, Change::Notice(notice));
    }

    /// Brings a process's threads up to date from /proc, and returns the new ones.
    pub fn survey_threads(&mut self, pid: u32) -> io::Result<Vec<u32>> {
        let listing = Dir::of(pid).and_then(|dir| Ok((dir.numbers_in("task")?, dir)));
        let listed: FxHashSet<u32> = listing.iter().flat_map(|(tids, _)| tids).copied().collect();
        let known = self.processes.get(&pid).map(|process| process.tids.clone()).unwrap_or_default();
        let mut found = Vec::new();
        if let Ok((_, dir)) = &listing {
            let stat =
                |tid: u32| dir.thread(tid).and_then(|thread| thread.stat()).ok().filter(|stat| !stat.has_exited());
            found.extend(listed.difference(&known).filter_map(|&tid| Some((stat(tid)?, tid))));
            // Oldest first: a name that several threads bear is the first one's.
            found.sort_by_key(|(stat, tid)| (*tid != pid, stat.started_at_ticks, *tid));
            for (stat, tid) in &found {
                let state = if stat.state == 'R' { State::Running } else { State::Blocked };
                self.add_thread(pid, *tid, stat.name.as_str().into(), state, now());
                self.tell(pid, *tid, Change::Found(stat.name.as_str().into()));
            }
            if known.contains(&pid) && stat(pid).is_none() {
                self.end_thread(pid, now());
            }
        }
        if listing.as_ref().err().is_none_or(sys::proc::is_gone) {
            known.difference(&listed).for_each(|&tid| self.end_thread(tid, now()));
        }
        if known.is_empty() && !found.is_empty() {
            self.open(pid);
            self.describe_soon(pid);
        }
        listing.map(|_| found.into_iter().map(|(_, tid)| tid).collect())
    }

    pub fn survey_mappings(&mut self, pid: u32) {
        let mut tids = self.processes.get(&pid).into_iter().flat_map(|process| &process.tids).take(4);
        // An exiting thread lists none.
        if let Some(mappings) = tids.find_map(|&tid| Dir::of(tid).ok()?.maps().ok().filter(|all| !all.is_empty())) {
            self.tell(pid, pid, Change::Surveyed(mappings));
        }
    }

    /// Opens the process's memory and files, through its first thread if that still lives.
    pub fn open(&mut self, pid: u32) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let Some(&id) = process.tids.get(&pid).or(process.tids.iter().next()) else { return };
        match Live::open(id, None).map(Arc::new) {
            Ok(live) => {
                process.live = Some(live.clone());
                self.tell(pid, pid, Change::Opened(live));
            }
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied
                    && Dir::of(id).and_then(|dir| dir.maps()).is_ok() =>
            {
                let lost = if self.wall { "Python frames and the stacks of waits" } else { "Python frames" };
                self.notice(format!(
                    "the target's memory may not be read, so {lost} are missing; see `stallscope doctor`"
                ));
            }
            Err(_) => {}
        }
    }

    pub fn add_thread(&mut self, pid: u32, tid: u32, name: Name, state: State, time_ns: u64) {
        // The id's last bearer went unnoticed.
        if self.threads.get(&tid).is_some_and(|thread| thread.pid != pid) {
            self.end_thread(tid, time_ns);
        }
        let ledger = Ledger::new(state, time_ns, self.period_ns);
        self.threads.insert(tid, Thread::new(pid, name, ledger));
        self.unsettled.insert(tid);
        self.processes.entry(pid).or_default().tids.insert(tid);
    }

    pub fn end_thread(&mut self, tid: u32, time_ns: u64) {
        self.settle(tid, time_ns);
        self.unsettled.remove(&tid);
        let Some(Thread { pid, .. }) = self.threads.remove(&tid) else { return };
        self.events.push(Event { time_ns, pid, tid, change: Change::Exited });
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.forget(tid);
        if process.tids.is_empty() {
            self.processes.remove(&pid);
        } else if process.live.as_ref().map_or(pid, |live| live.dir.id) == tid {
            self.open(pid);
        }
    }

    /// The process runs a new program, in one thread that now has the process's id.
    pub fn execute(&mut self, pid: u32, name: Name, time_ns: u64) {
        let tids: Vec<u32> = self.processes.remove(&pid).into_iter().flat_map(|process| process.tids).collect();
        for tid in tids {
            self.settle(tid, time_ns);
            self.threads.remove(&tid);
            self.unsettled.remove(&tid);
        }
        self.add_thread(pid, pid, name.clone(), State::Running, time_ns);
        self.events.push(Event { time_ns, pid, tid: pid, change: Change::Executed(name) });
        self.open(pid);
        self.describe_soon(pid);
    }

    fn describe_soon(&mut self, pid: u32) {
        self.processes.entry(pid).or_default().describe_until_ns = now() + DESCRIBING_NS;
    }

    /// Reads what can be read only once a program has got going: its arguments and its interpreter.
    pub fn catch_up(&mut self, now_ns: u64) {
        for (&pid, process) in &mut self.processes {
            let mut tell = |change| self.events.push(Event { time_ns: now_ns, pid, tid: pid, change });
            if now_ns < process.describe_until_ns
                && let Some(description) = process.tids.iter().next().and_then(|&tid| describe(pid, tid))
            {
                process.describe_until_ns = 0;
                tell(description);
            }
            let (Some(python), Some(live)) = (&mut process.python, &process.live) else { continue };
            python.expire();
            match python.attach(&**live, now_ns) {
                // Their waits were seen without Python's frames.
                Ok(true) => process.tids.iter().for_each(|tid| {
                    self.threads.entry(*tid).and_modify(|thread| thread.is_wait_known = false);
                    self.unsettled.insert(*tid);
                }),
                Err(error @ python::Error::Unsupported(_)) => tell(Change::Notice(error.to_string())),
                _ => {}
            }
        }
    }

    pub fn learn_of_python(&mut self, pid: u32, runtime: u64) {
        if let Some(process) = self.processes.get_mut(&pid)
            && !process.python.as_ref().is_some_and(|python| python.is_for(runtime))
        {
            process.python = Some(PythonReader::new(runtime, None));
        }
    }

    /// Looks at the threads that have blocked since they were last seen, and counts the time of those that stay so.
    /// Unless `early`, only a wait that has lasted to a tick is looked at.
    pub fn count_waits(&mut self, now_ns: u64, may_look: bool, early: bool) {
        let (mut unseen, mut at_lock) = (Vec::new(), None);
        for &tid in &self.unsettled {
            let Some(thread) = self.threads.get_mut(&tid).filter(|it| it.ledger.state == State::Blocked) else {
                continue;
            };
            thread.ledger.advance(now_ns);
            let has_ticked = thread.ledger.blocked > 0;
            if !thread.is_wait_known {
                unseen.extend((has_ticked || early).then_some(tid));
            } else if has_ticked && at_lock.is_none_or(|(seen_ns, _)| thread.seen_ns < seen_ns) {
                at_lock = Some((thread.seen_ns, tid));
            }
        }
        // A lock changes hands while its waiters sleep, so they are looked at again in turn.
        unseen.extend(at_lock.map(|(_, tid)| tid));
        unseen.into_iter().filter(|_| may_look).for_each(|tid| _ = self.look_at_wait(tid, now_ns));
        let is_unsettled = |thread: &Thread| {
            thread.ledger.state == State::Blocked
                && (!thread.is_wait_known || matches!(thread.awaits, On::Lock | On::Gil))
        };
        self.unsettled.retain(|tid| self.threads.get(tid).is_some_and(is_unsettled));
        if now_ns >= self.next_count_ns {
            self.count_known_waits(now_ns);
        }
    }

    fn count_known_waits(&mut self, now_ns: u64) {
        let ticks_per_second = (1_000_000_000 / self.period_ns).max(1);
        let stride = (self.threads.len() as u64 / THREADS_NOTED_AT_EACH_TICK).clamp(1, ticks_per_second);
        self.next_count_ns = (now_ns + 1).next_multiple_of(stride * self.period_ns);
        for (&tid, thread) in &mut self.threads {
            thread.ledger.advance(now_ns);
            if thread.ledger.state == State::Blocked && thread.is_wait_known && thread.ledger.blocked > 0 {
                let change = Change::StillWaiting(std::mem::take(&mut thread.ledger.blocked));
                self.events.push(Event { time_ns: now_ns, pid: thread.pid, tid, change });
            }
        }
    }

    pub fn has_seen_all_waits(&self) -> bool {
        self.unsettled.is_empty()
    }

    fn look_at_wait(&mut self, tid: u32, now_ns: u64) -> Option<()> {
        let thread = self.threads.get_mut(&tid)?;
        let pid = thread.pid;
        let mut seen = thread.look_blocked(tid, self.processes.get_mut(&pid)?, thread.ledger.blocked)?;
        self.explainer.explain(&mut self.processes, pid, tid, &mut seen);
        (thread.is_wait_known, thread.ledger.blocked, thread.seen_ns) = (true, 0, now_ns);
        thread.awaits = seen.awaiting.as_ref().map_or(On::Unknown, |awaiting| awaiting.on);
        self.events.push(Event { time_ns: now_ns, pid, tid, change: Change::Sampled(seen) });
        Some(())
    }

    /// The loop counters of a Python process's first thread.
    pub fn counters(&mut self, pid: u32) -> Option<Vec<Counter>> {
        let process = self.processes.get_mut(&pid)?;
        let inner_tid = self.threads.get_mut(&pid).filter(|_| process.python.is_some())?.handle(pid)?.inner_tid;
        process.python.as_mut()?.counters(&**process.live.as_ref()?, inner_tid, now())
    }

    pub fn switch(&mut self, tid: u32, state: State, time_ns: u64) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        thread.ledger.advance(time_ns);
        self.unsettled.extend((state == State::Blocked).then_some(tid));
        let has_woken = std::mem::replace(&mut thread.ledger.state, state) == State::Blocked && state != State::Blocked;
        let was_missed = has_woken && !thread.is_wait_known && thread.ledger.blocked > 0;
        self.missed_waits = self.missed_waits.saturating_add(was_missed.into());
        if let Some(process) = self.processes.get_mut(&thread.pid) {
            process.recent.retain(|recent| recent.0 != tid);
            if has_woken {
                note_wake(thread, &process.recent, time_ns);
            }
            process.recent.truncate(MOST_RECENT - 1);
            process.recent.insert(0, (tid, if state == State::Running { u64::MAX } else { time_ns }));
        }
        // The weight of a wait that ended before we could look goes to the next one that we see.
        if std::mem::take(&mut thread.is_wait_known) && thread.ledger.blocked > 0 {
            let change = Change::StillWaiting(std::mem::take(&mut thread.ledger.blocked));
            self.events.push(Event { time_ns, pid: thread.pid, tid, change });
        }
    }

    /// Reports the time that no stack of this thread will come for.
    pub fn settle(&mut self, tid: u32, time_ns: u64) {
        let Some(thread) = self.threads.get_mut(&tid).filter(|_| self.wall) else { return };
        thread.ledger.advance(time_ns);
        let blocked = std::mem::take(&mut thread.ledger.blocked);
        let queued = std::mem::take(&mut thread.ledger.queued);
        let wait = if thread.is_wait_known { Change::StillWaiting(blocked) } else { Change::Unseen(blocked, BRIEF) };
        for (weight, change) in [(blocked, wait), (queued, Change::Unseen(queued, QUEUED))] {
            self.events.extend((weight > 0).then_some(Event { time_ns, pid: thread.pid, tid, change }));
        }
    }

    /// Starts the count of every thread's time, and returns when that is.
    pub fn start(&mut self) -> u64 {
        let now_ns = now();
        for thread in self.threads.values_mut() {
            thread.ledger = Ledger::new(thread.ledger.state, now_ns, self.period_ns);
        }
        now_ns
    }

    /// Of the threads just found, the oldest with each name that several bear.
    pub fn first_bearers(&self) -> Vec<u32> {
        let mut bearers = FxHashMap::<_, Vec<u32>>::default();
        for event in &self.events {
            if let Change::Found(name) = &event.change {
                bearers.entry((event.pid, name)).or_default().push(event.tid);
            }
        }
        bearers.into_values().filter(|tids| tids.len() > 1).map(|tids| tids[0]).collect()
    }

    /// A shared name is a thread's own if its first bearer has the same entry function, and that one may never run.
    pub fn look_for_entries(&mut self, tids: &[u32]) {
        for &tid in tids {
            let Some(thread) = self.threads.get_mut(&tid).filter(|thread| thread.pid != tid) else { continue };
            let pid = thread.pid;
            if let Some(seen) = self.processes.get_mut(&pid).and_then(|process| thread.look_blocked(tid, process, 0)) {
                self.tell(pid, tid, Change::Sampled(seen));
            }
        }
    }
}

fn note_wake(thread: &mut Thread, recent: &[(u32, u64)], time_ns: u64) {
    let wakes = &mut thread.wakes;
    wakes.count = wakes.count.saturating_add(1);
    if !thread.is_wait_known || !matches!(thread.awaits, On::Signal | On::Lock) {
        return;
    }
    wakes.anonymous = wakes.anonymous.saturating_add(1);
    let within = |limit_ns| recent.iter().filter(move |recent| time_ns.saturating_sub(recent.1) <= limit_ns);
    let last = within(WAKING_NS[1]).max_by_key(|recent| recent.1).filter(|_| within(WAKING_NS[0]).next().is_none());
    for &(tid, _) in within(WAKING_NS[0]).chain(last) {
        match wakes.after.iter().position(|known| known.0 == tid) {
            Some(place) => wakes.after[place].1 += 1,
            None => wakes.after.extend((wakes.after.len() < MOST_WAKERS).then_some((tid, 1))),
        }
    }
}

pub const PRIVILEGED: &str =
    "it is set-user-ID, set-group-ID, unreadable or has capabilities, so only root may sample it; run with sudo";
pub const QUEUED: &str = "[waiting: CPU]";
const BRIEF: &str = "[waiting: too brief to read]";

/// By the environment that the process started with.
pub fn rank_of(id: u32) -> Option<u32> {
    rank::of(&rank::parse(Dir::of(id).ok()?.strings("environ").ok()?)).map(|(rank, _)| rank)
}

fn describe(pid: u32, tid: u32) -> Option<Change> {
    let dir = Dir::of(tid).ok()?;
    let command = dir.strings("cmdline").ok().filter(|command| !command.is_empty())?;
    let Stat { name, parent, .. } = Dir::of(pid).ok()?.stat().ok()?;
    let rank = rank_of(tid);
    let facts =
        model::profile::Process { pid, host: sys::host::name(), rank, name, command, parent, ..Default::default() };
    Some(Change::Described(Box::new(facts), parent))
}
