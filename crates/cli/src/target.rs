//! The TARGET of `dump` and `why`, and the exit status that a snapshot earns.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use capture::dump::{self, Dumper, Options, Selection};
use clap::builder::{OsStringValueParser, TypedValueParser};
use model::Snapshot;

use crate::output;

const STATES: &str = "RSDTtZXIP";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Live(dump::Target),
    File(PathBuf),
}

pub fn parser() -> impl TypedValueParser<Value = Target> {
    OsStringValueParser::new().try_map(parse)
}

fn parse(argument: OsString) -> Result<Target, String> {
    let text = argument.to_str().unwrap_or("/").trim();
    let (id, threads) = text.split_once('/').unwrap_or((text, ""));
    if id.is_empty() && threads.is_empty() && text != "/" {
        return Err("give a pid, a thread's id, a snapshot or a core file".into());
    } else if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(Target::File(argument.into()));
    }
    match (id.parse::<i32>(), selection(threads)) {
        (Ok(id @ 1..), Some(threads)) => Ok(Target::Live(dump::Target { id: id as u32, threads })),
        _ if std::fs::exists(&argument).unwrap_or(false) => Ok(Target::File(argument.into())),
        (Ok(1..), None) => Err(format!("after the slash come thread ids, as in {id}/7,9, or states from {STATES}")),
        _ => Err("no process can have that id".into()),
    }
}

fn selection(list: &str) -> Option<Selection> {
    let mut selection = Selection::default();
    for item in list.split(',').map(str::trim) {
        // In lower case `t` is a state of its own.
        let states = item.chars().map(|state| if state == 't' { state } else { state.to_ascii_uppercase() });
        match item.parse() {
            Ok(tid) => selection.tids.push(tid),
            Err(_) if states.clone().all(|state| STATES.contains(state)) => selection.states.extend(states),
            Err(_) => return None,
        }
    }
    Some(selection)
}

/// Reads the targets into one snapshot.
pub fn read(targets: &[Target], options: Options) -> anyhow::Result<Snapshot> {
    let mut live = Vec::new();
    for target in targets {
        match target {
            Target::Live(target) => live.push(target.clone()),
            Target::File(path) => anyhow::bail!("{} is not a pid", path.display()),
        }
    }
    Ok(Dumper::new(options).dump(&live))
}

/// Tells what could not be read, and returns the exit status.
pub fn report_failures(snapshot: &Snapshot) -> ExitCode {
    let here = sys::host::name();
    for failure in &snapshot.failures {
        let message = match (failure.pid, failure.host == here) {
            (Some(pid), true) => format!("pid {pid}: {}", failure.reason),
            (Some(pid), false) => format!("pid {pid} on {}: {}", failure.host, failure.reason),
            (None, _) => format!("{}: {}", failure.host, failure.reason),
        };
        if snapshot.processes.is_empty() { output::error(&message) } else { output::warning(&message) }
    }
    match (snapshot.failures.is_empty(), snapshot.processes.is_empty()) {
        (true, _) => ExitCode::SUCCESS,
        (false, true) => ExitCode::FAILURE,
        (false, false) => output::PARTIAL.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_form() {
        let live = |tids: &[u32], states: &str| {
            Ok(Target::Live(dump::Target { id: 7, threads: Selection { tids: tids.into(), states: states.into() } }))
        };
        assert_eq!(parse("7".into()), live(&[], ""));
        assert_eq!(parse("7/8, 9".into()), live(&[8, 9], ""));
        assert_eq!(parse("7/rSt".into()), live(&[], "RSt"));
        assert_eq!(parse("./7".into()), Ok(Target::File("./7".into())));
        assert_eq!(parse("/tmp/core".into()), Ok(Target::File("/tmp/core".into())));
        for wrong in ["", "0", "7/Q", "7/8x", "99999999999"] {
            assert!(parse(wrong.into()).is_err(), "{wrong}");
        }
    }
}
