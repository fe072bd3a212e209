//! `stallscope record`: where does the time go?

mod file;
mod progress;
pub mod sampling;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use capture::sampler::{self, Sampler};
use file::RecordingFile;
use progress::Progress;
use sampling::Sampling;
use sys::launch::{Held, Job};
use sys::signals;

use crate::destination::Growing;
use crate::wrapper;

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
    /// Where to write, - for standard output; {rank}, {host} and {pid} are filled in [default: stallscope.data, or the next free name]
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
    match arguments.command.split_first() {
        None => record_running(&arguments)?,
        Some((program, rest)) => {
            let mut command = Command::new(program);
            command.args(rest);
            record_command(&arguments, wrapper::start(command)?, program)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn record_running(arguments: &Arguments) -> anyhow::Result<()> {
    let targets = arguments.sampling.targets(&arguments.pid)?;
    let file = RecordingFile::open(arguments.output.as_deref(), wrapper::job_of(arguments.pid[0]), arguments.force)?;
    signals::catch();
    record(Sampler::attach(&targets, arguments.sampling.options(false), &file.out)?, None, &file)
}

/// Once the command has started, no error here changes how it ends.
fn record_command(arguments: &Arguments, held: Held, program: &OsStr) -> anyhow::Result<()> {
    let targets = arguments.sampling.targets(&[held.pid()])?;
    let file = RecordingFile::open(arguments.output.as_deref(), held.pid(), arguments.force)?;
    signals::catch();
    let sampler = match Sampler::attach(&targets, arguments.sampling.options(true), &file.out) {
        // A disk that is full now is no more the command's concern than one that fills later.
        Err(error @ sampler::Error::Write(_)) => Err(error),
        sampler => Ok(sampler?),
    };
    match held.release(file.is_stdout) {
        Ok(job) => record(sampler?, Some(job), &file),
        Err(error) => Ok(_ = wrapper::refused("start", program, &error)),
    }
}

fn record(mut sampler: Sampler<&Growing>, job: Option<Job>, file: &RecordingFile) -> anyhow::Result<()> {
    let mut progress = Progress::new(job.is_some());
    let mut sample = || {
        file.out.begin().map_err(sampler::Error::Write)?;
        progress.update(sampler.tally());
        while !signals::asked_to_finish() && sampler.step(STEP)? {
            progress.update(sampler.tally());
            if job.is_some_and(|job| job.has_ended()) {
                break;
            }
        }
        sampler.finish()
    };
    match sample() {
        Ok(()) => progress.close(sampler.tally(), &file.name),
        Err(error) => {
            progress.clear();
            anyhow::bail!("{error}; {} opens up to where it ends", file.name.display());
        }
    }
    Ok(())
}
