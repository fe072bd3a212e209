//! `stallscope record`: where does the time go?

mod command_line;
mod file;
mod progress;
pub mod sampling;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::AsFd;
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
use crate::given::{self, Word};
use crate::wrapper;

const STEP: Duration = Duration::from_millis(350);

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("target").required(true),
    override_usage = "stallscope record [OPTIONS] (TARGET... | -p PID | -- COMMAND...)",
    after_help = "\
Examples:
  stallscope record -p 4242 --duration 30s          half a minute of a running process
  stallscope record --mode wall -- python train.py  a command, with the time that it waits
  srun stallscope record -o 'rank-{rank}.data' -- python train.py"
)]
pub struct Arguments {
    /// A running process: its pid, several as 1,2, or its name. The -p may be left out
    #[arg(short, long, value_name = "PID", value_parser = given::parser(), group = "target")]
    pid: Vec<Word>,
    /// Where to write, - for standard output; {rank}, {host} and {pid} are filled in [default: stallscope.data, or the next free name]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace FILE if it exists
    #[arg(short, long)]
    force: bool,
    /// Write the closing summary as JSON; a command's own output then goes to standard error
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sampling: Sampling,
    /// A command to start and record; its exit status becomes ours
    #[arg(trailing_var_arg = true, group = "target")]
    command: Vec<OsString>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let arguments = command_line::with_targets(&arguments.command).unwrap_or(arguments);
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
    let pids = given::pids(&arguments.pid)?;
    let targets = arguments.sampling.targets(&pids)?;
    let file = RecordingFile::open(arguments.output.as_deref(), wrapper::job_of(pids[0]), arguments.force)?;
    signals::catch();
    let json = json_output(arguments, &file)?;
    record(Sampler::attach(&targets, arguments.sampling.options(false), &file.out)?, None, &file, json)
}

/// A copy of the descriptor, since starting a command lets go of stdout.
fn json_output(arguments: &Arguments, file: &RecordingFile) -> std::io::Result<Option<File>> {
    let (stdout, stderr) = (std::io::stdout(), std::io::stderr());
    let stream = if file.is_stdout { stderr.as_fd() } else { stdout.as_fd() };
    arguments.json.then(|| stream.try_clone_to_owned().map(File::from)).transpose()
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
    let json = json_output(arguments, &file)?;
    match held.release(file.is_stdout || arguments.json) {
        Ok(job) => record(sampler?, Some(job), &file, json),
        Err(error) => Ok(_ = wrapper::refused("start", program, &error)),
    }
}

fn record(
    mut sampler: Sampler<&Growing>,
    job: Option<Job>,
    file: &RecordingFile,
    json: Option<File>,
) -> anyhow::Result<()> {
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
        Ok(()) => progress.close(sampler.tally(), &file.name, json),
        Err(error) => {
            progress.clear();
            anyhow::bail!("{error}; {} opens up to where it ends", file.name.display());
        }
    }
    Ok(())
}
