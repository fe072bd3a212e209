//! Go and Java: their stacks against the runtimes' own, and `why` on their hangs.

#[path = "../common/mod.rs"]
mod common;
mod go;
mod java;
#[path = "../common/stated.rs"]
mod stated;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use common::*;
use serde_json::Value;

fn program(name: &str) -> PathBuf {
    repository("tests/programs/managed").join(name)
}

fn hangs(language: &str) -> Vec<PathBuf> {
    std::fs::read_dir(repository("tests/programs/hangs").join(language)).unwrap().map(|it| it.unwrap().path()).collect()
}

fn list<'a>(value: &'a Value, field: &str) -> &'a [Value] {
    value[field].as_array().map_or(&[], Vec::as_slice)
}

fn dump(target: &str) -> Value {
    json(&mut stallscope(&["dump", "--json", target]))["processes"][0].take()
}

fn why(target: &str) -> Value {
    json(&mut stallscope(&["why", "--json", target]))
}

/// Each watch takes a second, nearly all of it asleep; but a virtual machine is slow to start.
fn four_at_once<T: Sync>(items: &[T], check: impl Fn(&T) + Sync) {
    for items in items.chunks(4) {
        std::thread::scope(|scope| items.iter().for_each(|item| drop(scope.spawn(|| check(item)))));
    }
}

fn core_of(scratch: &Scratch, target: &Target) -> String {
    scratch.shell(&format!("gcore -o core {} >/dev/null 2>&1", target.pid()));
    scratch.path(&format!("core.{}", target.pid())).to_str().unwrap().into()
}

/// One of Debian's servers, after it has been found to move under load and to be healthy without. Its errors go to `log`.
fn exercised_server(scratch: &Scratch, name: &str, environment: (&str, &Path)) -> Target {
    let (mut serve, log) = (Command::new(program("serve")), std::fs::File::create(scratch.path("log")).unwrap());
    let server =
        Target::spawn(serve.arg(name).env(environment.0, environment.1).current_dir(scratch.path("")).stderr(log));
    let load = Target::ready(Command::new("python3").arg(program("load.py")).arg(name).current_dir(scratch.path("")));
    let answer = why(&server.pid());
    assert_eq!(answer["verdict"], "progressing", "{answer:#}");
    drop(load);
    wait_until("the server is idle", || {
        let answer = why(&server.pid());
        assert!(answer["verdict"] != "stuck" && answer["verdict"] != "deadlock", "{answer:#}");
        answer["verdict"] == "idle"
    });
    server
}
