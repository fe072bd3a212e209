//! `stallscope why`.

use std::process::ExitCode;
use std::time::Duration;

use capture::dump::Options;
use model::Snapshot;

use crate::given::{Given, Target};
use crate::pause::When;
use crate::{cluster, duration, output, target};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stallscope why 1234                   A process, or a launcher and all its ranks
  stallscope why --duration 30s 1234    A job whose healthy steps are long
  stallscope why --json 1234            For a script: verdict, culprits and waits
  stallscope why ~/.cache/torch         The dumps that PyTorch left after a timeout
  stallscope why --slurm-job 4021       Every node of a job
  stallscope why --hosts 'gpu[01-16]' --match train.py --save hang.snap")]
#[command(mut_arg("targets", |targets| targets.required_unless_present_any(["hosts", "slurm_job", "text", "variables"]).help(
    "A pid, several as 1,2, a process's name, a saved snapshot, a core file, or a folder of snapshots or of PyTorch's \
     Flight Recorder dumps. A process's descendants are always included"
)))]
pub struct Arguments {
    #[command(flatten)]
    given: Given,
    /// Write JSON
    #[arg(long)]
    json: bool,
    /// Show every finding, and then every thread
    #[arg(long)]
    all: bool,
    /// Show the values of Python variables, which may be secrets
    #[arg(long)]
    locals: bool,
    #[command(flatten)]
    files: target::Files,
    /// When a thread may be paused
    #[arg(long, value_enum, default_value_t, ignore_case = true, value_name = "WHEN")]
    pause: When,
    /// How long to watch for progress [default: 1s]
    #[arg(long, value_name = "D", value_parser = duration::parse_positive)]
    duration: Option<Duration>,
    /// Report what there is this long after the watch should have ended
    #[arg(long, value_name = "D", value_parser = duration::parse_positive, default_value = "30s")]
    timeout: Duration,
    #[command(flatten)]
    cluster: cluster::Arguments,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { given, json, all, locals, files, pause, duration, timeout, cluster } = arguments;
    let mut targets = if cluster.is_remote() { given.unresolved() } else { given.targets()? };
    let options =
        Options { locals, timeout, pause: pause.into(), ..target::watching(duration.unwrap_or(target::WATCH)) };
    let destination = files.destination(&targets, cluster.hostfile())?;
    let parts = match cluster.is_remote() {
        true => vec![cluster.gather(&targets, &options)?],
        false => {
            if cluster.selection.is_given() {
                targets.extend(cluster.selection.roots()?.into_iter().map(Target::Live));
            }
            target::read(&targets, options, &files)?
        }
    };
    target::present(parts, destination, !json, |snapshot| show(snapshot, json, all))
}

pub fn show(snapshot: &Snapshot, json: bool, all: bool) -> anyhow::Result<()> {
    let diagnosis = crate::slow::diagnose(snapshot);
    // Freeing a large job takes a while, and the process is about to end.
    let diagnosis = std::mem::ManuallyDrop::new(diagnosis);
    match json {
        true => output::json(&report::why::Document::new(&diagnosis)),
        false => output::styled(|out| report::why::write(&diagnosis, all, out)),
    }
}
