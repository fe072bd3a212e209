//! Programs whose opening comment states what `why` must say of them.
//!
//! `verdict:` lists the verdicts that are right, and each `says:` is a pattern for the report's first lines. A program
//! prints `READY` once its fault is in place, or `READY PID` to name the first culprit.
#![allow(dead_code)] // Each test binary uses its own part.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::common::*;

/// `python` is the command that runs it, unless it is in C or C++.
pub fn check(python: &[impl AsRef<OsStr>], program: &Path) {
    let (scratch, source) = (Scratch::new(), std::fs::read_to_string(program).unwrap());
    let mut command = match program.extension().unwrap() == "py" {
        true => {
            let mut command = Command::new(&python[0]);
            command.args(&python[1..]).arg(program);
            command
        }
        false => {
            let flags = stated(&source, "flags").next().unwrap_or_default();
            let within = program.strip_prefix(repository("")).unwrap();
            Command::new(scratch.compile(within.to_str().unwrap(), &format!("-O1 -g -w {flags}")))
        }
    };
    check_command(command.env("PYTHONDONTWRITEBYTECODE", "1"), program);
}

/// The command runs the program.
pub fn check_command(command: &mut Command, program: &Path) {
    let (scratch, source) = (Scratch::new(), std::fs::read_to_string(program).unwrap());
    let mut job = Target::spawn(command.current_dir(scratch.path("")).stderr(Stdio::null()));
    let ready = std::iter::repeat_with(|| job.line()).find(|line| line.starts_with("READY")).unwrap();
    let (verdicts, file) = (stated(&source, "verdict").next().unwrap(), scratch.path("job.snap"));
    let is_healthy =
        !verdicts.contains("stuck") && !verdicts.contains("deadlock") && stated(&source, "says").count() == 0;

    // It says READY just before the fault, and its other processes may still be on their way.
    let mut faults = Vec::new();
    for _ in 0..if is_healthy { 1 } else { 3 } {
        std::thread::sleep(std::time::Duration::from_millis(500));
        let live = json(stallscope(&["why", "--json", "--force", &job.pid(), "--save"]).arg(&file));
        let (saved, text) = (json(stallscope(&["why", "--json"]).arg(&file)), succeed(stallscope(&["why"]).arg(&file)));
        assert_eq!(live, saved, "{program:?}");
        assert_eq!(live["threads_paused"], 0);
        // The program's own file name must not count.
        let screen = text.lines().take(15).collect::<Vec<_>>().join("\n");
        let screen = screen.replace(program.file_name().unwrap().to_str().unwrap(), "");
        let is_missing = |pattern: &&str| !regex_lite::Regex::new(&format!("(?i){pattern}")).unwrap().is_match(&screen);
        faults = stated(&source, "says").filter(is_missing).map(|pattern| format!("no /{pattern}/")).collect();
        if !verdicts.split(' ').any(|verdict| live["verdict"] == verdict) {
            faults.push(format!("not {verdicts}"));
        }
        if ready.split_whitespace().nth(1).is_some_and(|pid| live["culprits"][0]["pid"] != pid.parse::<u32>().unwrap())
        {
            faults.push(format!("not the culprit of {ready}"));
        }
        if faults.is_empty() {
            return;
        }
        faults.push(text);
    }
    panic!("{command:?}: {}", faults.join("\n"));
}

pub fn stated<'a>(source: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    source
        .lines()
        .filter_map(move |line| line.trim_start_matches([' ', '*', '/']).strip_prefix(key)?.strip_prefix(": "))
}
