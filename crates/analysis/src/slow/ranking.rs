//! From a wall profile to its bottlenecks, the largest first.

use std::time::Duration;

use model::Name;
use model::profile::{Profile, ThreadId, WALL_TIME};
use rustc_hash::{FxHashMap, FxHashSet};

use super::blame;
use super::bottleneck::{Bottleneck, Cause, Kind, Slowness, Steps};
use super::cast::{Cast, summed};
use super::cost::{Behind, Cost, Item, total};
use super::crowding::{self, microseconds};
use super::flow::Flow;
use super::moments::Moments;
use super::passage;
use super::spot::kind_of;
use super::states::{Meanings, State};

/// No smaller share is worth curing, however exactly it is known.
const LEAST: f64 = 0.08;
/// Every program takes page faults on fresh memory, and a healthy one in a virtual machine spends a third in them.
const LEAST_MINOR_FAULTS: f64 = 0.5;
const LEAST_MAJOR_FAULTS_PER_SECOND: f64 = 20.0;
/// A device that is kept fed still shows gaps between steps.
const LEAST_IDLE_DEVICE: f64 = 0.15;

/// Nothing unless the profile is of wall time, from our own recorder, and has all its threads.
pub fn analyse(profile: &Profile, meanings: Meanings) -> Option<Slowness> {
    let is_recording = profile.measure.subject == WALL_TIME
        && profile.started_at_ms > 0
        && !profile.quality.is_imported
        && !profile.is_excerpt;
    let seconds_per_weight =
        profile.measure.nanoseconds().filter(|_| is_recording && profile.span_us() > 0)? as f64 / 1e9;
    let cast = Cast::new(profile, meanings, seconds_per_weight);
    let moments = Moments::new(&cast, seconds_per_weight);
    let mut ledger = Ledger { cast: &cast, moments: &moments, items: Flow::of_job(&cast, &moments), found: Vec::new() };
    ledger.items.retain(|item| item.part.weight > 0.0);

    let hosts: FxHashSet<_> = cast.all().map(|id| &cast.process(id).host).collect();
    let is_unmet =
        |item: &Item| matches!((item.state, &item.behind), (State::Collective | State::Barrier, Behind::Nobody));
    let unmet = total(&ledger.take(is_unmet));
    let mut slow = Slowness {
        sampled: Duration::from_micros(profile.span_us()),
        idle: total(&ledger.take(|item| item.state == State::Idle)),
        unexplained: unmet + total(&ledger.take(|item| kind_of(item.state).is_none())),
        has_processes: cast.threads.iter().filter(|threads| !threads.is_empty()).count() > 1,
        has_run: cast.all().any(|id| cast.member(id).is_lively),
        has_passage: passage::is_steady(&cast, &moments),
        has_hosts: hosts.len() > 1,
        ..Slowness::default()
    };
    if profile.quality.has_bare_waits {
        slow.notices.push("this recording is of version 1, which names no holders, producers, peers or quotas".into());
    }
    if !slow.has_run {
        return Some(slow);
    } else if unmet >= LEAST {
        slow.notices.push("the job waits in collectives or at a barrier for others that were not sampled".into());
    }
    slow.saturated = ledger.add_queues();
    ledger.add_paging();
    ledger.add_idle_device();
    let computing = ledger.take(|item| kind_of(item.state) == Some(Kind::Compute));
    ledger.add_waits();
    let rest = blame::bottleneck(&cast, &moments, Kind::Compute, &Vec::from_iter(&computing));

    // Workers that take turns at one source of work wait for that, and not for its lock.
    let is_for_work = |it: &mut Bottleneck| it.kind == Kind::Lock && it.waiter.is_some() && it.blamed.is_idle;
    slow.idle += ledger.found.extract_if(.., is_for_work).map(|it| it.share).sum::<f64>();
    slow.bottlenecks = ledger.found;
    slow.bottlenecks.sort_by(|a, b| b.share.total_cmp(&a.share));
    slow.rest = rest.filter(|rest| rest.share >= LEAST / 2.0);
    if slow.bottlenecks.is_empty() {
        slow.bottlenecks.extend(slow.rest.take());
    }
    steps(&cast).into_iter().for_each(|steps| slow.set_steps(steps));
    Some(slow)
}

struct Ledger<'a> {
    cast: &'a Cast<'a>,
    moments: &'a Moments,
    /// What is not yet accounted for.
    items: Cost,
    found: Vec<Bottleneck>,
}

impl Ledger<'_> {
    fn take(&mut self, test: impl Fn(&Item) -> bool) -> Cost {
        self.items.extract_if(.., |item| test(item)).collect()
    }

    fn stands_out(&self, share: f64) -> bool {
        share >= LEAST && share - self.cast.noise(share) >= LEAST / 4.0
    }

    /// Returns whether they stood out from the noise.
    fn add(&mut self, kind: Kind, items: &[Item], adjust: impl FnOnce(&mut Bottleneck)) -> bool {
        let items = Vec::from_iter(items.iter().filter(|item| item.part.weight > 0.0));
        let stands_out = self.stands_out(total(items.iter().copied()));
        let found = stands_out.then(|| blame::bottleneck(self.cast, self.moments, kind, &items)).flatten();
        let Some(mut bottleneck) = found else { return false };
        adjust(&mut bottleneck);
        self.found.push(bottleneck);
        true
    }

    fn count_as_computing(&mut self, items: Cost) {
        self.items.extend(items.into_iter().map(|item| Item::new(item.part, State::Computes)));
    }

    /// Takes from each item the part that `part_of` gives for its process's heaviest thread, with the largest's cause.
    fn split<T>(&self, items: &mut Cost, part_of: impl Fn(ThreadId) -> Option<(T, f64)>) -> Option<(T, Cost)> {
        let (mut parts, mut first) = (FxHashMap::default(), None);
        for (id, _) in summed(items.iter().map(|item| (item.part.thread, item.part.weight))) {
            parts.entry(self.cast.family(id)).or_insert_with(|| {
                part_of(id).map_or(0.0, |(cause, part)| {
                    first.get_or_insert(cause);
                    part
                })
            });
        }
        let part = |item: &Item| parts[&self.cast.family(item.part.thread)];
        let taken = items.iter().map(|item| item.scaled(part(item))).collect();
        items.iter_mut().for_each(|item| *item = item.scaled(1.0 - part(item)));
        Some((first?, taken))
    }

    /// Returns the share that queues only because the job has all of its machine, which counts as computing.
    fn add_queues(&mut self) -> f64 {
        let (cast, mut queued) = (self.cast, self.take(|item| item.state == State::Queued));
        if !self.stands_out(total(&queued)) {
            self.count_as_computing(queued);
            return 0.0;
        }
        let quota = |id| crowding::throttling(cast, id).map(|(group, cause, part)| ((group, cause), part));
        if let Some(((group, cause), items)) = self.split(&mut queued, quota)
            && !self.add(Kind::Throttled, &items, |it| (it.object, it.cause) = (Some(group), cause))
        {
            queued.extend(items);
        }
        if let Some((crowding, items)) = self.split(&mut queued, |id| crowding::crowding(cast, id))
            && !self.add(Kind::CpuQueue, &items, |it| it.cause = Cause::Crowded(crowding))
        {
            queued.extend(items);
        }
        let left = total(&queued);
        self.count_as_computing(queued);
        left
    }

    fn add_paging(&mut self) {
        let (cast, mut items) = (self.cast, self.take(|item| matches!(item.state, State::Pages | State::Faults)));
        let families: FxHashSet<_> = items.iter().map(|item| cast.family(item.part.thread)).collect();
        let rate = |&family: &usize| {
            cast.gauges[family].iter().map(|gauge| gauge.major_faults as f64).sum::<f64>() * 1e6
                / microseconds(&cast.gauges[family])
        };
        let per_second = families.iter().map(rate).fold(0.0, f64::max);
        let cause = match () {
            _ if per_second >= LEAST_MAJOR_FAULTS_PER_SECOND => Cause::MajorFaults { per_second },
            _ if total(items.iter().filter(|item| item.state == State::Faults)) >= LEAST_MINOR_FAULTS => {
                Cause::MinorFaults
            }
            _ => {
                let running = items.extract_if(.., |item| item.state == State::Faults).collect();
                self.count_as_computing(running);
                Cause::Plain
            }
        };
        if !self.add(Kind::Paging, &items, |it| it.cause = cause) {
            self.count_as_computing(items);
        }
    }

    /// The host's computing starves the device for as long as that is idle and no wait of the host's explains it.
    fn add_idle_device(&mut self) {
        let cast = self.cast;
        let uses = |family: usize| cast.gauges[family].iter().filter_map(|gauge| gauge.device.as_ref());
        let mut computing =
            self.take(|item| item.state == State::Computes && uses(cast.family(item.part.thread)).next().is_some());
        let families: FxHashSet<_> = computing.iter().map(|item| cast.family(item.part.thread)).collect();
        let all = || families.iter().flat_map(|&family| uses(family));
        let idle: u64 = all().map(|it| u64::from(it.idle)).sum();
        let busy: u64 = all().flat_map(|it| &it.work).map(|work| u64::from(work.1)).sum();
        let idle = idle as f64 / (idle + busy).max(1) as f64;
        let waits = total(self.items.iter().filter(|item| !matches!(item.state, State::Device | State::Computes)));
        let share = (idle - waits).min(total(&computing));
        // A process that has merely opened a device does not starve it.
        let was_used = all().any(|it| it.finished > 0);
        if was_used && share >= LEAST_IDLE_DEVICE {
            let part = share / total(&computing);
            let starving: Cost = computing.iter().map(|item| item.scaled(part)).collect();
            if self.add(Kind::GpuStarved, &starving, |it| it.cause = Cause::IdleDevice(idle)) {
                computing.iter_mut().for_each(|item| item.part.weight *= 1.0 - part);
            }
        }
        self.items.append(&mut computing);
    }

    /// One bottleneck for each kind, and for each further lock, queue or peer that stands out by itself.
    fn add_waits(&mut self) {
        let cast = self.cast;
        let kind = |item: &Item| match item.behind {
            Behind::Latecomers(_) => Some(Kind::Straggler),
            Behind::Communication => Some(Kind::Network),
            _ => kind_of(item.state),
        };
        let subject = |item: &Item| -> Option<(State, Option<Name>)> {
            match (&item.behind, item.state) {
                (Behind::Latecomers(_), _) | (_, State::Disk) => None,
                (_, state @ (State::Batch | State::Room | State::Collective)) => Some((state, None)),
                (_, state) => Some((state, Some(cast.object(item.part.stack)?))),
            }
        };
        while let Some(first) = self.items.first().map(kind) {
            let mut items = self.take(|item| kind(item) == first);
            let Some(kind) = first else { continue };
            let subjects = summed(items.iter().filter_map(|item| Some((subject(item)?, item.part.weight))));
            let mut groups = Vec::<Cost>::new();
            for (other, _) in subjects.into_iter().skip(1).filter(|other| self.stands_out(other.1)) {
                groups.push(items.extract_if(.., |item| subject(item).as_ref() == Some(&other)).collect());
            }
            for items in groups.into_iter().chain([items]) {
                self.add(kind, &items, |it| {
                    if kind == Kind::GpuWait {
                        it.object = commonest_work(cast, &items);
                    }
                });
            }
        }
    }
}

fn commonest_work(cast: &Cast, items: &[Item]) -> Option<Name> {
    let gauges = &cast.gauges[cast.family(items.first()?.part.thread)];
    let work = gauges.iter().filter_map(|gauge| gauge.device.as_ref()).flat_map(|device| &device.work);
    summed(work.map(|(name, looks)| (name, f64::from(*looks)))).first().map(|work| work.0.clone())
}

/// By the counter that rose fastest, in the process where it rose slowest.
fn steps(cast: &Cast) -> Option<Steps> {
    let of_process = |gauges: &Vec<&model::profile::Gauge>| {
        let counted = || gauges.iter().flat_map(|gauge| &gauge.counters);
        let (name, count) = summed(counted().map(|it| (&it.name, it.rise as f64))).into_iter().next()?;
        let over_us = counted().filter(|it| it.name == *name).map(|it| it.over_us).fold(0, u64::saturating_add);
        Some(Steps { counter: Some(name.clone()), count: count as u64, over: Duration::from_micros(over_us) })
    };
    // A forked worker has its parent's counter, which stands still there.
    cast.gauges.iter().filter_map(of_process).min_by_key(|steps| (steps.count == 0, steps.count))
}
