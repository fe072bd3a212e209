//! Never harm the target: in any pause mode, and however the dumper ends.

use std::process::Stdio;
use std::time::{Duration, Instant};

use super::*;

const MODES: [&str; 3] = ["never", "if-needed", "all"];
const BEATS: usize = 1;
const SENT: usize = 2;
const RECEIVED: usize = 3;
const ALTERED: usize = 4;
const INTERRUPTED: usize = 5;

/// `tests/workloads/harm.c`, which counts in a file what is done to it.
struct Victim {
    target: Target,
    scratch: Scratch,
}

impl Victim {
    fn new(kind: &str) -> Self {
        let scratch = Scratch::new();
        std::fs::write(scratch.path("counts"), [0; 4096]).unwrap();
        let program = scratch.compile("tests/workloads/harm.c", "-static");
        Self { target: Target::ready(Command::new(program).arg(kind).arg(scratch.path("counts"))), scratch }
    }

    fn count(&self, index: usize) -> u64 {
        u64::from_ne_bytes(std::fs::read(self.scratch.path("counts")).unwrap().as_chunks().0[index])
    }

    /// Kills dumpers at moments spread over the first part of a dump, where all the pausing is.
    fn kill_dumpers(&self, pause: &str, times: u32) {
        let dumper =
            || stallscope(&["dump", "--pause", pause, &self.target.pid()]).stdout(Stdio::null()).spawn().unwrap();
        let time = || {
            let started = Instant::now();
            assert!(dumper().wait().unwrap().success());
            started.elapsed()
        };
        let span = time().min(time()).min(Duration::from_millis(20));
        for round in 0..times {
            let mut dumper = dumper();
            std::thread::sleep(span * round / times);
            dumper.kill().unwrap();
            dumper.wait().unwrap();
            assert!(!self.target.states().iter().any(|state| "Tt".contains(*state)), "{pause}, round {round}");
        }
        let beats = self.count(BEATS);
        wait_until("the target goes on", || self.count(BEATS) > beats);
    }
}

#[test]
fn a_thousand_killed_dumpers_in_each_mode_leave_nothing_stopped() {
    MODES.into_iter().for_each(|pause| Victim::new("idle").kill_dumpers(pause, 1000));
}

#[test]
fn no_signal_is_lost_or_altered() {
    let victim = Victim::new("signals");
    for pause in MODES {
        (0..30).for_each(|_| drop(dump(&victim.target, &["--pause", pause])));
        victim.kill_dumpers(pause, 100);
    }
    victim.scratch.shell("printf '\\001' | dd of=counts conv=notrunc 2> /dev/null");
    wait_until("every signal has arrived", || victim.count(SENT) == victim.count(RECEIVED));
    assert!(victim.count(SENT) > 1000);
    assert_eq!(victim.count(ALTERED), 0);
}

#[test]
fn epoll_is_never_interrupted() {
    let victim = Victim::new("epoll");
    wait_until("the poller waits", || threads(&dump(&victim.target, &[]))[1]["wait"]["syscall"] == "epoll_wait");
    for pause in MODES.repeat(10) {
        assert_whole(
            &threads(&dump(&victim.target, &["--pause", pause]))[1],
            &["epoll_wait", "wait_for_events"],
            pause,
        );
    }
    assert_eq!(victim.count(INTERRUPTED), 0);
}

#[test]
fn threads_that_come_and_go_are_no_error() {
    let victim = Victim::new("churn");
    for pause in MODES.repeat(30) {
        let output = stallscope(&["dump", "--json", "--pause", pause, &victim.target.pid()]).output().unwrap();
        assert_eq!((output.status.code(), stderr(&output)), (Some(0), String::new()));
        assert!(threads(&serde_json::from_slice(&output.stdout).unwrap()).len() >= 5);
    }
}

#[test]
fn a_stopped_or_traced_target_is_read_and_left_as_it_was() {
    if lacks_program("strace") {
        return;
    }
    let scratch = Scratch::new();
    let target = shape(&mut Command::new(scratch.compile(SHAPES, "")), "thread-spinning");
    let check = |states: &[char]| {
        wait_until("it is in that state", || target.states() == states);
        for pause in MODES {
            let dump = dump(&target, &["--pause", pause]);
            assert_whole(&threads(&dump)[1], &["leaf", "middle", "outer", "worker"], pause);
            assert!(threads(&dump).iter().all(|thread| thread["paused_us"] == 0));
            assert_eq!(target.states(), states);
        }
    };
    signal("STOP", &target.pid());
    check(&['T', 'T']);
    signal("CONT", &target.pid());

    let tracer = Target::spawn(Command::new("strace").args(["-qf", "-o", "/dev/null", "-p", &target.pid()]));
    let is_traced = || {
        scratch.shell(&format!("grep -l 'TracerPid:.{}' /proc/{}/task/*/status | wc -l", tracer.pid(), target.pid()))
            == "2\n"
    };
    wait_until("strace has attached", is_traced);
    check(&['S', 'R']);
    assert!(is_traced());
}

#[test]
fn a_gpu_runtimes_threads_are_labelled_and_never_paused() {
    let scratch = Scratch::new();
    scratch.shell("gcc -O2 -shared -fPIC -DLIBRARY -s -o libcuda.so.1 \"$REPO/tests/programs/dump/runtime.c\"");
    let program = scratch.compile("tests/programs/dump/runtime.c", "\"$PWD/libcuda.so.1\"");
    let target = Target::ready(&mut Command::new(program));
    wait_until("all but one sleep", || target.states() == ['S', 'S', 'R', 'S']);
    let deny = scratch.compile("tests/programs/dump/deny.c", "");
    for (wrapper, pause) in [("env".as_ref(), "all"), (deny.as_path(), "all"), (deny.as_path(), "if-needed")] {
        let output =
            Command::new(wrapper).args([BINARY, "dump", "--json", "--pause", pause, &target.pid()]).output().unwrap();
        // Without perf, the one that runs cannot be read.
        assert_eq!(output.status.code(), Some(if wrapper == deny { 3 } else { 0 }), "{}", stderr(&output));
        let dump = serde_json::from_slice(&output.stdout).unwrap();
        for thread in threads(&dump) {
            let is_runtimes = thread["name"].as_str().unwrap().starts_with("runtime-");
            assert_eq!(thread["gpu_runtime"].as_str(), is_runtimes.then_some("libcuda.so.1"), "{thread}");
            assert_eq!(thread["paused_us"] != 0, !is_runtimes && pause == "all", "{thread}");
        }
    }
    assert!(succeed(&mut stallscope(&["dump", &target.pid()])).contains("started by the GPU runtime (libcuda.so.1)"));
}
