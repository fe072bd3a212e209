//! `stallscope gpu memory`.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use capture::gpu::{Error, MemoryWatch, describe, open_failure_snapshot};
use model::gpu::MemorySnapshot;
use report::gpu::{memory, memory_json, torch_snapshot};

use super::client::{self, POLL, is_over};
use super::config::{self, Config};
use crate::destination::{Destination, Rules};
use crate::{duration, output};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stallscope gpu memory 4242                               who holds it now
  stallscope gpu memory 4242 --duration 1m                 and what grows
  stallscope gpu memory 4242 -o now.json                   for `stallscope report`, with or without --base
  stallscope gpu memory 4242 -o now.pickle                 for PyTorch's memory viewer
  stallscope gpu memory /tmp/stallscope-oom-4242-*.gpumem  who held it when an allocation failed")]
pub struct Arguments {
    /// A process that was started with `stallscope run`, or the file that one kept when an allocation failed
    #[arg(value_name = "PID|FILE")]
    source: PathBuf,
    /// Watch for this long first, and add the history and what grew
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    duration: Option<Duration>,
    /// Write JSON
    #[arg(long)]
    json: bool,
    /// Also write the snapshot to a file: PyTorch's format for a name that ends in .pickle, and otherwise JSON
    #[arg(short, long, value_name = "FILE", visible_alias = "log-file")]
    output: Option<PathBuf>,
    /// Replace FILE even if it is an input, a recording or a core
    #[arg(long)]
    force: bool,
    /// Take the duration, start time and output from a Kineto request file; flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let config = Config::read(arguments.config.as_deref())?;
    let duration = arguments.duration.or(config.memory_duration).or(config.duration);
    let pid = arguments.source.to_str().and_then(|text| text.parse().ok());
    let inputs = arguments.config.into_iter().chain(pid.is_none().then(|| arguments.source.clone())).collect();
    let check = |name: PathBuf| {
        Destination::check(
            &name,
            Rules { force: arguments.force, inputs, is_private: false, is_binary: is_pickle(&name) },
        )
    };
    let destination = arguments.output.or(config.output).map(check).transpose()?;
    let snapshot = match pid {
        Some(pid) => take(pid, config::delay(config.start_at_ms)?, duration)?,
        None if duration.is_some() => {
            output::wrong_usage("a file is of one moment, so it cannot be watched for a duration")
        }
        None => {
            let read = || anyhow::Ok(open_failure_snapshot(BufReader::new(File::open(&arguments.source)?))?);
            read().with_context(|| format!("cannot read {}", arguments.source.display()))?
        }
    };
    snapshot.notices.iter().for_each(|notice| output::warning(notice));
    // What is shown is not lost if the file cannot be written.
    let saved = destination.map(|destination| save(&destination, &snapshot)).transpose();
    match arguments.json {
        true => output::plain(|out| memory_json::write(out, &snapshot))?,
        false => output::styled(|out| memory::write(out, &snapshot))?,
    }
    saved.and(Ok(ExitCode::SUCCESS))
}

pub fn take(pid: u32, delay: Duration, duration: Option<Duration>) -> anyhow::Result<MemorySnapshot> {
    sys::signals::catch();
    let start = Instant::now() + delay;
    let deadline = Some(start + duration.unwrap_or_default());
    let Some(probe) = client::wait_for(pid, deadline)? else {
        let notices = vec![Error::Unused(pid).to_string()];
        return Ok(MemorySnapshot { process: describe(pid).0, notices, ..MemorySnapshot::default() });
    };
    while !is_over(Some(start)) {
        std::thread::sleep(POLL);
    }
    let (pid, mut watch) = (probe.pid, MemoryWatch::start(probe, duration.is_some())?);
    if let Some(duration) = duration {
        output::note(&format!("watching the memory of process {pid} for {}", report::terminal::duration(duration)));
    }
    while !is_over(deadline) && !watch.has_ended() {
        std::thread::sleep(POLL);
        watch.poll();
    }
    Ok(watch.finish())
}

fn is_pickle(name: &Path) -> bool {
    let extension = name.extension().unwrap_or_default().to_ascii_lowercase();
    extension == "pickle" || extension == "pkl"
}

pub fn save(destination: &Destination, snapshot: &MemorySnapshot) -> anyhow::Result<()> {
    let path = destination.name();
    match is_pickle(path) {
        true => destination.write(|out| torch_snapshot::write(out, snapshot))?,
        false => destination.write(|out| memory_json::write(out, snapshot))?,
    }
    output::note(&format!("wrote {}", path.display()));
    Ok(())
}
