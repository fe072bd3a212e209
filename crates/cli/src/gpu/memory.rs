//! `stallscope gpu memory`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use capture::gpu::{Error, MemoryWatch, describe, open_failure_snapshot};
use model::gpu::MemorySnapshot;
use report::gpu::{memory, memory_json, torch_snapshot};

use super::client::{self, POLL, is_over};
use super::config::{self, Config};
use crate::destination::{Destination, Rules, name, refuse_foreign};
use crate::file_kind::FileKind;
use crate::given::{self, Given, Target};
use crate::{duration, opened, output};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stallscope gpu memory 4242                               who holds it now
  stallscope gpu memory 4242 --duration 1m                 and what grows
  stallscope gpu memory 4242 -o now.json                   for `stallscope report`, with or without --base
  stallscope gpu memory 4242 -o now.pickle                 for PyTorch's memory viewer
  stallscope gpu memory /tmp/stallscope-oom-4242-*.gpumem  who held it when an allocation failed")]
#[command(mut_arg("targets", |targets| targets.help("The pid or name of a process that was started with `stallscope run`, or the file that one kept when an allocation failed")))]
pub struct Arguments {
    #[command(flatten)]
    given: Given,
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
    let source = given::only(arguments.given.targets()?);
    let file = if let Target::File(path) = &source { Some(path.clone()) } else { None };
    let inputs = arguments.config.into_iter().chain(file).collect();
    let check = |name: PathBuf| {
        refuse_foreign(&name, ".json or .pickle");
        Destination::check(
            &name,
            Rules { force: arguments.force, inputs, is_private: false, is_binary: is_pickle(&name) },
        )
    };
    let destination = arguments.output.or(config.output).map(check).transpose()?;
    let snapshot = match source {
        Target::Live(process) => take(process.id, config::delay(config.start_at_ms)?, duration)?,
        Target::File(_) if duration.is_some() => {
            output::wrong_usage("a file is of one moment, so it cannot be watched for a duration")
        }
        Target::File(path) => open(&path).with_context(|| format!("cannot read {}", path.display()))?,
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

fn open(path: &Path) -> anyhow::Result<MemorySnapshot> {
    let file = opened::open(path)?;
    match file.kind {
        FileKind::GpuFailure | FileKind::Text => Ok(open_failure_snapshot(file.input)?),
        other => Err(other.refusal()),
    }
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

fn is_pickle(path: &Path) -> bool {
    matches!(&*name::extension(path), "pickle" | "pkl")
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
