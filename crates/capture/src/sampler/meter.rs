//! Reads what the kernel and the runtimes count for each process, and tells how far it has risen.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::profile::{Counted, Gauge, Processors, Quota, Wakes};
use model::python::Counter;
use rustc_hash::FxHashMap;
use sys::cpu::{self, Throttling};
use sys::proc::{Dir, Stat};

use super::budget::Budget;
use super::devices::Device;
use super::event::{Change, Event};
use super::watched::Watched;
use crate::space::Modules;

const INTERVAL_NS: u64 = 1_000_000_000;
/// How many of the threads that queued have their affinity read.
const MOST_QUEUERS: usize = 8;

pub struct Meter {
    modules: Arc<Modules>,
    read_ns: u64,
    busy_ticks: FxHashMap<u32, u64>,
    own_us: u64,
    processes: FxHashMap<u32, Last>,
    /// By the text of `/proc/PID/cgroup`.
    quotas: FxHashMap<String, Vec<Throttling>>,
    budget: Budget,
}

/// A process at the last reading.
struct Last {
    stat: Stat,
    groups: String,
    device: Option<Device>,
    counters: Vec<Counter>,
    counted_ns: u64,
}

impl Meter {
    pub fn new(modules: Arc<Modules>) -> Self {
        let (read_ns, busy_ticks, own_us, processes, quotas) = Default::default();
        Self { modules, read_ns, busy_ticks, own_us, processes, quotas, budget: Budget::new(2000, 30_000_000) }
    }

    pub fn read_if_due(&mut self, watched: &mut Watched, now_ns: u64, is_last: bool) {
        if now_ns < self.read_ns + INTERVAL_NS && !is_last {
            return;
        }
        let over_us = (now_ns - std::mem::replace(&mut self.read_ns, now_ns)) / 1000;
        let earlier_ticks = std::mem::replace(&mut self.busy_ticks, cpu::busy_ticks().into_iter().collect());
        let own_us = sys::host::clock(libc::CLOCK_PROCESS_CPUTIME_ID).as_micros() as u64;
        let recorder_us = own_us - std::mem::replace(&mut self.own_us, own_us);
        self.processes.retain(|pid, _| watched.processes.contains_key(pid));
        self.quotas.retain(|groups, _| self.processes.values().any(|last| last.groups == *groups));
        let quotas: FxHashMap<_, _> =
            self.quotas.iter_mut().map(|(groups, all)| (groups.clone(), quota(all))).collect();

        for pid in watched.processes.keys().copied().collect::<Vec<_>>() {
            let Some((dir, stat)) = Dir::of(pid).and_then(|dir| dir.stat().map(|stat| (dir, stat))).ok() else {
                continue;
            };
            let Some(last) = self.processes.get_mut(&pid) else {
                self.begin(watched, &dir, stat, now_ns);
                continue;
            };
            let before = std::mem::replace(&mut last.stat, stat);
            let cpu_ticks = |stat: &Stat| stat.cpu_ticks + stat.children_ticks;
            let allowed = allowed(watched, &dir);
            let busy = |id| Some(self.busy_ticks.get(id)?.saturating_sub(*earlier_ticks.get(id)?));
            let busy_us = allowed.iter().map(busy).sum::<Option<u64>>().map(microseconds);
            let mut count = || counted(last, watched, pid, now_ns);
            let gauge = Gauge {
                counters: if is_last { count() } else { self.budget.spend(count).unwrap_or_default() },
                cpu_us: microseconds(cpu_ticks(&last.stat).saturating_sub(cpu_ticks(&before))),
                major_faults: last.stat.major_faults.saturating_sub(before.major_faults),
                processors: Processors { allowed, online: self.busy_ticks.len() as u32, busy_us, recorder_us },
                quota: quotas.get(&last.groups).cloned().flatten(),
                device: last.device.as_ref().and_then(Device::take),
                wakes: wakes(watched, pid),
                over_us,
                ..Gauge::default()
            };
            watched.events.push(Event { time_ns: now_ns, pid, tid: pid, change: Change::Gauged(gauge.into()) });
        }
    }

    fn begin(&mut self, watched: &mut Watched, dir: &Dir, stat: Stat, now_ns: u64) {
        let (groups, device) = (dir.text("cgroup").unwrap_or_default(), Device::watch(dir.id, self.modules.clone()));
        self.quotas.entry(groups.clone()).or_insert_with(|| Throttling::of(&groups));
        let mut last = Last { stat, groups, device, counters: Vec::new(), counted_ns: now_ns };
        self.budget.spend(|| counted(&mut last, watched, dir.id, now_ns));
        self.processes.insert(dir.id, last);
    }
}

fn microseconds(ticks: u64) -> u64 {
    sys::host::ticks(ticks).as_micros() as u64
}

fn quota(groups: &mut [Throttling]) -> Option<Quota> {
    let rise = |group: &mut Throttling| {
        let before = group.clone();
        group.read_again()?;
        Some(Quota {
            group: group.folder.to_string_lossy().into(),
            cores: group.cores,
            periods: group.periods.saturating_sub(before.periods),
            throttled_periods: group.throttled_periods.saturating_sub(before.throttled_periods),
            throttled_us: group.throttled_us.saturating_sub(before.throttled_us),
        })
    };
    groups.iter_mut().filter_map(rise).max_by_key(|quota| quota.throttled_us)
}

fn allowed(watched: &mut Watched, process: &Dir) -> Vec<u32> {
    let tids = watched.processes.get(&process.id).into_iter().flat_map(|process| &process.tids);
    let queued = |&tid: &u32| Some((std::mem::take(&mut watched.threads.get_mut(&tid)?.ledger.all_queued), tid));
    let mut queuers: Vec<_> = tids.filter_map(queued).filter(|queuer| queuer.0 > 0).collect();
    queuers.sort_unstable_by(|a, b| b.cmp(a));
    let most =
        queuers.iter().take(MOST_QUEUERS).take_while(|queuer| queuer.0 * 4 >= queuers[0].0).map(|queuer| queuer.1);
    let tids = most.chain(queuers.is_empty().then_some(process.id));
    tids.flat_map(cpu::affinity).collect::<BTreeSet<_>>().into_iter().collect()
}

fn wakes(watched: &mut Watched, pid: u32) -> Vec<Wakes> {
    let tids = watched.processes.get(&pid).into_iter().flat_map(|process| &process.tids);
    let wakes = |&tid: &u32| Some(Wakes { tid, ..std::mem::take(&mut watched.threads.get_mut(&tid)?.wakes) });
    tids.filter_map(wakes).filter(|wakes| wakes.count > 0).collect()
}

/// How far the first thread's loop counters have risen since they were last read.
fn counted(last: &mut Last, watched: &mut Watched, pid: u32, now_ns: u64) -> Vec<Counted> {
    let Some(counters) = watched.counters(pid) else { return Vec::new() };
    let over_us = (now_ns - std::mem::replace(&mut last.counted_ns, now_ns)) / 1000;
    let earlier = std::mem::replace(&mut last.counters, counters);
    let rise = |now: &Counter| {
        let then = earlier.iter().find(|then| (&then.function, &then.name) == (&now.function, &now.name))?;
        // One that has started again tells nothing, and one that stands still may be a size.
        let rise = u64::try_from(now.value.checked_sub(then.value)?).ok()?;
        let counts_steps = !now.name.contains("epoch") && (rise > 0 || now.name.contains("step"));
        counts_steps.then(|| Counted { name: now.name.clone(), rise, over_us })
    };
    let mut risen: Vec<_> = last.counters.iter().filter_map(rise).collect();
    // A counter that is passed on to a function is there twice.
    risen.sort_by(|a, b| (&a.name, b.rise).cmp(&(&b.name, a.rise)));
    risen.dedup_by(|next, first| next.name == first.name);
    risen
}
