//! Why threads queue for a processor, and how much of that could be cured.

use std::collections::BTreeSet;

use model::Name;
use model::profile::{Gauge, ThreadId};

use super::bottleneck::{Cause, Crowding};
use super::cast::{Cast, summed};
use super::states::State;

/// With fewer runnable threads for each processor, a job merely has all of the machine.
const TOO_MANY: f64 = 1.85;
/// In processors. The kernel's own threads use less.
const LEAST_NEIGHBOURS: f64 = 0.25;
/// A quota that is used up in fewer periods does not hold the job back.
const OFTEN: f64 = 0.1;

/// The cgroup, its quota, and the part of the thread's queueing that the quota causes.
pub fn throttling(cast: &Cast, id: ThreadId) -> Option<(Name, Cause, f64)> {
    let gauges = &cast.gauges[cast.family(id)];
    let quotas = || gauges.iter().filter_map(|gauge| gauge.quota.as_ref());
    let sum = |field: fn(&model::profile::Quota) -> u64| quotas().map(field).fold(0, u64::saturating_add);
    let (periods, throttled_periods) = (sum(|quota| quota.periods), sum(|quota| quota.throttled_periods));
    let tightest = quotas().max_by_key(|quota| quota.throttled_us)?;
    let throttled = sum(|quota| quota.throttled_us) as f64 / microseconds(gauges);
    let part = (throttled / cast.member(id).share(State::Queued).max(f64::MIN_POSITIVE)).min(1.0);
    let cause = Cause::Quota { cores: tightest.cores, throttled_periods, periods };
    (throttled_periods as f64 > OFTEN * periods as f64).then(|| (tightest.group.clone(), cause, part))
}

/// The cause, and the part of the thread's queueing that would end with it. Nothing if the job only fills its machine.
pub fn crowding(cast: &Cast, id: ThreadId) -> Option<(Crowding, f64)> {
    let gauges = &cast.gauges[cast.family(id)];
    let allowed_to = |family: usize| {
        let sets = summed(cast.gauges[family].iter().map(|gauge| (&gauge.processors.allowed, gauge.over_us as f64)));
        sets.first().map_or(&[][..], |set| &set.0[..])
    };
    let allowed: BTreeSet<u32> = allowed_to(cast.family(id)).iter().copied().collect();
    if allowed.is_empty() {
        return (cast.member(id).share(State::Queued) >= 1.0 - 1.0 / TOO_MANY).then_some((Crowding::Unknown, 1.0));
    }
    let (mut used, mut runnable, mut counted) = (0.0, 0.0, 0.0);
    for (family, process) in cast.profile.processes.iter().enumerate() {
        let theirs = allowed_to(family);
        // A process that may run elsewhere too is taken to be spread evenly.
        let here = match theirs.len() {
            _ if process.host != cast.process(id).host => continue,
            0 => 1.0,
            all => theirs.iter().filter(|it| allowed.contains(it)).count() as f64 / all as f64,
        };
        for member in cast.threads[family].iter().map(|&it| cast.member(it)) {
            let awake = member.parts.iter().filter(|part| !cast.states.of(part.stack).is_blocked);
            let (awake, scale) = (awake.map(|part| part.weight).sum::<f64>(), here * member.seconds / cast.span);
            runnable += scale * awake;
            used += scale * (awake - member.share(State::Queued));
        }
        counted += here * cast.gauges[family].iter().map(|gauge| gauge.cpu_us as f64).sum::<f64>();
    }
    let per_second =
        |field: fn(&Gauge) -> u64| gauges.iter().map(|it| field(it) as f64).sum::<f64>() / microseconds(gauges);
    let (processors, online) = (allowed.len(), gauges.iter().map(|gauge| gauge.processors.online).max()? as usize);
    let ours = per_second(|gauge| gauge.processors.recorder_us);
    let neighbours =
        per_second(|gauge| gauge.processors.busy_us.unwrap_or(0)) - (counted / microseconds(gauges)).max(used) - ours;
    let curable =
        |room: usize| ((1.0 - used / runnable.min(room as f64)) / (1.0 - used / runnable).max(0.01)).clamp(0.0, 1.0);
    let each = runnable / processors as f64;
    match () {
        _ if runnable <= 0.0 => None,
        _ if processors < online && each >= 1.15 => {
            Some((Crowding::Affinity { runnable, allowed: allowed.into_iter().collect(), online }, curable(online)))
        }
        _ if each >= TOO_MANY && neighbours < used => Some((Crowding::Threads { runnable, processors }, 1.0)),
        _ if neighbours >= LEAST_NEIGHBOURS => {
            let part = curable(processors) * neighbours / (neighbours + ours);
            Some((Crowding::Neighbours { used: neighbours, processors }, part))
        }
        _ => None,
    }
}

pub fn microseconds(gauges: &[&Gauge]) -> f64 {
    gauges.iter().map(|gauge| gauge.over_us as f64).sum::<f64>().max(1.0)
}
