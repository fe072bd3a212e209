//! `stallscope dump`.

use std::process::ExitCode;
use std::time::Duration;

use capture::dump::{Options, Pause, Selection};

use crate::given::{Given, Target};
use crate::pause::When;
use crate::{duration, output, target};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stallscope dump 1234            Every thread, with identical stacks grouped
  stallscope dump 1234/RD         Only the threads that run or wait for a device
  stallscope dump --tree 1234     A launcher and everything under it
  stallscope dump --json 1234     For a script")]
#[command(mut_arg("targets", |targets| targets.help(
    "A pid, several as 1,2, a process's name, PID/TID,TID, PID/STATES (such as RS), a thread's id, a saved snapshot or a core file"
)))]
pub struct Arguments {
    #[command(flatten)]
    given: Given,
    /// Include every descendant
    #[arg(long)]
    tree: bool,
    /// Write JSON: every thread, with every frame
    #[arg(long)]
    json: bool,
    /// Group, fold and shorten nothing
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
    /// Report what there is after this long
    #[arg(long, value_name = "D", value_parser = duration::parse_positive, default_value = "30s")]
    timeout: Duration,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { given, files, tree, locals, timeout, json, all, pause } = arguments;
    let (targets, pause) = (given.targets()?, Pause::from(pause));
    let destination = files.destination(&targets, None)?;
    // A snapshot is for `why` as well, which needs to know what moves.
    let is_whole = |target: &Target| !matches!(target, Target::Live(live) if live.threads != Selection::default());
    let watch = (destination.is_some() && pause != Pause::All && targets.iter().all(is_whole)).then_some(target::WATCH);
    let parts = target::read(&targets, Options { pause, locals, tree, timeout, watch, ..Options::default() }, &files)?;
    target::present(parts, destination, !json, |snapshot| {
        let roles = facts::Roles::new(runtimes::LEXICON);
        if json {
            analysis::motion::write_summaries(snapshot, &roles);
            return output::json(snapshot);
        }
        output::styled(|out| report::dump::write(snapshot, &roles, all, out))
    })
}
