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
    assert_eq!(crate::first_of(&answer, "sleep")["host"], "far");
}

/// Each host is a pid namespace, in which its rank is pid 1.
#[cfg(feature = "torch-tests")]
#[test]
fn a_straggler_among_ranks_on_three_hosts() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::new();
    let [mut first, mut late, mut last] = ["0", "1", "2"].map(|rank| {
        let mut command = Command::new("unshare");
        command.args(["--pid", "--fork", "--kill-child", "--mount-proc"]).arg(tool("torch/bin/python")).arg("-B");
        command.arg(crate::program("straggler.py")).env("RANK", rank).current_dir(scratch.path(""));
        command
    });
    let others = [Target::spawn(&mut first), Target::spawn(&mut last)];
    let case = Case::of("straggler.py", &mut late, scratch);
    let hosts = [&case.target, &others[0], &others[1]]
        .map(|it| std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", it.pid())).unwrap().trim().to_owned());
    let via = ["--via=nsenter --pid --mount --target {host}", "--remote-path", BINARY, "--duration=3s"];
    let answer = json(stallscope(&["why", "--json", "--hosts", &hosts.join(","), "1"]).args(via));
    case.judge(&answer, &answer.to_string());
    assert_eq!(crate::first_of(&answer, "straggler")["host"], hosts[0]);
}

#[test]
fn a_recording_of_each_version_is_judged_by_what_it_holds() {
    let judged = |file| json(stallscope(&["why", "--json"]).arg(repository("tests/samples").join(file)));
    let (old, new) = (judged("recording-v1.data"), judged("recording-v2.data"));
    assert!(old["sampling"]["notices"].to_string().contains("version 1"), "{old}");
    let lock = crate::first_of(&new, "lock");
    assert!(lock["object"] == "cache_lock" && lock["frames"].to_string().contains("reload_table"), "{new}");
    assert!(new["sampling"]["step_counter"] == "step" && new["sampling"]["notices"] == serde_json::json!([]), "{new}");
}

#[test]
fn where_perf_is_denied_nothing_is_paused_and_the_limit_is_told() {
    let case = Case::start("process_producer.py");
    let mut denied = Command::new(case.scratch.compile("tests/programs/dump/deny.c", ""));
    denied.args([BINARY, "why", "--pause=never"]);
    let answer = case.check_with(denied);
    let notices = answer["sampling"]["notices"].to_string();
    assert!(notices.contains("only the Python frames") && !notices.contains("paused"), "{notices}");
    assert_eq!(answer["threads_paused"], 0);
}

#[test]
fn without_privilege() {
    let (scratch, name) = (Scratch::new(), "convoy.c");
    let mut command = Command::new(scratch.compile("tests/programs/slow/convoy.c", "-O1 -w"));
    let case = Case::of(name, unprivileged(&mut command), scratch);
    let mut why = case.scratch.unprivileged_stallscope();
    why.arg("why");
    case.check_with(why);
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

#[test]
fn the_same_heads_the_flame_graph() {
    if lacks_program("chromium") {
        return;
    }
    let scratch = Scratch::new();
    succeed(
        stallscope(&["report", "-o"]).arg(scratch.path("page.html")).arg(repository("tests/samples/recording-v2.data")),
    );
    let script = "from browser import Browser
with Browser() as page:
    page.open('page.html')
    page.tap('#verdict summary')
    print(page.text('#verdict'))";
    let mut python = Command::new("python3");
    python.args(["-Bc", script]).env("PYTHONPATH", repository("tests/programs/profile")).current_dir(scratch.path(""));
    let text = succeed(&mut python);
    assert!(text.contains("waiting for cache_lock") && text.contains("reload_table"), "{text}");
}
