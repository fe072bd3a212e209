//! `run --watchdog`: stays beside the job, and keeps the evidence when it stalls.

use std::collections::HashSet;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitCode};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use analysis::why::{Activity, Diagnosis, Verdict, diagnose};
use anyhow::Context;
use capture::dump::{Dumper, Options, Pause, Target};
use model::Snapshot;
use report::terminal;
use sys::signals;

use crate::{duration, output, stored, why};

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
}

pub struct Watchdog {
    limit: Duration,
    place: PathBuf,
}

impl Arguments {
    /// A place that cannot be written is better found now than when the job hangs.
    pub fn prepare(self) -> anyhow::Result<Option<Watchdog>> {
        let Some(limit) = self.watchdog else { return Ok(None) };
        let watchdog = Watchdog { limit, place: self.save.unwrap_or(".".into()) };
        stored::scratch_beside(&watchdog.file(0, 1)).with_context(|| {
            format!("cannot save snapshots to {}; choose a place with --save", watchdog.place.display())
        })?;
        Ok(Some(watchdog))
    }
}

impl Watchdog {
    /// Returns the job's exit status. As its parent we may read it even where Yama forbids others to.
    pub fn accompany(self, mut job: Child) -> anyhow::Result<ExitCode> {
        let pid = job.id();
        signals::pass_on_to(Some(pid));
        signals::catch();
        signals::catch_requests();
        if let Err(error) = std::thread::Builder::new().spawn(move || self.watch(pid)) {
            output::warning(&format!("the watchdog could not start: {error}"));
        }
        let status = job.wait().context("cannot learn how the command ended")?;
        signals::pass_on_to(None);
        std::mem::forget(REPORTING.lock());
        Ok(ExitCode::from(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8))
    }

    fn watch(&self, pid: u32) {
        let part = (self.limit / PARTS).clamp(SHORTEST_PART, LONGEST_PART);
        let dumper = Dumper::new(Options { pause: Pause::Never, ..why::options(part) });
        let (mut since, mut stalls, mut unread) = (Instant::now(), 0, 0);
        // Who was held up in the stall that was last told, while it lasts.
        let mut told: Option<Vec<u32>> = None;
        let mut previous = Snapshot::default();
        loop {
            let snapshot = dumper.dump(&[Target::process(pid)]);
            if snapshot.processes.is_empty() {
                // Once is no news: the job may be calling exec, or exiting.
                unread += 1;
                if let (3, Some(failure)) = (unread, snapshot.failures.first()) {
                    output::warning(&format!("the watchdog cannot read the job: {}", failure.reason));
                }
                std::thread::sleep(part);
                since = Instant::now();
                continue;
            }
            let diagnosis = diagnose(&snapshot);
            let held = held_up(&diagnosis);
            if !is_stalled(&diagnosis) || moved_unseen(&previous, &diagnosis) {
                (since, told) = (Instant::now(), None);
            } else if told.as_ref().is_some_and(|told| held.iter().all(|tid| told.contains(tid))) {
                since = Instant::now();
            } else if since.elapsed() >= self.limit {
                stalls += 1;
                self.report(&diagnosis, &self.file(pid, stalls), since.elapsed());
                told.get_or_insert_default().extend(held);
            }
            previous = snapshot;
        }
    }

    fn file(&self, pid: u32, stall: u32) -> PathBuf {
        let mut file = self.place.clone();
        match stall {
            _ if file.is_dir() => {
                file.push(format!("stallscope-{}-{pid}-{stall}.snap", sys::host::name().replace('/', "_")))
            }
            1 => {}
            _ => file.as_mut_os_string().push(format!(".{stall}")),
        }
        file
    }

    fn report(&self, diagnosis: &Diagnosis, file: &Path, stalled: Duration) {
        let _reporting = REPORTING.lock();
        let saved = match stored::save(file, diagnosis.snapshot) {
            Ok(()) => format!("Saved a snapshot: {}", file.display()),
            Err(error) => format!("{error:#}"),
        };
        // In one write, since the job and other ranks' watchdogs share the stream.
        let mut text = Vec::new();
        let _ = writeln!(text, "stallscope: no progress for {}; the job is left running.", terminal::duration(stalled));
        let _ = report::why::write(diagnosis, false, &mut text);
        let _ = writeln!(text, "{}", terminal::Text(&saved));
        let _ = anstream::stderr().write_all(&text);
    }
}

/// A job in which nobody waits for anybody is stalled too, if nothing at all happens in it.
fn is_stalled(diagnosis: &Diagnosis) -> bool {
    let has_turnover = diagnosis.snapshot.processes.iter().any(|process| process.watch.is_some_and(|it| it.turnover));
    let moves = |node: &analysis::why::Node| {
        // Without a timeout, only something that came can have woken it.
        let was_woken = node.activity == Activity::Ticking && node.thread.timeout_ms().is_none();
        node.activity == Activity::Working || was_woken || node.thread.motion.is_some_and(|motion| motion.changed)
    };
    match diagnosis.verdict {
        Verdict::Stuck | Verdict::Deadlock => true,
        Verdict::Progressing => false,
        Verdict::Idle | Verdict::Unknown => !has_turnover && !diagnosis.nodes.iter().any(moves),
    }
}

/// Whether a thread got on in the moment between two watches. One that a timer woke in the same place did not.
fn moved_unseen(previous: &Snapshot, diagnosis: &Diagnosis) -> bool {
    let movement = analysis::movement::between(&previous.processes, &diagnosis.snapshot.processes);
    let [moved, ran] =
        [&movement.moved, &movement.ran].map(|list| list.iter().map(|it| it.tid).collect::<HashSet<_>>());
    let mut still = diagnosis.nodes.iter().filter(|node| node.activity == Activity::Still).map(|node| node.thread);
    still.any(|thread| moved.contains(&thread.tid) || (ran.contains(&thread.tid) && thread.timeout_ms().is_none()))
}

fn held_up(diagnosis: &Diagnosis) -> Vec<u32> {
    let findings = diagnosis.findings.iter().filter(|finding| finding.verdict >= Verdict::Stuck);
    let nodes = findings.flat_map(|finding| finding.culprits.iter().chain(&finding.waiters));
    nodes.map(|&id| diagnosis.nodes[id].thread.tid).collect()
}
