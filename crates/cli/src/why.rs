//! `stallscope why`.

use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use analysis::why::Diagnosis;
use capture::dump::Options;
use model::Snapshot;

use crate::destination::{Destination, Rules, name};
use crate::given::{Given, Target};
use crate::pause::When;
use crate::{cluster, duration, output, target};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stallscope why 1234                   A process, or a launcher and all its ranks
  stallscope why --duration 30s 1234    A job whose healthy steps are long
  stallscope why --json 1234            For a script: verdict, culprits and waits
  stallscope why 1234 -o why.html       A page to hand over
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
    /// Also write the verdict to a file: a page to hand over (.html), or else .json or .txt
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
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
    let Arguments { given, json, output, all, locals, files, pause, duration, timeout, cluster } = arguments;
    let mut targets = if cluster.is_remote() { given.unresolved() } else { given.targets()? };
    let options =
        Options { locals, timeout, pause: pause.into(), ..target::watching(duration.unwrap_or(target::WATCH)) };
    let destination = files.destination(&targets, cluster.hostfile())?;
    // The values of variables may be secrets.
    let rules = Rules { is_private: locals, ..files.rules(&targets, cluster.hostfile()) };
    let copy = output.map(|path| anyhow::Ok((Form::of(&path), Destination::check(&path, rules)?))).transpose()?;
    let parts = match cluster.is_remote() {
        true => vec![cluster.gather(&targets, &options)?],
        false => {
            if cluster.selection.is_given() {
                targets.extend(cluster.selection.roots()?.into_iter().map(Target::Live));
            }
            target::read(&targets, options, &files)?
        }
    };
    let mut written = Ok(());
    let status = target::present(parts, destination, !json, |snapshot| {
        let diagnosis = diagnose(snapshot);
        written = copy.as_ref().map_or(Ok(()), |(form, file)| form.write(file, &diagnosis, all));
        print(&diagnosis, json, all)
    })?;
    written.map(|()| status)
}

pub fn show(snapshot: &Snapshot, json: bool, all: bool) -> anyhow::Result<()> {
    print(&diagnose(snapshot), json, all)
}

/// Freeing a large job takes a while, and the process is about to end.
fn diagnose(snapshot: &Snapshot) -> ManuallyDrop<Diagnosis<'_>> {
    ManuallyDrop::new(crate::slow::diagnose(snapshot))
}

fn print(diagnosis: &Diagnosis, json: bool, all: bool) -> anyhow::Result<()> {
    match json {
        true => output::json(&report::why::Document::new(diagnosis)),
        false => output::styled(|out| report::why::write(diagnosis, all, out)),
    }
}

/// What `-o` writes.
enum Form {
    Page,
    Json,
    Text,
}

impl Form {
    fn of(path: &Path) -> Self {
        let refuse = |instead: &str| -> ! {
            output::wrong_usage(&format!("{} names a format that -o cannot write; {instead}", path.display()))
        };
        match &*name::extension(path) {
            "json" => Self::Json,
            "txt" | "text" | "log" => Self::Text,
            "snap" => refuse("--save writes a snapshot"),
            other if name::is_foreign(other) || name::is_profile(other) => refuse("write .html, .json or .txt"),
            _ => Self::Page,
        }
    }

    fn write(&self, file: &Destination, diagnosis: &Diagnosis, all: bool) -> anyhow::Result<()> {
        file.write(|out| match self {
            Self::Page => report::why::page::write(diagnosis, out),
            Self::Json => output::write_json(out, &report::why::Document::new(diagnosis)),
            Self::Text => output::unstyled(out, |out| report::why::write(diagnosis, all, out)),
        })
    }
}
