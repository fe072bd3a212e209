//! Evidence that travels: snapshots, core files, other hosts and the watchdog.

#[path = "../common/mod.rs"]
mod common;

mod cores;
mod hosts;
mod snapshots;
mod watchdog;

use std::path::{Path, PathBuf};
use std::process::Command;

use common::*;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestError, TestRunner};
use serde_json::{Value, json};

/// A Python program with a deadlock between two threads, whose main thread takes a step for each line of input.
fn stepper() -> Command {
    let mut command = Command::new("/usr/bin/python3");
    command.arg(repository("tests/programs/cluster/stepper.py"));
    command
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Runs a command that must end with this status, and returns its stdout and stderr.
#[track_caller]
fn ending(status: i32, command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{}{}", stdout(&output), stderr(&output));
    (stdout(&output), stderr(&output))
}

/// A field of each item of a list.
fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// A few seeded cases; or, with `PROPTEST_CASES` set, that many new ones.
fn fuzz<S: Strategy>(cases: u32, inputs: S, test: impl Fn(S::Value) -> TestCaseResult) {
    let mut config = Config { failure_persistence: None, max_shrink_iters: 0, ..Config::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        (config.cases, config.rng_seed) = (cases, RngSeed::Fixed(1));
    }
    if let Err(TestError::Fail(reason, _) | TestError::Abort(reason)) = TestRunner::new(config).run(&inputs, test) {
        panic!("{reason}");
    }
}
