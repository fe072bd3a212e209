//! The same answer from a recording, from other hosts, and with less privilege.

use std::process::Command;

use crate::Case;
use crate::common::*;

fn record(case: &Case, mode: &str) -> std::path::PathBuf {
    let file = case.scratch.path(mode);
    succeed(
        stallscope(&["record", "--duration=2s", "--tree", "--mode", mode, "-p", &case.target.pid(), "-o"]).arg(&file),
    );
    file
}

#[test]
fn why_on_a_recording() {
    let case = Case::start("two_at_once.py");
    let file = record(&case, "wall");
    let (answer, text) = (json(stallscope(&["why", "--json"]).arg(&file)), succeed(stallscope(&["why"]).arg(&file)));
    assert!(answer["verdict"] == "progressing" && text.starts_with("PROGRESSING, but"), "{text}");
    case.judge(&answer, &text);

    let refusal = stallscope(&["why"]).arg(record(&case, "cpu")).output().unwrap();
    assert!(refusal.status.code() == Some(1) && stderr(&refusal).contains("--mode wall"), "{refusal:?}");
}

#[test]
fn a_recording_of_a_job_at_rest_is_not_called_progress() {
    let (scratch, target) = (Scratch::new(), Target::spawn(Command::new("sleep").arg("1000")).settled());
    succeed(
        stallscope(&["record", "--duration=300ms", "--mode=wall", "-p", &target.pid(), "-o"]).arg(scratch.path("r")),
    );
    let answer = json(stallscope(&["why", "--json"]).arg(scratch.path("r")));
    assert!(answer["verdict"] == "unknown" && answer["bottlenecks"] == serde_json::json!([]), "{answer}");
}

#[test]
fn through_another_host() {
    let case = Case::start("back_off.py");
    let arguments = ["why", "--hosts=far", "--via=env HOST={host}", "--remote-path", BINARY, &case.target.pid()];
    let answer = json(stallscope(&arguments).arg("--json"));
    case.judge(&answer, &answer["bottlenecks"].to_string());
    assert_eq!(answer["bottlenecks"][0]["host"], "far");
}

#[test]
fn where_perf_is_denied_nothing_is_paused_and_the_limit_is_told() {
    let case = Case::start("process_producer.py");
    let mut denied = Command::new(case.scratch.compile("tests/programs/dump/deny.c", ""));
    denied.arg(BINARY);
    let answer = case.check_with(denied);
    let notices = answer["sampling"]["notices"].to_string();
    assert!(notices.contains("only the Python frames") && !notices.contains("paused"), "{notices}");
}

#[test]
fn without_privilege() {
    let (scratch, name) = (Scratch::new(), "convoy.c");
    let mut command = Command::new(scratch.compile("tests/programs/slow/convoy.c", "-O1 -w"));
    let case = Case::of(name, unprivileged(&mut command), scratch);
    case.check_with(case.scratch.unprivileged_stallscope());
}

#[test]
fn a_job_that_hangs_is_not_sampled() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/why/hangs.c", "-w");
    let target = Target::ready(Command::new(program).arg("lock-order")).settled();
    let answer = json(&mut stallscope(&["why", "--json", &target.pid()]));
    assert!(answer["verdict"] == "deadlock" && answer["sampling"].is_null(), "{answer}");
}

#[test]
fn the_same_heads_a_report_and_stands_in_top() {
    let case = Case::start("back_off.py");
    let file = record(&case, "wall");
    let (answer, text) =
        (json(stallscope(&["report", "--json"]).arg(&file)), succeed(stallscope(&["report"]).arg(&file)));
    case.judge(&answer, &text);
    assert_eq!(answer["bottlenecks"], json(stallscope(&["why", "--json"]).arg(&file))["bottlenecks"]);
    assert!(text.find("\nSlow: ").is_some_and(|at| Some(at) < text.find("hot paths")), "{text}");
    assert!(json(stallscope(&["report", "--json"]).arg(record(&case, "cpu")))["sampling"].is_null());

    let window = json(&mut stallscope(&["top", "--json", "--mode=wall", "--duration=2s", &case.target.pid()]));
    case.judge(&window, &window["bottlenecks"].to_string());
}
