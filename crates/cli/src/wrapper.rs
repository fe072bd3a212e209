//! What `run --watchdog` and `record --` share: watching a command that must not notice it.

use std::ffi::OsStr;
use std::io;
use std::process::{Command, ExitCode};

use anyhow::Context;
use capture::dump::tree;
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

/// The pid that a shell or a scheduler gives for a wrapped job stands for that job. Any other stands for itself.
pub fn job_of(pid: u32) -> u32 {
    let keeper = Dir::of(pid).ok().and_then(|process| launch::keeper_behind(&process));
    keeper.and_then(|keeper| tree::kept_by(keeper).first().copied()).unwrap_or(pid)
}
