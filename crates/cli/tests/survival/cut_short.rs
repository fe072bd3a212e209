//! A watch that ends early, because the job does or the user asks, still gives what it has read.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::process::Child;

use super::*;

/// More naps than a watch takes before it has lasted long enough to call a job stuck.
const LONG_ENOUGH: usize = 15;

fn why(scratch: &Scratch, arguments: &str) -> Command {
    let mut why = Command::new("env");
    why.args(["--default-signal", BINARY, "why", "--duration", "1h", "--json", "--save", "cut.snap"]);
    why.args(arguments.split(' ')).env_remove("DEBUGINFOD_URLS").current_dir(scratch.path(""));
    why.stdout(Stdio::piped()).stderr(Stdio::piped());
    why
}

fn watch(scratch: &Scratch, arguments: &str) -> Child {
    why(scratch, arguments).spawn().unwrap()
}

/// Each process is watched by a thread named `reader`, which naps between its looks.
fn await_naps(why: &Child, processes: usize, naps: usize) {
    let mut seen = HashMap::<_, HashSet<_>>::new();
    wait_until("each process has been read", || {
        for thread in std::fs::read_dir(format!("/proc/{}/task", why.id())).unwrap().flatten() {
            let read = |name| std::fs::read_to_string(thread.path().join(name)).unwrap_or_default();
            if read("comm") == "reader\n" && read("syscall").starts_with(&format!("{} ", libc::SYS_clock_nanosleep)) {
                let switches = read("status").lines().find(|line| line.starts_with("voluntary")).map(String::from);
                seen.entry(thread.file_name()).or_default().insert(switches);
            }
        }
        seen.values().filter(|seen| seen.len() >= naps).count() >= processes
    });
}

/// Checks that the answer and its snapshot are the same, and partial for this reason. Returns the answer.
#[track_caller]
fn partial(scratch: &Scratch, why: Child, reason: &str) -> Value {
    let (live, saved) = (why.wait_with_output().unwrap(), inside(scratch, "why --json cut.snap").output().unwrap());
    assert_ends(&live, 3, reason);
    assert_ends(&saved, 3, reason);
    assert_eq!(parsed(&live), parsed(&saved));
    parsed(&live)
}

fn blame(answer: &Value) -> (&Value, Vec<&Value>) {
    (&answer["verdict"], answer["culprits"].as_array().unwrap().iter().map(|culprit| &culprit["tid"]).collect())
}

/// Whether every thread of the process and of its descendants sleeps.
fn is_at_rest(pid: &str) -> bool {
    std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().all(|thread| {
        let read = |name| std::fs::read_to_string(thread.path().join(name)).unwrap_or_default();
        read("stat").contains(") S ") && read("children").split_whitespace().all(is_at_rest)
    })
}

fn shell(scratch: &Scratch, script: &str) -> Target {
    let (job, mut quiet) = (Target::ready(Command::new("sh").args(["-c", script]).current_dir(scratch.path(""))), 0);
    wait_until("the job is asleep", || {
        quiet = if is_at_rest(&job.pid()) { quiet + 1 } else { 0 };
        quiet > 5
    });
    job
}

#[test]
fn a_deadlock_is_reported_and_saved_when_its_job_dies_or_the_watch_is_interrupted() {
    let scratch = Scratch::new();
    scratch.compile("tests/programs/cluster/deadlock.c", "");
    let job = shell(&scratch, "./deadlock; exit");
    let whole = json(&mut stallscope(&["why", "--json", &job.pid()]));
    assert_eq!(whole["verdict"], "deadlock");

    for name in ["INT", "TERM", "HUP"] {
        let why = watch(&scratch, &job.pid());
        await_naps(&why, 2, 1);
        signal(name, &why.id().to_string());
        let answer = partial(&scratch, why, "the watch was interrupted");
        assert_eq!((blame(&answer), answer["failures"].as_array().unwrap().len()), (blame(&whole), 1));
    }
    let why = watch(&scratch, &job.pid());
    await_naps(&why, 2, 1);
    drop(job);
    assert_eq!(blame(&partial(&scratch, why, "it exited during the watch")), blame(&whole));
}

#[test]
fn a_watch_that_had_lasted_still_tells_that_the_job_was_stuck() {
    let scratch = Scratch::new();
    let job = shell(&scratch, "yes | { echo; exec sleep 1000; }");
    let whole = json(&mut stallscope(&["why", "--json", &job.pid()]));
    assert_eq!(whole["verdict"], "stuck", "{whole}");

    let why = watch(&scratch, &job.pid());
    await_naps(&why, 3, LONG_ENOUGH);
    signal("INT", &why.id().to_string());
    assert_eq!(blame(&partial(&scratch, why, "the watch was interrupted")), blame(&whole));

    let why = watch(&scratch, &job.pid());
    await_naps(&why, 3, LONG_ENOUGH);
    drop(job);
    assert_eq!(blame(&partial(&scratch, why, "it exited during the watch")), blame(&whole));
}

#[test]
fn a_healthy_job_that_ends_gets_no_verdict() {
    let scratch = Scratch::new();
    let mut job = shell(&scratch, "echo; read line");
    let why = watch(&scratch, &job.pid());
    await_naps(&why, 1, 1);
    job.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    assert_eq!(partial(&scratch, why, "it exited during the watch")["verdict"], "unknown");
}

#[test]
fn a_child_that_ends_in_a_job_that_lives_on_is_no_failure() {
    let scratch = Scratch::new();
    let mut job = shell(&scratch, "echo; head -n 1; read line");
    let why = watch(&scratch, &job.pid());
    await_naps(&why, 2, 1);
    job.child.stdin.as_mut().unwrap().write_all(b"done\n").unwrap();
    assert_eq!(job.line(), "done");
    wait_until("the child has gone", || {
        scratch.shell(&format!("cat /proc/{0}/task/{0}/children", job.pid())).is_empty()
    });
    signal("INT", &why.id().to_string());
    assert_eq!(partial(&scratch, why, "the watch was interrupted")["failures"].as_array().unwrap().len(), 1);
    let dump = parsed(&inside(&scratch, "dump --json cut.snap").output().unwrap());
    assert_eq!(dump["processes"].as_array().unwrap().len(), 1);
}

#[test]
fn an_interrupt_gives_up_on_a_download_and_keeps_the_stacks() {
    let (scratch, server) = (Scratch::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    scratch.compile("tests/programs/cluster/deadlock.c", "-s -Wl,--build-id");
    let job = shell(&scratch, "exec ./deadlock");
    let mut why = why(&scratch, &format!("--timeout 1h {}", job.pid()));
    why.env("DEBUGINFOD_URLS", format!("http://{}", server.local_addr().unwrap())).env("NO_PROXY", "127.0.0.1");
    let why = why.env("DEBUGINFOD_CACHE_PATH", scratch.path("cache")).spawn().unwrap();
    server.set_nonblocking(true).unwrap();
    let mut unanswered = None;
    wait_until("a debug file is asked for", || {
        unanswered = server.accept().ok();
        unanswered.is_some()
    });
    signal("INT", &why.id().to_string());
    assert_eq!(partial(&scratch, why, "some names may be missing")["verdict"], "deadlock");
}
