//! Every command takes its targets in the same forms, and gives JSON.

mod common;

use std::process::{Command, Output};

use common::*;
use serde_json::Value;

/// Two processes of a program whose name is this test's alone, and longer than the kernel keeps.
struct Pair {
    scratch: Scratch,
    name: String,
    processes: [Target; 2],
}

impl Pair {
    fn new() -> Self {
        let scratch = Scratch::new();
        let name = format!("long-named-sleeper{}", scratch.path("").file_name().unwrap().display());
        scratch.shell(&format!("cp \"$(command -v sh)\" {name}"));
        let start = || Target::ready(Command::new(scratch.path(&name)).args(["-c", "echo; read line"]));
        Self { processes: [start(), start()], scratch, name }
    }

    fn pids(&self) -> Vec<u64> {
        let mut pids: Vec<u64> = self.processes.iter().map(|process| process.child.id().into()).collect();
        pids.sort_unstable();
        pids
    }

    fn run(&self, line: &str) -> Output {
        let line = line.replace("ONE", &self.processes[0].pid()).replace("TWO", &self.processes[1].pid());
        let mut command = stallscope(&[]);
        command.args(line.replace("NAME", &self.name).split(' ')).current_dir(self.scratch.path("")).output().unwrap()
    }

    #[track_caller]
    fn documents(&self, line: &str) -> Vec<Value> {
        let output = self.run(line);
        assert!(output.status.success(), "{line}: {}", stderr(&output));
        let documents: Vec<Value> = stdout(&output).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(documents.iter().all(|document| document["schema"] == 1), "{line}");
        documents
    }
}

#[test]
fn a_list_a_flag_and_a_name_mean_the_same() {
    let pair = Pair::new();
    // The program is a file of that name in the folder, too.
    for targets in ["ONE,TWO", "-p ONE -p TWO", "ONE TWO", "NAME"] {
        let dump = &pair.documents(&format!("dump {targets} --json"))[0];
        let mut pids: Vec<_> =
            dump["processes"].as_array().unwrap().iter().filter_map(|it| it["pid"].as_u64()).collect();
        pids.sort_unstable();
        assert_eq!(pids, pair.pids(), "{targets}");
        let why = &pair.documents(&format!("why {targets} --json --pause never --duration 50ms"))[0];
        assert_eq!([&why["processes_read"], &why["threads_paused"]], [2, 0], "{targets}");
        assert_eq!(pair.documents(&format!("inspect {targets} --json")).len(), 2, "{targets}");

        let recorded =
            pair.documents(&format!("record {targets} --json --mode wall --duration 200ms -f -o out.data.gz"));
        assert_eq!(recorded[0]["file"], "out.data.gz");
        pair.scratch.shell("gunzip <out.data.gz >out.data");
        let profile = model::recording::read(std::fs::File::open(pair.scratch.path("out.data")).unwrap(), 0..u64::MAX);
        assert_eq!(profile.unwrap().processes.len(), 2, "{targets}");
        assert_eq!(pair.documents("report out.data.gz --json")[0]["total"], recorded[0]["samples"]);
    }
}

#[test]
fn top_writes_json_without_a_terminal_and_why_pauses_when_told() {
    let pair = Pair::new();
    let windows = pair.documents("top -p NAME --json --mode wall --duration 1s");
    assert!(windows.iter().any(|window| window["threads"][0]["share"] == 1.0), "{windows:?}");
    assert_eq!(pair.documents("why ONE --json --pause all --duration 50ms")[0]["threads_paused"], 1);
}

#[test]
fn a_command_is_still_a_command() {
    let pair = Pair::new();
    let output = pair.run("record --json -o a.data ./NAME -c echo${IFS}hello");
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["file"], "a.data");
    assert!(stderr(&output).contains("hello"));
    assert_eq!(pair.run("record -o b.data -- ONE").status.code(), Some(127));
}

#[test]
fn an_error_says_what_would_work() {
    let pair = Pair::new();
    let part = &pair.name[2..];
    for (line, status, words) in [
        (&*format!("why {part}"), 1, &*format!("did you mean {}", pair.name)),
        ("dump no-such-name", 1, "give a pid, several as 1,2, the name of a running process, or a saved file"),
        ("top no-such-name", 1, "or the name of a running process"),
        ("inspect ONE/R", 2, "whole processes"),
        ("gpu calls NAME", 2, "takes one target, not 2"),
        ("report ONE", 1, "stallscope record -p"),
        ("inspect ONE,4194999", 3, "4194999"),
        ("report a -o a.png", 2, "write .svg"),
        ("why ONE -o a.pdf", 2, "write .html"),
        ("record ONE -o a.html", 2, "`stallscope report`"),
    ] {
        let output = pair.run(line);
        assert!(output.status.code() == Some(status) && stderr(&output).contains(words), "{line}: {}", stderr(&output));
    }
}
