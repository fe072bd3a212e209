//! `run --watchdog`.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;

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
    assert_eq!(run.child.wait().unwrap().signal(), Some(libc::SIGUSR1), "the signal is passed on");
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
fn an_orphan_is_part_of_the_job() {
    let scratch = Scratch::new();
    scratch.compile("tests/programs/cluster/deadlock.c", "-g");
    let run = watched(&scratch, "1s", &["sh", "-c", "(./deadlock &); read line"]);
    wait_until("the watchdog barks", || log(&scratch).contains("Saved a snapshot"));
    assert!(log(&scratch).contains("DEADLOCK"), "{}", log(&scratch));
    assert_eq!(json(&mut stallscope(&["why", "--json", &run.pid()]))["verdict"], "deadlock");
}

#[test]
fn a_snapshot_that_has_been_begun_is_whole_when_the_command_returns() {
    let scratch = Scratch::new();
    scratch.compile("tests/programs/cluster/deadlock.c", "-g");
    // The save is held up by the pipe until the job has ended.
    scratch.shell("mkfifo pipe");
    let mut run =
        stallscope(&["run", "--watchdog", "1s", "--save", "pipe", "--", "sh", "-c", "echo $$; exec ./deadlock"]);
    let mut run = Target::spawn(run.current_dir(scratch.path("")).stderr(std::process::Stdio::null()));
    let job = run.line();
    let threads = format!("cat /proc/$(cat /proc/{0}/task/{0}/children | tr -d ' ')/task/*/wchan || true", run.pid());
    wait_until("the watchdog opens the pipe", || {
        ["wait_for_partner", "fifo_open"].iter().any(|name| scratch.shell(&threads).contains(name))
    });
    signal("KILL", &job);
    wait_until("the job has gone", || !Path::new("/proc").join(&job).exists());
    assert!(run.child.try_wait().unwrap().is_none());
    assert_eq!(json(&mut stallscope(&["why", "--json", text(&scratch.path("pipe"))]))["verdict"], "deadlock");
    assert_eq!(run.child.wait().unwrap().signal(), Some(libc::SIGKILL));
}

#[test]
fn a_folder_that_has_gone_does_not_lose_the_snapshot() {
    let scratch = Scratch::new();
    scratch.compile("tests/programs/cluster/deadlock.c", "-g");
    scratch.shell("mkdir hang spare");
    let mut run =
        stallscope(&["run", "--watchdog", "1s", "--save", "hang/", "sh", "-c", "rmdir hang; exec ./deadlock"]);
    run.current_dir(scratch.path("")).env("TMPDIR", scratch.path("spare"));
    let _run = Target::ready(run.stderr(std::fs::File::create(scratch.path("log")).unwrap()));
    wait_until("the watchdog barks", || log(&scratch).contains("Saved a snapshot"));
    assert_eq!(json(&mut stallscope(&["why", "--json", text(&scratch.path("spare"))]))["verdict"], "deadlock");
}
