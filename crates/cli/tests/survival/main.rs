//! The answer survives files that lie, change or hang, limits on descriptors and an early end; or else it says what is missing.

#[path = "../common/mod.rs"]
mod common;
mod cut_short;
mod files;
mod fuzzed;
mod limits;
mod privilege;

use std::process::{Command, Output, Stdio};

use common::*;
use serde_json::Value;

const CROWDS: &str = "tests/programs/survival/crowds.c";

/// The binary, run in the folder with these space-separated arguments.
fn inside(scratch: &Scratch, arguments: &str) -> Command {
    let mut command = stallscope(&arguments.split(' ').collect::<Vec<_>>());
    command.current_dir(scratch.path(""));
    command
}

fn folded(scratch: &Scratch) -> String {
    stdout(&inside(scratch, "report out.data --format folded").output().unwrap())
}

#[track_caller]
fn assert_ends(output: &Output, status: i32, words: &str) {
    let text = stdout(output) + &stderr(output);
    assert!(output.status.code() == Some(status) && text.contains(words), "{}: {text:.3000}", output.status);
}

fn parsed(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", stderr(output)))
}
