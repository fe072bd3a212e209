//! Python frames, waits and tasks, on real interpreters.

#[path = "../common/mod.rs"]
mod common;

mod frames;
mod layouts;
mod running;
mod state;
#[cfg(feature = "torch-tests")]
mod torch;

use std::path::{Path, PathBuf};
use std::process::Command;

use common::*;
use serde_json::Value;

const VERSIONS: [&str; 10] = ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"];

fn interpreter(version: &str) -> Option<PathBuf> {
    let python = tool(&format!("python-{version}/bin/python"));
    (!lacks(python.exists(), &format!("Python {version}"))).then_some(python)
}

/// Those of `versions` that are installed.
fn interpreters(versions: &[&'static str]) -> impl Iterator<Item = (&'static str, PathBuf)> {
    // A failure's output then ends with the version that failed.
    versions.iter().filter_map(|&version| Some((version, interpreter(version)?))).inspect(|found| println!("{found:?}"))
}

fn program(name: &str) -> PathBuf {
    repository("tests/programs/python").join(name)
}

fn script(python: &Path, name: &str) -> Command {
    let mut command = Command::new(python);
    command.arg("-B").arg(program(name));
    command
}

/// Starts a program that prints one line of JSON and then sleeps.
fn reporting(command: &mut Command) -> (Target, Value) {
    let mut target = Target::spawn(command);
    let report = serde_json::from_str(&target.line()).unwrap();
    (target.settled(), report)
}

fn dump(pid: &str) -> Value {
    json(&mut stallscope(&["dump", "--json", pid]))
}

fn frames(holder: &Value) -> &[Value] {
    holder["frames"].as_array().unwrap()
}

fn python_frames(holder: &Value) -> impl Iterator<Item = &Value> {
    frames(holder).iter().filter(|frame| frame["kind"] == "python")
}

fn named<'a>(dump: &'a Value, name: &str) -> &'a Value {
    let thread = threads(dump).iter().find(|thread| thread["python"]["name"] == name);
    thread.unwrap_or_else(|| panic!("no thread is named {name}: {dump}"))
}
