//! `stallscope record`: where does the time go?

mod destination;
mod progress;
pub mod sampling;

use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use anyhow::Context;
use capture::sampler::Sampler;
use destination::Destination;
use progress::Progress;
use sampling::Sampling;
use sys::launch::{self, Held};
use sys::signals;

use crate::output;

const STEP: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("target").required(true),
    override_usage = "stallscope record [OPTIONS] (-p PID | -- COMMAND...)",
    after_help = "\
Examples:
  stallscope record -p 4242 --duration 30s          half a minute of a running process
  stallscope record --mode wall -- python train.py  a command, with the time that it waits
  srun stallscope record -o 'rank-{rank}.data' -- python train.py"
)]
pub struct Arguments {
    /// A running process; several may be given, with commas
    #[arg(short, long, value_name = "PID", value_delimiter = ',', group = "target")]
    pid: Vec<u32>,
    /// Where to write; {rank}, {host} and {pid} are filled in [default: stallscope.data, or the next free name]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace FILE if it exists
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    sampling: Sampling,
    /// A command to start and record; its exit status becomes ours
    #[arg(trailing_var_arg = true, group = "target")]
    command: Vec<OsString>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    // Before our signals and limits change, so that the command inherits neither.
    let held = arguments.command.split_first().map(|(program, rest)| {
        let mut command = Command::new(program);
        command.args(rest);
        Held::new(command).with_context(|| format!("cannot start {}", program.display()))
    });
    let held = held.transpose()?;
    let pids = held.as_ref().map_or(arguments.pid, |held| vec![held.pid]);
    let targets = arguments.sampling.targets(&pids)?;
    let destination = Destination::create(arguments.output.as_deref(), pids[0], arguments.force)?;
    signals::catch();
    let sampler = Sampler::attach(&targets, arguments.sampling.options(held.is_some()), &destination.file);
    let sampler = sampler.inspect_err(|_| destination.discard())?;

    let mut child = match held.map(Held::release) {
        None => return record(sampler, None, &destination.path).map(|()| ExitCode::SUCCESS),
        Some(Ok(child)) => child,
        Some(Err(error)) => {
            destination.discard();
            output::error(&format!("cannot start {}: {error}", arguments.command[0].display()));
            // As a shell has it.
            return Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    signals::pass_on_to(Some(child.id()));
    // Whatever becomes of the recording, the command runs to its end.
    let recorded = record(sampler, Some(&child), &destination.path);
    let recorded = recorded.inspect_err(|error| output::error(&format!("{error:#}")));
    let status = child.wait().context("cannot learn how the command ended")?;
    signals::pass_on_to(None);
    Ok(match status.code().unwrap_or(128 + status.signal().unwrap_or(0)) {
        0 if recorded.is_err() => ExitCode::FAILURE,
        code => ExitCode::from(code as u8),
    })
}

fn record(mut sampler: Sampler<&File>, child: Option<&Child>, path: &Path) -> anyhow::Result<()> {
    let mut progress = Progress::new(child.is_some());
    let mut sample = || {
        progress.update(sampler.tally());
        while !signals::asked_to_finish() && sampler.step(STEP)? {
            progress.update(sampler.tally());
            // What the command leaves running is not waited for.
            if child.is_some_and(launch::has_ended) {
                break;
            }
        }
        sampler.finish()
    };
    match sample() {
        Ok(()) => progress.close(sampler.tally(), path),
        Err(error) => {
            progress.clear();
            anyhow::bail!("{error}; {} opens up to where it ends", path.display());
        }
    }
    Ok(())
}
