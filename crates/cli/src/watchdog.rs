//! `run --watchdog`: stays beside the job, and keeps the evidence when it stalls.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use analysis::why::Diagnosis;
use anyhow::Context;
use capture::dump::{Dumper, Options, Pause, Target, tree};
use model::Snapshot;
use report::terminal;
use sys::launch::{Held, Job};

use crate::destination::Destination;
use crate::{duration, output, save, stall, target};

/// The limit is watched in this many parts, since a stall is noticed only from the start of one.
const PARTS: u32 = 4;
const SHORTEST_PART: Duration = Duration::from_millis(500);
const LONGEST_PART: Duration = Duration::from_secs(30);

/// Held while a stall is saved and told, so that the job's end does not cut that short.
static REPORTING: Mutex<()> = Mutex::new(());

#[derive(clap::Args)]
#[group(id = "watching")]
pub struct Arguments {
    /// When the job makes no progress for this long, save a snapshot and print the verdict. The job is left running
    #[arg(long, value_name = "D", value_parser = duration::parse_positive)]
    watchdog: Option<Duration>,
    /// The file or the folder for the watchdog's snapshots [default: the current folder]
    #[arg(long, value_name = "PATH", requires = "watchdog")]
    save: Option<PathBuf>,
    /// Replace the file of --save even if it is a recording or a core
    #[arg(long, requires = "save")]
    force: bool,
}

pub struct Watchdog {
    limit: Duration,
    place: Place,
}

enum Place {
    Folder(PathBuf),
    Named(Destination),
}

impl Arguments {
    /// A place that cannot be written is better found now than when the job hangs.
    pub fn prepare(self) -> anyhow::Result<Option<Watchdog>> {
        let Some(limit) = self.watchdog else { return Ok(None) };
        let name = self.save.unwrap_or(".".into());
        let place = match name.is_dir() {
            true => file_in(&name, 0, 1).map(|_| Place::Folder(name.clone())),
            false => save::destination(&name, self.force, Vec::new()).map(Place::Named),
        };
        Ok(Some(Watchdog { limit, place: place.context("choose a place for the watchdog's snapshots with --save")? }))
    }
}

fn file_in(folder: &Path, pid: u32, stall: u32) -> anyhow::Result<Destination> {
    let name = format!("stallscope-{}-{pid}-{stall}.snap", sys::host::name().replace('/', "_"));
    save::destination(&folder.join(name), false, Vec::new())
}

fn save_to(destination: &Destination, snapshot: &Snapshot) -> anyhow::Result<PathBuf> {
    save::snapshot(destination, snapshot).map(|()| destination.name().into())
}

/// The job and its orphans, with their descendants.
fn look(dumper: &Dumper, job: Job) -> Snapshot {
    let once = || {
        let orphans: Vec<u32> = tree::kept_by(job.keeper).into_iter().filter(|&pid| pid != job.pid).collect();
        let targets: Vec<_> = [job.pid].iter().chain(&orphans).copied().map(Target::process).collect();
        let mut snapshot = dumper.dump(&targets);
        // An orphan may end, as any other descendant may.
        let kept = tree::kept_by(job.keeper);
        snapshot
            .failures
            .retain(|failure| failure.pid.is_none_or(|pid| !orphans.contains(&pid) || kept.contains(&pid)));
        let is_whole = kept.iter().all(|&pid| pid == job.pid || orphans.contains(&pid));
        (snapshot, is_whole)
    };
    // A job is not judged without an orphan that came meanwhile, unless they keep coming.
    match once() {
        (snapshot, true) => snapshot,
        _ => once().0,
    }
}

impl Watchdog {
    /// Returns when the job has ended, or could not start.
    pub fn accompany(self, held: Held) -> io::Result<()> {
        let job = held.release(matches!(&self.place, Place::Named(destination) if destination.is_stdout()))?;
        if let Err(error) = std::thread::Builder::new().spawn(move || self.watch(job)) {
            output::warning(&format!("the watchdog could not start: {error}"));
        }
        job.wait();
        std::mem::forget(REPORTING.lock());
        Ok(())
    }

    fn watch(&self, job: Job) {
        let part = (self.limit / PARTS).clamp(SHORTEST_PART, LONGEST_PART);
        let dumper = Dumper::new(Options { pause: Pause::Never, outlives: false, ..target::watching(part) });
        let (mut timer, mut stalls, mut unread) = (stall::Timer::new(self.limit), 0, 0);
        loop {
            let snapshot = look(&dumper, job);
            if snapshot.processes.is_empty() {
                // Once is no news: the job may be calling exec, or exiting.
                unread += 1;
                if let (3, Some(failure)) = (unread, snapshot.failures.first()) {
                    output::warning(&format!("the watchdog cannot read the job: {}", failure.reason));
                }
                std::thread::sleep(part);
                timer.restart();
                continue;
            }
            timer.observe(snapshot, |diagnosis, stalled| {
                stalls += 1;
                self.report(diagnosis, job.pid, stalls, stalled);
            });
        }
    }

    /// Returns the name of the file.
    fn save(&self, snapshot: &Snapshot, pid: u32, stall: u32) -> anyhow::Result<PathBuf> {
        match &self.place {
            Place::Folder(folder) => save_to(&file_in(folder, pid, stall)?, snapshot),
            Place::Named(first) if stall == 1 || !first.is_file() => save_to(first, snapshot),
            Place::Named(first) => {
                let mut name = first.name().to_owned();
                name.as_mut_os_string().push(format!(".{stall}"));
                save_to(&first.renamed(&name)?, snapshot)
            }
        }
    }

    fn report(&self, diagnosis: &Diagnosis, pid: u32, stall: u32, stalled: Duration) {
        let _reporting = REPORTING.lock();
        let snapshot = diagnosis.graph.snapshot;
        // The job may have removed the folder or filled its disk, and the stall may not come again.
        let saved = self.save(snapshot, pid, stall).or_else(|error| {
            output::warning(&format!("{error:#}"));
            save_to(&file_in(&std::env::temp_dir(), pid, stall)?, snapshot)
        });
        let saved =
            saved.map_or_else(|error| format!("{error:#}"), |file| format!("Saved a snapshot: {}", file.display()));
        // In one write, since the job and other ranks' watchdogs share the stream.
        let mut text = Vec::new();
        let _ = writeln!(text, "stallscope: no progress for {}; the job is left running.", terminal::duration(stalled));
        let _ = report::why::write(diagnosis, false, &mut text);
        let _ = writeln!(text, "{}", terminal::Text(&saved));
        let _ = anstream::stderr().write_all(&text);
    }
}
