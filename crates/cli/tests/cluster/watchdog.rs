//! `run --watchdog`.

use std::io::Write;

use crate::*;

fn watched(scratch: &Scratch, limit: &str, command: &[&str]) -> Target {
    let mut run = stallscope(&["run", "--watchdog", limit, "--"]);
    run.args(command).current_dir(scratch.path("")).stderr(std::fs::File::create(scratch.path("log")).unwrap());
    Target::ready(&mut run)
}

fn log(scratch: &Scratch) -> String {
    std::fs::read_to_string(scratch.path("log")).unwrap()
}

#[test]
fn a_deadlock_is_saved_and_told_once_and_the_job_lives_on() {
    let scratch = Scratch::new();
    let mut run = watched(&scratch, "1s", &[text(&scratch.compile("tests/programs/cluster/deadlock.c", "-g"))]);
    wait_until("the watchdog barks", || log(&scratch).contains("Saved a snapshot"));
    assert!(log(&scratch).contains("DEADLOCK"), "{}", log(&scratch));
    std::thread::sleep(std::time::Duration::from_secs(3));

    let files = scratch.shell("ls *.snap");
    assert_eq!(files.lines().count(), 1);
    assert_eq!(json(&mut stallscope(&["why", "--json", text(&scratch.path(files.trim()))]))["verdict"], "deadlock");
    assert!(run.child.try_wait().unwrap().is_none());
    signal("USR1", &run.pid());
    assert_eq!(run.child.wait().unwrap().code(), Some(128 + libc::SIGUSR1), "the signal is passed on");
}

#[test]
fn each_stall_gets_its_snapshot_and_the_status_is_the_jobs() {
    let scratch = Scratch::new();
    let code = "import sys\nfor step in range(2): print(step, flush=True); sys.stdin.readline()\nsys.exit(7)";
    let mut run = watched(&scratch, "1s", &["/usr/bin/python3", "-c", code]);
    for stalls in 1..=2 {
        wait_until("the watchdog barks", || log(&scratch).matches("Saved a snapshot").count() == stalls);
        run.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }
    assert_eq!(run.child.wait().unwrap().code(), Some(7));
    assert_eq!(scratch.shell("ls *.snap").lines().count(), 2);
}

#[test]
fn a_slow_job_that_moves_is_left_alone() {
    let scratch = Scratch::new();
    let code = "import time\nprint(flush=True)\nfor shard in range(5): time.sleep(1.5)";
    let mut run = watched(&scratch, "4s", &["/usr/bin/python3", "-c", code]);
    assert!(run.child.wait().unwrap().success());
    assert_eq!((log(&scratch), scratch.shell("ls -A")), (String::new(), "log\n".into()));
}

#[test]
fn a_place_that_cannot_be_written_is_found_before_the_job_starts() {
    let (printed, errors) =
        ending(1, &mut stallscope(&["run", "--watchdog", "1", "--save", "/no/such/file", "echo", "ran"]));
    assert!(printed.is_empty() && errors.contains("--save"), "{errors}");
}
