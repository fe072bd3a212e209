//! Why threads queue for a processor, and how much of that could be cured.

use std::collections::BTreeSet;

use model::Name;
use model::profile::{Gauge, Quota, ThreadId};

use super::bottleneck::{Cause, Crowding};
use super::cast::{Cast, summed};

/// With fewer runnable threads for each processor, a job merely has all of the machine.
const TOO_MANY: f64 = 1.85;
/// With more, a job that is kept from other processors would use them.
const BOUND: f64 = 1.15;
/// In processors. The kernel's own threads use less.
const LEAST_NEIGHBOURS: f64 = 0.25;
/// A quota that is used up in fewer periods does not hold the job back.
const OFTEN: f64 = 0.1;
/// A quota that is used up in this many is all that holds it back.
const ALWAYS: f64 = 0.9;

/// What the job asks of the processors that one of its processes may run on. The figures are in processors.
struct Load {
    allowed: BTreeSet<u32>,
    runnable: f64,
    used: f64,
    /// By the kernel's count, which has the processes that were too brief to sample.
    counted: f64,
}

impl Load {
    /// Nothing if the affinity was not read.
    fn around(cast: &Cast, id: ThreadId) -> Option<Self> {
        let allowed_to = |family: usize| {
            let sets = summed(cast.gauges[family].iter().map(|it| (&it.processors.allowed, it.over_us as f64)));
            sets.first().map_or(&[][..], |set| &set.0[..])
        };
        let allowed = allowed_to(cast.family(id)).iter().copied().collect();
        let mut load = Self { allowed, runnable: 0.0, used: 0.0, counted: 0.0 };
        for (family, process) in cast.profile.processes.iter().enumerate() {
            if process.host != cast.process(id).host {
                continue;
            }
            // A process that may run elsewhere too is taken to be spread evenly.
            let here = match allowed_to(family) {
                [] => 1.0,
                theirs => theirs.iter().filter(|it| load.allowed.contains(it)).count() as f64 / theirs.len() as f64,
            };
            for member in cast.threads[family].iter().map(|&it| cast.member(it)) {
                let scale = here * member.seconds / cast.span;
                load.runnable += scale * member.awake;
                load.used += scale * (member.awake - member.queueing);
            }
            load.counted += here * cast.gauges[family].iter().map(|gauge| gauge.cpu_us as f64).sum::<f64>();
        }
        load.counted /= microseconds(&cast.gauges[cast.family(id)]);
        (!load.allowed.is_empty() && load.runnable > 0.0).then_some(load)
    }

    /// The part of the queueing that would end if the job had this many processors to itself.
    fn curable(&self, processors: usize) -> f64 {
        let queueing = (1.0 - self.used / self.runnable).max(0.01);
        ((1.0 - self.used / self.runnable.min(processors as f64)) / queueing).clamp(0.0, 1.0)
    }
}

/// The cgroup, its quota, and the part of the thread's queueing that the quota causes.
pub fn throttling(cast: &Cast, id: ThreadId) -> Option<(Name, Cause, f64)> {
    let gauges = &cast.gauges[cast.family(id)];
    let quotas = || gauges.iter().filter_map(|gauge| gauge.quota.as_ref());
    let sum = |field: fn(&Quota) -> u64| quotas().map(field).fold(0, u64::saturating_add);
    let (periods, throttled_periods) = (sum(|quota| quota.periods), sum(|quota| quota.throttled_periods));
    let often = throttled_periods as f64 / periods.max(1) as f64;
    let tightest = quotas().max_by_key(|quota| quota.throttled_us).filter(|_| often > OFTEN)?;
    let load = Load::around(cast, id)?;
    let at_once = load.runnable.min(load.allowed.len() as f64).max(1.0);
    let throttled = sum(|quota| quota.throttled_us) as f64 / microseconds(gauges) / at_once;
    let part = if often >= ALWAYS { 1.0 } else { throttled / cast.member(id).queueing.max(f64::MIN_POSITIVE) };
    let cause = Cause::Quota { cores: tightest.cores, throttled_periods, periods };
    Some((tightest.group.clone(), cause, part.min(load.curable(load.allowed.len()))))
}

/// The cause, and the part of the thread's queueing that would end with it. Nothing if the job only fills its machine.
pub fn crowding(cast: &Cast, id: ThreadId) -> Option<(Crowding, f64)> {
    let Some(load) = Load::around(cast, id) else {
        return (cast.member(id).queueing >= 1.0 - 1.0 / TOO_MANY).then_some((Crowding::Unknown, 1.0));
    };
    let gauges = &cast.gauges[cast.family(id)];
    let mean = |field: fn(&Gauge) -> u64| gauges.iter().map(|it| field(it) as f64).sum::<f64>() / microseconds(gauges);
    let (processors, online) = (load.allowed.len(), gauges.iter().map(|it| it.processors.online).max()? as usize);
    let ours = mean(|gauge| gauge.processors.recorder_us);
    let neighbours = mean(|gauge| gauge.processors.busy_us.unwrap_or(0)) - load.counted.max(load.used) - ours;
    let (runnable, each) = (load.runnable, load.runnable / processors as f64);
    match () {
        _ if processors < online && each >= BOUND => {
            let allowed = load.allowed.iter().copied().collect();
            Some((Crowding::Affinity { runnable, allowed, online }, load.curable(online)))
        }
        _ if each >= TOO_MANY => Some((Crowding::Threads { runnable, processors }, 1.0)),
        _ if neighbours >= LEAST_NEIGHBOURS => {
            let part = load.curable(processors) * neighbours / (neighbours + ours);
            Some((Crowding::Neighbours { used: neighbours, processors }, part))
        }
        _ => None,
    }
}

pub fn microseconds(gauges: &[&Gauge]) -> f64 {
    gauges.iter().map(|gauge| gauge.over_us as f64).sum::<f64>().max(1.0)
}
