//! `why` on programs that are slow in a way that they state, and the same answer from each other way of asking.
//!
//! In a program's opening comment, `bottleneck:` is the kind of the first, `also:` that of another, and each `says:` a
//! pattern for the report. `READY PID` names the process to blame. `bench/slow` measures how true the shares are.

#[path = "../common/mod.rs"]
mod common;
mod elsewhere;
#[allow(dead_code)]
#[path = "../gpu/job.rs"]
mod job;
mod kinds;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use common::*;
use serde_json::Value;

struct Case {
    name: String,
    source: String,
    target: Target,
    blamed: Option<u64>,
    scratch: Scratch,
}

fn program(name: &str) -> PathBuf {
    repository("tests/programs/slow").join(name)
}

impl Case {
    fn start(name: &str) -> Self {
        let scratch = Scratch::new();
        let mut command = match name.ends_with(".py") {
            true => python("python3".as_ref(), name),
            false => Command::new(scratch.compile(&format!("tests/programs/slow/{name}"), "-O1 -w")),
        };
        Self::of(name, command.current_dir(scratch.path("")), scratch)
    }

    fn of(name: &str, command: &mut Command, scratch: Scratch) -> Self {
        let mut target = Target::spawn(command.stderr(Stdio::null()));
        let ready = std::iter::repeat_with(|| target.line()).find(|line| line.starts_with("READY")).unwrap();
        let blamed = ready.split_whitespace().nth(1).map(|pid| pid.parse().unwrap());
        Self { name: name.into(), source: std::fs::read_to_string(program(name)).unwrap(), target, blamed, scratch }
    }

    fn stated<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        let value = move |line: &'a str| line.trim_start_matches([' ', '*']).strip_prefix(key)?.strip_prefix(": ");
        self.source.lines().filter_map(value)
    }

    /// Asks the live job, and the snapshot that it saves, which must agree.
    #[track_caller]
    fn check(&self) -> Value {
        self.check_with(stallscope(&["why"]))
    }

    #[track_caller]
    fn check_with(&self, mut why: Command) -> Value {
        let file = self.scratch.path("job.snap");
        let arguments = ["--json", "--force", "--duration=3s", &self.target.pid(), "--save"];
        let live = json(why.args(arguments).arg(&file));
        assert_eq!(live, json(stallscope(&["why", "--json"]).arg(&file)), "{}", self.name);
        let text = succeed(stallscope(&["why"]).arg(&file));
        assert_eq!(live["verdict"], "progressing", "{text}");
        self.judge(&live, &text);
        live
    }

    #[track_caller]
    fn judge(&self, answer: &Value, text: &str) {
        let expected = self.stated("bottleneck").next().unwrap();
        // Other tests run meanwhile, and are neighbours indeed.
        let is_expected = |found: &&Value| found["kind"] != "cpu-queue" || expected == "cpu-queue";
        let found: Vec<_> = answer["bottlenecks"].as_array().unwrap().iter().filter(is_expected).collect();
        let kinds: Vec<_> = found.iter().map(|found| found["kind"].as_str().unwrap()).collect();
        match expected {
            "none" => assert!(answer["sampling"].is_object() && kinds.iter().all(|&it| it == "compute"), "{text}"),
            _ => assert_eq!(kinds.first(), Some(&expected), "{}: {text}", self.name),
        }
        assert!(self.stated("also").all(|kind| kinds.contains(&kind)), "{text}");
        assert!(self.blamed.is_none_or(|pid| found[0]["pid"] == pid), "{:?}: {text}", self.blamed);
        let screen = text.replace(&self.name, "");
        for pattern in self.stated("says") {
            assert!(regex_lite::Regex::new(pattern).unwrap().is_match(&screen), "no /{pattern}/: {text}");
        }
    }
}

fn python(interpreter: &Path, name: &str) -> Command {
    let mut command = Command::new(interpreter);
    command.arg("-B").arg(program(name));
    command
}

#[track_caller]
fn first_of<'a>(answer: &'a Value, kind: &str) -> &'a Value {
    let found = answer["bottlenecks"].as_array().unwrap().iter().find(|found| found["kind"] == kind);
    found.unwrap_or_else(|| panic!("no {kind}: {answer}"))
}
