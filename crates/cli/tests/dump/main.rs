//! `dump`, `inspect`, `doctor` and `demo` on live processes.

mod against_gdb;
#[path = "../common/mod.rs"]
mod common;
mod errors;
mod harm;
mod inspect;
mod names;
mod stacks;
mod text;

use std::process::Command;

use common::*;
use serde_json::Value;

const SHAPES: &str = "tests/programs/dump/shapes.c";

fn dump(target: &Target, options: &[&str]) -> Value {
    json(stallscope(&["dump", "--json", &target.pid()]).args(options))
}

/// Starts `shapes` and waits until it is in its leaf.
fn shape(command: &mut Command, kind: &str) -> Target {
    let target = Target::ready(command.arg(kind));
    if kind.contains("spinning") || kind.contains("exec") { target } else { target.settled() }
}

/// Whether the functions stand in the stack in this order. A compiler may add a suffix such as `.constprop.0`.
fn has_in_order(thread: &Value, wanted: &[&str]) -> bool {
    let mut names = functions(thread).into_iter().map(|name| name.split('.').next().unwrap());
    wanted.iter().all(|wanted| names.any(|name| name == *wanted))
}

#[track_caller]
fn assert_whole(thread: &Value, wanted: &[&str], case: &str) {
    assert!(has_in_order(thread, wanted), "{case}: {:?}, {}", functions(thread), thread["end"]);
    assert_eq!(thread["end"], "complete", "{case}: {:?}", functions(thread));
}
