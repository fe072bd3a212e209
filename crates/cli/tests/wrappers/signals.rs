//! Signals arrive once, and the caller sees the job stop and end.

use std::os::unix::process::ExitStatusExt;

use crate::*;

/// Sends each signal that can be caught, and returns what the job then heard.
fn each_signal(mut job: Target, send: impl Fn(&str, &Target)) -> Vec<i32> {
    let catchable = (1..32).chain([libc::SIGRTMIN()]).filter(|number| ![libc::SIGKILL, libc::SIGSTOP].contains(number));
    let mut lines = Vec::new();
    for number in catchable {
        send(&number.to_string(), &job);
        lines.push(job.line());
    }
    lines.extend(heard(&mut job));
    drop(job.child.stdin.take());
    assert_eq!(job.child.wait().unwrap().code(), Some(7));
    lines.iter().map(|line| line.split(' ').next().unwrap().parse().unwrap()).collect()
}

fn assert_arrive_once(listener_words: &[&str], send: impl Fn(&str, &Target)) {
    let scratch = listener();
    let start = |wrapper: &[&str]| Target::ready(&mut command(&scratch, &[wrapper, listener_words]));
    assert_eq!(as_alone(|wrapper| each_signal(start(wrapper), &send)).len(), 30);
}

fn to_group(number: &str, job: &Target) {
    signal(number, &format!("-{}", job.pid()));
}

#[test]
fn a_signal_to_the_pid_arrives_once() {
    assert_arrive_once(&["./listener"], |number, job| signal(number, &job.pid()));
}

#[test]
fn a_signal_to_the_group_arrives_once() {
    assert_arrive_once(&["./listener"], to_group);
}

#[test]
fn a_signal_to_the_group_reaches_a_job_that_starts_its_own() {
    assert_arrive_once(&["./listener", "own-group"], to_group);
}

#[test]
fn a_signal_to_each_process_in_turn_arrives_once() {
    let scratch = listener();
    for (name, number, is_upwards) in [("TERM", 15, false), ("TERM", 15, true), ("USR1", 10, false)] {
        let lines = as_alone(|wrapper| {
            let mut job = Target::ready(&mut command(&scratch, &[wrapper, &["./listener"]]));
            let mut pids = chain(&job.pid());
            // The keeper's clock must not run meanwhile, or the result would depend on how fast this test is.
            let keeper = pids.get(2).cloned();
            if let Some(keeper) = &keeper {
                signal("STOP", keeper);
                let stats = format!("cut -d ' ' -f 3 /proc/{keeper}/task/*/stat");
                wait_until("the keeper has stopped", || scratch.shell(&stats) == "T\nT\n");
            }
            if is_upwards {
                pids.reverse();
            }
            pids.iter().for_each(|pid| signal(name, pid));
            keeper.iter().for_each(|keeper| signal("CONT", keeper));
            heard(&mut job)
        });
        assert_eq!(lines, [format!("{number} 0")]);
    }
}

#[test]
fn real_time_signals_keep_their_number_and_their_values() {
    let scratch = listener();
    let script = "import ctypes, sys\nfor value in 5, 5, -6: ctypes.CDLL(None).sigqueue(int(sys.argv[1]), 40, value)";
    let lines = as_alone(|wrapper| {
        let mut job = Target::ready(&mut command(&scratch, &[wrapper, &["./listener"]]));
        succeed(Command::new(PYTHON).args(["-c", script, &job.pid()]));
        heard(&mut job)
    });
    assert_eq!(lines, ["40 5", "40 5", "40 -6"]);
}

#[test]
fn a_signal_to_the_parent_reaches_the_caller_and_one_to_the_group_does_not() {
    let scratch = Scratch::new();
    let caller = "import signal, subprocess, sys
wanted = {signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
job = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, process_group=0)
print(signal.sigwait(wanted).name)
job.communicate()";
    let job = ["sh", "-c", "trap : USR1; kill -USR1 0; kill -USR2 $PPID; cat"];
    let printed = as_alone(|wrapper| succeed(&mut command(&scratch, &[&[PYTHON, "-c", caller], wrapper, &job])));
    assert_eq!(printed, "SIGUSR2\n");
}

#[test]
fn a_job_that_dies_of_a_signal_is_seen_to() {
    let scratch = Scratch::new();
    for number in [libc::SIGINT, libc::SIGTERM, libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE, libc::SIGRTMIN()] {
        let job = ["sh", "-c", &format!("ulimit -c 0; kill -{number} $$")];
        let status = as_alone(|wrapper| command(&scratch, &[wrapper, &job]).output().unwrap().status);
        assert_eq!(status.signal(), Some(number));
    }
    let job = ["sh", "-c", "exit 130"];
    assert_eq!(as_alone(|wrapper| command(&scratch, &[wrapper, &job]).output().unwrap().status).code(), Some(130));
}

#[test]
fn a_shell_sees_the_job_stop_and_go_on() {
    let (scratch, shell) = (Scratch::new(), repository("tests/programs/wrappers/job_control.py"));
    let (shell, job) = ([PYTHON, shell.to_str().unwrap()], ["sh", "-c", "echo $$; exec sleep 600"]);
    let printed = as_alone(|wrapper| succeed(&mut command(&scratch, &[&shell, wrapper, &job])));
    assert!(printed.starts_with("SIGTSTP group 5 20\nSIGCONT group 6 18\n") && printed.ends_with("-9\n"), "{printed}");
}
