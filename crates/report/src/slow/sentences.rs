//! Bottlenecks in words. Names in them are the target's, so escape them for wherever they are shown.

use analysis::slow::{Bottleneck, Cause, Crowding, Kind, Slowness, Spot, Steps, Who};
use model::profile::Location;

use crate::terminal::{count, duration};
use crate::words;

const LONGEST_NAME: usize = 60;
/// Smaller shares of idle or unexplained time are not worth a note.
const NOTABLE: f64 = 0.1;

/// As the JSON has it.
pub fn name(kind: Kind) -> &'static str {
    match kind {
        Kind::Straggler => "straggler",
        Kind::Input => "input",
        Kind::Gil => "gil",
        Kind::Gc => "gc",
        Kind::Lock => "lock",
        Kind::CpuQueue => "cpu-queue",
        Kind::Throttled => "throttled",
        Kind::Disk => "disk",
        Kind::Network => "network",
        Kind::Paging => "paging",
        Kind::Sleep => "sleep",
        Kind::GpuWait => "gpu-wait",
        Kind::GpuStarved => "gpu-starved",
        Kind::Compute => "compute",
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// The largest bottleneck in one clause. Absent if the job only computes.
pub fn headline(slow: &Slowness) -> Option<String> {
    let worst = slow.worst()?;
    let (share, blamed) = (percent(worst.share), who(slow, &worst.blamed.who));
    let object = |otherwise: &str| worst.object.as_deref().unwrap_or(otherwise).to_owned();
    let cost = match (worst.kind, &worst.cause) {
        (_, &Cause::SteadyRank { ranks, .. }) => {
            let waiting = worst.waiter.as_ref().map_or(ranks.saturating_sub(1), |waiter| waiter.threads);
            let spend = if waiting == 1 { format!("spends {share} of its") } else { format!("spend {share} of their") };
            return Some(format!("{waiting} of {ranks} {}s {spend} time waiting for {blamed}", peers(worst).0));
        }
        (Kind::Straggler, _) => format!("waiting for whichever {} is last", peers(worst).0),
        (_, Cause::Loader) => "waiting for batches".into(),
        (_, Cause::FullPipe) => format!("waiting for room in {}", object("a queue or pipe")),
        (_, Cause::Collectives) => "communication between ranks".into(),
        (Kind::Input, _) => "waiting for input".into(),
        (Kind::Gil, _) => "waiting for the GIL".into(),
        (Kind::Gc, _) => "collecting garbage".into(),
        (Kind::Lock, _) => format!("waiting for {}", object("a lock")),
        (Kind::CpuQueue, _) => "queueing for a processor".into(),
        (Kind::Throttled, _) => "waiting out its CPU quota".into(),
        (Kind::Disk, _) => "waiting for the disk".into(),
        (Kind::Network, _) => format!("waiting for {}", object("the network")),
        (Kind::Paging, _) => "page faults".into(),
        (Kind::Sleep, _) => "sleeping".into(),
        (Kind::GpuWait, _) => "waiting for the GPU".into(),
        (Kind::GpuStarved, _) => "work on the host while the GPU is idle".into(),
        (Kind::Compute, _) => return None,
    };
    Some(format!("{share} of the job's time goes to {cost}"))
}

/// What can be said of a recording that has no headline.
pub fn without_bottleneck(slow: &Slowness) -> String {
    let span = duration(slow.sampled);
    match (slow.has_run, slow.bottlenecks.is_empty()) {
        (false, _) => format!("no thread ran in {span}, and a recording cannot tell whether that is idle or stuck"),
        (true, true) => format!("nothing stands out from the noise in {span}"),
        (true, false) => format!("nothing but computing stands out from the noise in {span}"),
    }
}

/// Who causes it, where, and the evidence.
pub fn sentence(slow: &Slowness, bottleneck: &Bottleneck) -> String {
    let beyond = bottleneck.beyond.as_ref().map(|(spot, is_inferred)| {
        let inferred = if *is_inferred { " (inferred)" } else { "" };
        format!("; behind that{inferred}, {} {}", who(slow, &spot.who), activity(spot))
    });
    nearest_cause(slow, bottleneck) + &beyond.unwrap_or_default()
}

fn nearest_cause(slow: &Slowness, bottleneck: &Bottleneck) -> String {
    let Bottleneck { kind, blamed, waiter, object, cause, .. } = bottleneck;
    let at = place(blamed);
    let object = |otherwise: &str| object.as_deref().unwrap_or(otherwise).to_owned();
    let waits = |spot: &Spot| subject(slow, spot, "waits", "wait");
    let (peer, meeting) = peers(bottleneck);
    let inferred = if bottleneck.is_inferred { " (inferred)" } else { "" };
    let blocked_by = |what: String, role: &str, unknown: &str| match waiter {
        Some(waiter) => {
            let cause = match blamed.threads {
                ..=1 => format!("its {role}{inferred}, {},", who(slow, &blamed.who)),
                threads => format!("its {role}{inferred}, one of {threads},"),
            };
            format!("{} for {what}{}; {cause} {}", waits(waiter), site(waiter), activity(blamed))
        }
        None => format!("{} for {what}{at}; {unknown}", waits(blamed)),
    };
    match (kind, cause) {
        (_, Cause::SteadyRank { extra_per_step, .. }) => {
            let rank = who(slow, &blamed.who);
            match extra_per_step {
                Some(extra) => format!("{rank} takes {} longer each step{}", duration(*extra), differing(blamed)),
                None => format!("{rank} is the last to reach {meeting}{}", differing(blamed)),
            }
        }
        (_, Cause::ChangingRank { late, .. }) => {
            let among = if late.len() > 1 {
                format!(", among {}", words::numbered("rank", late.iter().copied()))
            } else {
                String::new()
            };
            let most = who(slow, &blamed.who);
            format!("the last {peer} changes from step to step{among}; most often it is {most}{}", differing(blamed))
        }
        (_, Cause::Collectives) => format!("all ranks are in collectives together, and none of them works{at}"),
        (_, Cause::Loader) if waiter.is_none() && blamed.doing.as_ref().is_some_and(|it| it.0 != Kind::Input) => {
            format!(
                "{} its own batches, with no workers: it {}",
                subject(slow, blamed, "loads", "load"),
                activity(blamed)
            )
        }
        (_, Cause::Loader) => blocked_by("a DataLoader".into(), "worker", "no worker was seen at work"),
        (_, Cause::FullPipe) => {
            blocked_by(format!("room in {}", object("a queue or pipe")), "reader", "its reader was not seen")
        }
        (Kind::Input, _) => blocked_by(object("input"), "producer", "its producer was not seen"),
        (Kind::Gil, _) => blocked_by("the GIL".into(), "holder", "its holder was not seen"),
        (Kind::Lock, _) => blocked_by(object("a lock"), "holder", "its holder was not seen"),
        (Kind::Gc, _) => format!("{} in the garbage collector{at}", subject(slow, blamed, "is", "are")),
        (_, Cause::Crowded(crowding)) => {
            format!("{} for a processor{at}: {}", subject(slow, blamed, "queues", "queue"), crowded(crowding))
        }
        (_, Cause::Quota { cores, throttled_periods, periods }) => format!(
            "{} throttled{at}: the cgroup {} has a CPU quota of {cores:.2} cores, and used it up in {throttled_periods} \
             of {periods} periods",
            subject(slow, blamed, "is", "are"),
            object("of the job")
        ),
        (Kind::Disk, Cause::Call(call)) => format!("{} for {call} of {}{at}", waits(blamed), object("a file")),
        (Kind::Disk, _) => format!("{} for {}{at}", waits(blamed), object("the disk")),
        (Kind::Network, _) if waiter.is_some() => blocked_by(object("the network"), "peer", ""),
        (Kind::Network, _) => format!("{} for {}{inferred}{at}", waits(blamed), object("the network")),
        (_, Cause::MinorFaults) => {
            format!("{} page faults on fresh memory{at}", subject(slow, blamed, "takes", "take"))
        }
        (_, Cause::MajorFaults { per_second }) => {
            format!("{} for pages from the disk{at}: {per_second:.0} major faults a second", waits(blamed))
        }
        (Kind::Paging, _) => format!("{} in page faults{at}", waits(blamed)),
        (Kind::Sleep, _) => format!("{}{at}", subject(slow, blamed, "sleeps", "sleep")),
        (Kind::GpuWait, _) => {
            let work = bottleneck.object.as_ref().map(|work| format!(", which mostly runs {work}")).unwrap_or_default();
            format!("{} for the GPU{at}{work}", waits(blamed))
        }
        (_, Cause::IdleDevice(idle)) => {
            let host = subject(slow, blamed, "computes", "compute");
            format!("the GPU has no work for {} of the time, while {host}{at}", percent(*idle))
        }
        _ => format!("{}{}", subject(slow, blamed, "computes", "compute"), hottest(blamed)),
    }
}

/// What stands under the rows: the rest of the time, the steps, and what limits the answer. Each says if it is a warning.
pub fn notes(slow: &Slowness) -> Vec<(String, bool)> {
    let mut notes = Vec::new();
    if let Some(rest) = &slow.rest {
        notes.push((format!("Another {} is computing{}.", percent(rest.share), hottest(&rest.blamed)), false));
    }
    if slow.saturated >= NOTABLE {
        let share = percent(slow.saturated);
        notes.push((
            format!("For {share} of the time, counted as computing, threads queue because all processors are busy."),
            false,
        ));
    }
    if slow.idle >= NOTABLE {
        notes.push((format!("For {} of the time the job waits for work or for clients.", percent(slow.idle)), false));
    }
    notes.extend(slow.steps.as_ref().map(steps));
    if slow.unexplained >= NOTABLE {
        let share = percent(slow.unexplained);
        notes.push((format!("{share} of the time is in waits that were not read or not understood."), true));
    }
    notes.extend(slow.notices.iter().map(|notice| (notice.clone(), true)));
    notes
}

fn steps(steps: &Steps) -> (String, bool) {
    let (noun, by) = match &steps.counter {
        Some(counter) => ("step", format!(", by the variable `{counter}`")),
        None => ("collective", String::new()),
    };
    let held = format!("{} in {}{by}", count(steps.count as usize, noun), duration(steps.over));
    match (steps.wanted(), steps.each()) {
        (Some(wanted), _) => (format!("Too few steps to judge: {held}. Try --duration {}s.", wanted.as_secs()), true),
        (None, each) => (format!("One {noun} every {}: {held}.", duration(each.unwrap_or_default())), false),
    }
}

/// What a straggler is one of, and where they meet.
fn peers(bottleneck: &Bottleneck) -> (&'static str, &'static str) {
    if bottleneck.blamed.who.rank.is_some() { ("rank", "the collectives") } else { ("worker", "their meeting") }
}

fn crowded(crowding: &Crowding) -> String {
    match crowding {
        Crowding::Affinity { runnable, allowed, online } => {
            let allowed = words::numbered("processor", allowed.iter().copied());
            format!("their affinity keeps {runnable:.1} runnable threads bound to {allowed}, of {online}")
        }
        Crowding::Threads { runnable, processors } => {
            format!("too many threads, with {runnable:.1} runnable on {}", count(*processors, "processor"))
        }
        Crowding::Neighbours { used, processors } => {
            format!(
                "neighbours, other processes than the job's, use {used:.1} of its {}",
                count(*processors, "processor")
            )
        }
        Crowding::Unknown => "the cause was not read".into(),
    }
}

fn who(slow: &Slowness, who: &Who) -> String {
    let name = match who.rank {
        Some(rank) if who.is_rank && who.tid == who.pid => format!("rank {rank}"),
        _ if who.tid != who.pid && slow.has_processes => {
            format!("thread {} \"{}\" of pid {}", who.tid, who.label, who.pid)
        }
        _ if who.tid != who.pid => format!("thread {} \"{}\"", who.tid, who.label),
        _ if slow.has_processes => format!("pid {} \"{}\"", who.pid, who.label),
        _ => "the main thread".into(),
    };
    if slow.has_hosts { format!("{name} on {}", who.host) } else { name }
}

fn subject(slow: &Slowness, spot: &Spot, one: &str, many: &str) -> String {
    match spot.threads {
        ..=1 => format!("{} {one}", who(slow, &spot.who)),
        ranks if spot.who.is_rank && spot.who.tid == spot.who.pid => format!("{ranks} ranks {many}"),
        processes if spot.are_processes => format!("{processes} processes {many}"),
        threads => format!("{threads} threads {many}"),
    }
}

/// What they do, and where.
fn activity(spot: &Spot) -> String {
    let queues = matches!(spot.doing, Some((Kind::CpuQueue | Kind::Throttled, _)));
    format!("{}{}{}", doing(spot), place(spot), if queues { ", and mostly queues for a processor" } else { "" })
}

fn doing(spot: &Spot) -> String {
    let Some((kind, object)) = &spot.doing else { return "is".into() };
    let object = |otherwise: &str| format!("waits for {}", object.as_deref().unwrap_or(otherwise));
    match kind {
        Kind::Compute | Kind::GpuStarved | Kind::CpuQueue | Kind::Throttled => "computes".into(),
        Kind::Sleep => "sleeps".into(),
        Kind::Gc => "collects garbage".into(),
        Kind::Paging => "takes page faults".into(),
        Kind::Gil => "waits for the GIL".into(),
        Kind::GpuWait => "waits for the GPU".into(),
        Kind::Straggler => "waits for other ranks".into(),
        Kind::Input => object("input"),
        Kind::Lock => object("a lock"),
        Kind::Disk => object("the disk"),
        Kind::Network => object("the network"),
    }
}

/// Where a rank spends what the others do not.
fn differing(spot: &Spot) -> String {
    match &spot.doing {
        None | Some((Kind::Compute, _)) if spot.path.is_empty() => String::new(),
        None | Some((Kind::Compute, _)) => format!(",{}", place(spot)),
        Some(_) => format!(": it {}", activity(spot)),
    }
}

/// ` in load (data.py:9) > decode (data.py:31)`.
fn place(spot: &Spot) -> String {
    let mut calls: Vec<_> = spot.path.iter().rev().map(shown).collect();
    calls.dedup();
    if calls.is_empty() { String::new() } else { format!(" in {}", calls.join(" > ")) }
}

/// Of a function without a name, only its binary tells anything.
fn shown(frame: &Location) -> String {
    let is_unnamed = |module: &&str| frame.name.strip_prefix(*module).is_some_and(|rest| rest.starts_with("+0x"));
    frame.module.as_deref().filter(is_unnamed).map_or_else(|| label(frame), String::from)
}

fn site(spot: &Spot) -> String {
    spot.path.first().map(|frame| format!(" in {}", shown(frame))).unwrap_or_default()
}

fn hottest(spot: &Spot) -> String {
    let line = |(frame, part): &(Location, f64)| format!("{} {}", label(frame), percent(*part));
    match &spot.lines[..] {
        [only] if only.1 < 0.5 => format!(" in many places, most in {}", line(only)),
        [] | [_] => place(spot),
        lines => format!(", most in {}", lines.iter().map(line).collect::<Vec<_>>().join(", ")),
    }
}

fn label(frame: &Location) -> String {
    let name = crate::profile::words::shortened(&frame.label(), LONGEST_NAME).to_string();
    match (frame.file.as_deref().and_then(|path| path.rsplit('/').next()), frame.line) {
        (Some(file), Some(line)) if frame.kind == model::profile::Kind::Native => format!("{name} ({file}:{line})"),
        _ => name,
    }
}
