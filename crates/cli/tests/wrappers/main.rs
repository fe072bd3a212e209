//! `run`, `run --watchdog` and `record --` change nothing for the job or its caller. The job alone is the reference.

#[path = "../common/mod.rs"]
mod common;

mod failures;
mod inheritance;
mod looks;
mod signals;

use std::fmt::Debug;
use std::process::Command;

use common::*;

const RUN: &[&str] = &[BINARY, "run", "--"];
const WATCHDOG: &[&str] = &[BINARY, "run", "--watchdog", "1h", "--"];
const RECORD: &[&str] = &[BINARY, "record", "--force", "-o", "out.data", "--"];
const PYTHON: &str = "/usr/bin/python3";

/// The parts as one command line, run in the folder.
fn command(scratch: &Scratch, parts: &[&[&str]]) -> Command {
    let words = parts.concat();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(scratch.path("")).env_remove("DEBUGINFOD_URLS");
    command
}

/// Asserts that the trial gives under each wrapper what it gives with none, and returns that.
#[track_caller]
fn as_alone<T: PartialEq + Debug>(trial: impl Fn(&[&str]) -> T) -> T {
    let alone = trial(&[]);
    for wrapper in [RUN, WATCHDOG, RECORD] {
        assert_eq!(trial(wrapper), alone, "{wrapper:?}");
    }
    alone
}

/// The process and its descendants, each before its own.
fn chain(pid: &str) -> Vec<String> {
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    [pid.into()].into_iter().chain(children.split_whitespace().flat_map(chain)).collect()
}

fn listener() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("tests/programs/wrappers/listener.c", "");
    scratch
}

/// Sends the last of all signals to the pid, and returns what the listener told of before that.
fn heard(job: &mut Target) -> Vec<String> {
    let last = libc::SIGRTMAX();
    signal(&last.to_string(), &job.pid());
    std::iter::repeat_with(|| job.line()).take_while(|line| *line != format!("{last} 0")).collect()
}
