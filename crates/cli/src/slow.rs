//! Sampling a job for `why`, and the bottlenecks of what was sampled.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use analysis::why::{Diagnosis, Unhindered, Verdict};
use capture::dump::{Dumper, Options, Target};
use capture::sampler::{self, Sampler, Targets};
use model::profile::{ALL_TIME, Profile};
use model::{Process, Snapshot, recording};
use sys::signals;

/// A shorter watch comes first, so that a job that hangs is answered no later for the sampler's start.
const SAMPLED_BESIDE: Duration = Duration::from_secs(3);
const SHORTEST: Duration = Duration::from_secs(1);
const STEP: Duration = Duration::from_millis(50);

/// Watches the job, and encloses a wall recording if it moves.
pub fn watch(options: Options, targets: &[Target]) -> Snapshot {
    let (duration, timeout) = (options.watch.unwrap_or_default(), options.timeout);
    let deadline = Instant::now() + duration + timeout;
    let (dumper, ids) = (Dumper::new(options), Vec::from_iter(targets.iter().map(|target| target.id)));
    let beside = (duration >= SAMPLED_BESIDE).then(|| Sampling::start(&dumper, &ids, duration, true));
    let mut snapshot = dumper.dump(targets);
    let diagnosis = analysis::why::diagnose(runtimes::explain(&snapshot));
    // One host's part of a job may be `unknown` for want of the rest.
    let moves = diagnosis.verdict == Verdict::Progressing
        || (diagnosis.verdict == Verdict::Unknown && diagnosis.unhindered == Unhindered::Moves);
    // A short watch that ends in `unknown` says to try a longer one, so only `idle` has to be checked after it.
    let is_in_doubt = diagnosis.may_move_unseen() && (beside.is_some() || diagnosis.verdict == Verdict::Idle);
    drop(diagnosis);
    if !moves && !is_in_doubt {
        return snapshot;
    }
    let after = || {
        let duration = duration.min(deadline.saturating_duration_since(Instant::now()) / 2);
        (!signals::asked_to_finish()).then(|| Sampling::start(&dumper, &ids, duration, false).outcome(deadline))?
    };
    let outcome = beside.and_then(|sampling| sampling.end().outcome(deadline)).or_else(after);
    match (outcome, snapshot.processes.first_mut()) {
        (Some(Ok(bytes)), Some(first)) => recording::enclose(first, &bytes),
        (Some(Err(error)), Some(first)) if moves => {
            first.notices.push(format!("bottlenecks were not looked for: {error}"))
        }
        _ => {}
    }
    snapshot
}

/// A thread that samples. Nothing waits for it unless the job moves.
struct Sampling {
    is_over: Arc<AtomicBool>,
    outcome: Receiver<Result<Vec<u8>, sampler::Error>>,
}

impl Sampling {
    /// `beside` a watch, it begins when the job uses a processor, and goes on until it is ended.
    fn start(dumper: &Dumper, ids: &[u32], duration: Duration, beside: bool) -> Self {
        let (is_over, (sender, outcome)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let (dumper, ids, over) = (dumper.clone(), ids.to_vec(), is_over.clone());
        let is_over_now = move || over.load(Ordering::Relaxed);
        let failures = sender.clone();
        let sample = move || -> Result<(), sampler::Error> {
            let mut targets = Targets::check(&ids)?;
            targets.add_descendants();
            if beside && !targets.wait_for_work(&is_over_now) {
                return Ok(());
            }
            let rate = if duration <= Duration::from_secs(10) { 199 } else { 99 };
            let duration = (!beside).then_some(duration);
            let options = sampler::Options { rate, wall: true, duration, method: None, at_exec: false };
            let mut sampler = Sampler::attach_beside(&dumper, &targets, options, Vec::new())?;
            let start = Instant::now();
            let is_done = || signals::asked_to_finish() || (is_over_now() && start.elapsed() >= SHORTEST);
            while !is_done() && sampler.step(STEP)? {}
            sampler.finish()?;
            // Before the events are closed, which takes a while.
            let _ = sender.send(Ok(std::mem::take(sampler.output())));
            Ok(())
        };
        let run = move || sample().unwrap_or_else(|error| _ = failures.send(Err(error)));
        let _ = std::thread::Builder::new().name("sampler".into()).spawn(run);
        Self { is_over, outcome }
    }

    fn end(self) -> Self {
        self.is_over.store(true, Ordering::Relaxed);
        self
    }

    /// Nothing if it never began.
    fn outcome(self, deadline: Instant) -> Option<Result<Vec<u8>, sampler::Error>> {
        self.outcome.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
    }
}

impl Drop for Sampling {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
    }
}

/// A recording as a snapshot, whose processes have no threads.
pub fn snapshot_of(bytes: &[u8]) -> anyhow::Result<Snapshot> {
    let profile = recording::read(bytes, ALL_TIME)?;
    anyhow::ensure!(
        profile.measure.subject == model::profile::WALL_TIME,
        "it holds {}, and `why` needs the waits too; use `record --mode wall`, or open it with `report`",
        profile.measure.subject
    );
    let process = |it: &model::profile::Process| Process {
        pid: it.pid,
        host: it.host.clone(),
        parent: it.parent,
        name: it.name.clone(),
        command: it.command.clone(),
        taken_at_ms: profile.started_at_ms,
        ..Process::default()
    };
    let mut first = process(profile.processes.first().ok_or_else(|| anyhow::anyhow!("it holds no process"))?);
    recording::enclose(&mut first, bytes);
    Ok(Snapshot { processes: vec![first], ..Snapshot::default() })
}

/// The verdict, with the bottlenecks of a job that moves.
pub fn diagnose(snapshot: &Snapshot) -> Diagnosis<'_> {
    let mut diagnosis = analysis::why::diagnose(runtimes::explain(snapshot));
    diagnosis.add_samples(|| {
        let profile = enclosed_profile(snapshot)?;
        let mut slow = analysis::slow::analyse(&profile, runtimes::LEXICON.meaning)?;
        slow.notices.extend(profile.quality.notices.iter().cloned());
        Some(slow)
    });
    diagnosis
}

/// The recordings of all hosts as one profile, under the names and ranks that the snapshot has for their processes.
fn enclosed_profile(snapshot: &Snapshot) -> Option<Profile> {
    let read: std::collections::HashMap<_, _> = snapshot.processes.iter().map(|it| ((&*it.host, it.pid), it)).collect();
    let profile = |holder: &Process| {
        let mut profile = recording::read(&recording::enclosed(holder)?[..], ALL_TIME).ok()?;
        for process in &mut profile.processes {
            process.host.clone_from(&holder.host);
            if let Some(read) = read.get(&(&*holder.host, process.pid)).filter(|it| !it.threads.is_empty()) {
                process.rank = read.rank;
            }
        }
        Some(profile)
    };
    snapshot.processes.iter().filter_map(profile).reduce(|mut all, next| {
        // All are of wall time, so they add up.
        let _ = all.merge(next);
        all
    })
}
