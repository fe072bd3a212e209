//! What `run --watchdog` and `record --` share: watching a command that must not notice it.

use std::ffi::OsStr;
use std::io;
use std::process::{Command, ExitCode};

use anyhow::Context;
use capture::dump::{Target, tree};
use sys::launch::{self, Held, Role};
use sys::proc::Dir;

use crate::output;

/// Returns only in the watcher, whose own exit status counts for nothing. This process ends as the command does.
pub fn start(command: Command) -> anyhow::Result<Held> {
    let failure = format!("cannot start {}", command.get_program().display());
    match launch::split(command).context(failure)? {
        Role::Watcher(held) => Ok(held),
        Role::StandIn(stand_in) => {
            let lost =
                |signal| output::warning(&format!("stallscope's watch died of signal {signal}; the job runs on"));
            launch::end_as(stand_in.wait(lost).context("cannot learn how the command ended")?)
        }
    }
}

/// Tells why the command could not be run.
pub fn refused(verb: &str, program: &OsStr, error: &io::Error) -> ExitCode {
    output::error(&format!("cannot {verb} {}: {error}", program.display()));
    launch::status_of_failure(error).into()
}

/// A keeper's children: the job, and then the processes that it has orphaned.
pub fn kept_by(keeper: u32) -> Vec<u32> {
    let children = Dir::of(keeper).map(|keeper| tree::children(&keeper)).unwrap_or_default();
    let stats = children.into_iter().filter_map(|pid| Some((pid, Dir::of(pid).ok()?.stat().ok()?)));
    let mut by_age: Vec<_> = stats.map(|(pid, stat)| (stat.started_at_ticks, pid)).collect();
    by_age.sort_unstable();
    by_age.into_iter().map(|(_, pid)| pid).collect()
}

/// The pid that a shell or a scheduler gives for a wrapped job stands for that job. Any other stands for itself.
pub fn job_of(pid: u32) -> u32 {
    behind(pid).first().copied().unwrap_or(pid)
}

/// The same for a target. A whole tree takes in the job's orphans.
pub fn unwrapped(target: &Target, is_tree: bool) -> Vec<Target> {
    let mut pids = behind(target.id).into_iter();
    let job = Target { id: pids.next().unwrap_or(target.id), ..target.clone() };
    let orphans = pids.filter(|_| is_tree).map(Target::process);
    [job].into_iter().chain(orphans).collect()
}

fn behind(pid: u32) -> Vec<u32> {
    launch::keeper_behind(pid).map(kept_by).unwrap_or_default()
}
