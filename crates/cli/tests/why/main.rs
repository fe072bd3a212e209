//! `why` on jobs that hang in known ways, and on healthy ones that look as if they did.

#[path = "../common/mod.rs"]
mod common;
mod hangs;
mod healthy;
mod kinds;
mod mpi;
mod musl;
mod page;
mod replay;
#[path = "../common/stated.rs"]
mod stated;

use std::process::Command;

use common::*;
use serde_json::Value;

const HANGS: &str = "tests/programs/why/hangs.c";

/// A program of `tests/programs/why`, with the culprits that it named.
struct Case {
    kind: String,
    target: Target,
    culprits: Vec<u64>,
    _folder: Scratch,
}

impl Case {
    fn start(command: &mut Command, kind: &str) -> Self {
        let folder = Scratch::new();
        let mut target = Target::spawn(command.current_dir(folder.path("")));
        let culprits = target.line().split_whitespace().map(|id| id.parse().unwrap()).collect();
        Self { kind: kind.into(), target, culprits, _folder: folder }
    }

    fn native(program: &std::path::Path, kind: &str) -> Self {
        Self::start(Command::new(program).arg(kind), kind)
    }

    fn python(interpreter: &std::path::Path, kind: &str, library: &std::path::Path) -> Self {
        Self::start(
            Command::new(interpreter).arg(repository("tests/programs/why/hangs.py")).arg(kind).arg(library),
            kind,
        )
    }
}

fn why(pid: &str) -> Value {
    json(&mut stallscope(&["why", "--json", pid]))
}

fn list<'a>(diagnosis: &'a Value, field: &str) -> &'a [Value] {
    diagnosis[field].as_array().unwrap()
}

/// A program says that it hangs just before it does, so the first answer may rightly be that it moves.
fn until_hung(mut ask: impl FnMut() -> Value) -> Value {
    let is_hung = |diagnosis: &Value| matches!(diagnosis["verdict"].as_str(), Some("stuck" | "deadlock"));
    std::iter::repeat_with(&mut ask).take(2).find(is_hung).unwrap_or_else(ask)
}

/// Each watch takes a second, nearly all of it asleep. Many that start together would run out of time.
fn in_parallel<T: Send>(items: impl IntoIterator<Item = T>, check: impl Fn(T) + Sync) {
    const AT_ONCE: usize = 5;
    let items = std::sync::Mutex::new(Vec::from_iter(items).into_iter());
    let next = || items.lock().unwrap().next();
    std::thread::scope(|scope| {
        (0..AT_ONCE).for_each(|_| drop(scope.spawn(|| std::iter::from_fn(next).for_each(&check))));
    });
}
