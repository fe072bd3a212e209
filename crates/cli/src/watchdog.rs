//! `run --watchdog`: stays beside the job, and keeps the evidence when it stalls.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitCode};
use std::sync::Mutex;
use std::time::Duration;

use analysis::why::Diagnosis;
use anyhow::Context;
use capture::dump::{Dumper, Options, Pause, Target};
use report::terminal;
use sys::signals;

use crate::{duration, output, save, stall, why};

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
        save::scratch_beside(&watchdog.file(0, 1)).with_context(|| {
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
        let (mut timer, mut stalls, mut unread) = (stall::Timer::new(self.limit), 0, 0);
        loop {
            let snapshot = dumper.dump(&[Target::process(pid)]);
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
                self.report(diagnosis, &self.file(pid, stalls), stalled);
            });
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
        let saved = match save::snapshot(file, diagnosis.snapshot) {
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
