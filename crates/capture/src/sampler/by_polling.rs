//! Sampling where perf is denied: /proc tells which threads run, and those may be paused while their stacks are copied.

use rustc_hash::FxHashMap;
use sys::proc::Dir;

use super::event::{Change, Event, State};
use super::watched::{PRIVILEGED, Watched};

const SURVEY_NS: u64 = 20_000_000;
/// Some changes show only in a survey that reads everything.
const THOROUGH_EVERY: u64 = 25;
/// Up to this many threads, each survey reads their names and children.
const FEW_THREADS: usize = 32;
/// Running time that no pause has caught is reported without a stack when it comes to this much.
const MOST_UNPAID_NS: u64 = 500_000_000;
const NOT_PAUSED: &str = "a running thread could not be paused: ptrace is denied too, or a debugger holds it";
const NOT_CAUGHT: &str = "[running: not caught]";

#[derive(Default)]
pub struct ByPolling {
    next_tick_ns: u64,
    next_survey_ns: u64,
    surveys: u64,
    /// Each process's layout, which `exec` changes, and its size, which `mmap` does.
    shapes: FxHashMap<u32, Shape>,
    /// Children that were there at the start and were not asked for.
    left_out: Vec<u32>,
    may_pause: bool,
}

#[derive(Default, PartialEq)]
struct Shape {
    layout: [u64; 2],
    size: String,
}

impl ByPolling {
    pub fn attach(watched: &mut Watched, may_pause: bool) -> Self {
        let mut source = Self { left_out: new_children(watched), may_pause, ..Self::default() };
        source.survey(watched);
        source
    }

    pub fn collect(&mut self, watched: &mut Watched, now_ns: u64) {
        if now_ns < self.next_tick_ns {
            return;
        }
        self.next_tick_ns = (now_ns + 1).next_multiple_of(watched.period_ns);
        if now_ns >= self.next_survey_ns {
            self.next_survey_ns = now_ns + SURVEY_NS;
            self.survey(watched);
        }
        for tid in watched.threads.keys().copied().collect::<Vec<_>>() {
            poll(watched, tid, now_ns, self.may_pause);
        }
    }

    fn survey(&mut self, watched: &mut Watched) {
        let thorough = self.surveys.is_multiple_of(THOROUGH_EVERY);
        self.surveys += 1;
        let mut pids: Vec<u32> = watched.processes.keys().copied().collect();
        let reads_threads = thorough || watched.threads.len() <= FEW_THREADS;
        if reads_threads {
            pids.extend(new_children(watched).into_iter().filter(|pid| !self.left_out.contains(pid)));
        }
        for pid in pids {
            let _ = watched.survey_threads(pid);
            let Some(tids) = watched.processes.get(&pid).map(|process| &process.tids) else { continue };
            let Some((shape, name)) = tids.iter().take(4).find_map(|&tid| shape(tid)) else { continue };
            let old = self.shapes.get(&pid);
            if old.is_some_and(|old| old.layout != shape.layout) {
                watched.execute(pid, name.into(), sys::perf::sampling::now());
                let _ = watched.survey_threads(pid);
            }
            if thorough || old != Some(&shape) {
                watched.survey_mappings(pid);
            }
            self.shapes.insert(pid, shape);
        }
        self.shapes.retain(|pid, _| watched.processes.contains_key(pid));
        for (&tid, thread) in watched.threads.iter_mut().filter(|_| reads_threads) {
            let Some(stat) = thread.handle(tid).and_then(|handle| handle.dir.stat().ok()) else { continue };
            if stat.name != *thread.name {
                thread.name = stat.name.into();
                watched.events.push(Event {
                    time_ns: 0,
                    pid: thread.pid,
                    tid,
                    change: Change::Renamed(thread.name.clone()),
                });
            }
        }
    }
}

fn shape(tid: u32) -> Option<(Shape, String)> {
    let dir = Dir::of(tid).ok()?.thread(tid).ok()?;
    let stat = dir.stat().ok().filter(|stat| !stat.layout.contains(&0))?;
    Some((Shape { layout: stat.layout, size: dir.text("statm").ok()?.split(' ').next()?.into() }, stat.name))
}

fn new_children(watched: &mut Watched) -> Vec<u32> {
    let children = watched.threads.iter_mut().filter_map(|(&tid, thread)| thread.handle(tid)?.dir.children());
    children.flatten().filter(|pid| !watched.processes.contains_key(pid) && *pid != std::process::id()).collect()
}

fn poll(watched: &mut Watched, tid: u32, now_ns: u64, may_pause: bool) {
    let Some(thread) = watched.threads.get_mut(&tid) else { return };
    let Some(schedule) = thread.handle(tid).and_then(|handle| handle.schedule()) else { return };
    let before = thread.schedule.replace(schedule);
    if before == Some(schedule) && (thread.is_wait_known || !watched.wall) {
        return;
    }
    let Some(stat) = thread.handle(tid).and_then(|handle| handle.dir.stat().ok()) else { return };
    if stat.has_exited() {
        // It may have started others since the last survey.
        let pid = thread.pid;
        let _ = watched.survey_threads(pid);
        return watched.end_thread(tid, now_ns);
    }
    let is_running = stat.state == 'R';
    let before = before.unwrap_or(schedule);
    thread.wakes.count = thread.wakes.count.saturating_add(schedule.runs.saturating_sub(before.runs) as u32);
    thread.queued_ns += schedule.queued_ns.saturating_sub(before.queued_ns);
    // The ticks since the last look count as what the thread does now. Those of a running thread are "queued" here.
    thread.ledger.state = if is_running { State::Queued } else { State::Blocked };
    let pid = thread.pid;
    watched.unsettled.insert(tid);
    if std::mem::take(&mut thread.is_wait_known) && thread.ledger.blocked > 0 {
        let change = Change::StillWaiting(std::mem::take(&mut thread.ledger.blocked));
        watched.events.push(Event { time_ns: now_ns, pid, tid, change });
    }
    let weight = if watched.wall {
        thread.ledger.advance(now_ns);
        thread.ledger.queued
    } else {
        thread.ledger.ran(schedule.cpu_ns.saturating_sub(before.cpu_ns));
        thread.ledger.unpaid()
    };
    let Some(process) = watched.processes.get_mut(&pid).filter(|_| weight > 0) else { return };
    let look =
        || if may_pause { thread.look_paused(tid, process) } else { Ok(Some(thread.look_running(tid, process))) };
    let change = match is_running.then(look) {
        Some(Ok(Some(mut seen))) => {
            seen.queued = if watched.wall { weight.min(thread.queued_ns / watched.period_ns) } else { 0 };
            thread.queued_ns -= seen.queued * watched.period_ns;
            seen.weight = weight - seen.queued;
            Change::Sampled(seen)
        }
        Some(Err(error)) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            let is_denied = |error: std::io::Error| error.kind() == std::io::ErrorKind::PermissionDenied;
            let change = match Dir::of(tid).and_then(|dir| dir.open("maps")).is_err_and(is_denied) {
                true => Change::LeftOut(format!("{} has no stacks: {PRIVILEGED}", thread.name)),
                false => Change::Notice(NOT_PAUSED.into()),
            };
            watched.events.push(Event { time_ns: now_ns, pid, tid, change });
            Change::Unseen(weight, NOT_CAUGHT)
        }
        _ if weight * watched.period_ns >= MOST_UNPAID_NS => Change::Unseen(weight, NOT_CAUGHT),
        _ => return,
    };
    thread.ledger.queued = 0;
    thread.ledger.pay(weight);
    watched.events.push(Event { time_ns: now_ns, pid, tid, change });
}
