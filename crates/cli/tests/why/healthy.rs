//! No false alarm. `bench/false-alarms` asks the real programs a hundred times each.

use std::process::Stdio;

use super::*;

#[track_caller]
fn assert_verdict(pid: &str, allowed: &[&str], case: &str) {
    let diagnosis = why(pid);
    assert!(allowed.contains(&diagnosis["verdict"].as_str().unwrap()), "{case}: {diagnosis:#}");
    assert!(allowed.contains(&"unknown") || list(&diagnosis, "culprits").is_empty());
}

#[test]
fn threads_that_wait_for_work_are_idle() {
    let scratch = Scratch::new();
    let program = scratch.compile(HANGS, "-w");
    let native = ["idle-pool", "idle-server", "taking-turns", "idle-workers"].map(|kind| Case::native(&program, kind));
    let python = ["idle-queue", "idle-processes"].map(|kind| Case::python("python3".as_ref(), kind, &program));
    let wrapped = Case::start(Command::new("sh").args(["-c", "echo; sleep 1000; :"]), "wrapped");
    let server = Case::start(
        Command::new("sh").args(["-c", "python3 -um http.server -b 127.0.0.1 0 | { read up; echo; cat; }"]),
        "http",
    );
    in_parallel(native.into_iter().chain(python).chain([wrapped, server]), |case| {
        let target = case.target.settled();
        assert_verdict(&target.pid(), &["idle"], &case.kind);
    });
}

#[test]
fn work_and_contention_are_progress() {
    let scratch = Scratch::new();
    let program = scratch.compile(HANGS, "-w");
    for kind in ["computing", "multiplying", "contended", "contended-asleep", "contended-spinning"] {
        assert_verdict(&Case::native(&program, kind).target.pid(), &["progressing"], kind);
    }
    for kind in ["sharing-the-gil", "paced-steps"] {
        assert_verdict(&Case::python("python3".as_ref(), kind, &program).target.pid(), &["progressing"], kind);
    }
}

#[test]
fn what_could_be_either_is_never_called_stuck() {
    let scratch = Scratch::new();
    let program = scratch.compile(HANGS, "-w");
    assert_verdict(&Case::native(&program, "busy-holder").target.pid(), &["progressing", "unknown"], "a busy holder");
}

#[test]
fn redis_is_idle_and_then_progressing() {
    if lacks_program("redis-server") {
        return;
    }
    let scratch = Scratch::new();
    let socket = scratch.path("socket");
    let server =
        Target::spawn(Command::new("redis-server").args(["--port", "0", "--save", "", "--unixsocket"]).arg(&socket));
    wait_until("it listens", || socket.exists());
    let server = server.settled();
    assert_verdict(&server.pid(), &["idle"], "idle");
    let mut load = Command::new("redis-benchmark");
    load.args(["-n", "1000000000", "-t", "set", "--csv", "-s"]).arg(&socket);
    let _load = Target::spawn(load.stderr(Stdio::null()));
    wait_until("the load has begun", || scratch.shell("redis-cli -s socket dbsize") != "0\n");
    assert_verdict(&server.pid(), &["progressing"], "loaded");
}
