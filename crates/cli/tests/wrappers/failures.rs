//! Whatever becomes of the watch, the job runs on.

use std::io::Write;

use crate::*;

#[test]
fn the_job_outlives_each_of_our_processes() {
    let scratch = Scratch::new();
    for wrapper in [WATCHDOG, RECORD] {
        for victims in [0..1, 1..2, 2..3, 1..3, 0..3] {
            let words = ["sh", "-c", "echo $$; read line; echo $line; exit 7"];
            let mut job = Target::spawn(&mut command(&scratch, &[wrapper, &words]));
            let (pid, chain) = (job.line(), chain(&job.pid()));
            assert_eq!(chain[3], pid);
            for victim in &chain[victims.clone()] {
                signal("KILL", victim);
                let stat = || std::fs::read_to_string(format!("/proc/{victim}/stat"));
                wait_until("it has died", || stat().map_or(true, |stat| stat.contains(") Z ")));
            }
            job.child.stdin.as_mut().unwrap().write_all(b"alive\n").unwrap();
            assert_eq!(job.line(), "alive");
            assert_eq!(job.child.wait().unwrap().code(), Some(7).filter(|_| victims.start > 0), "{victims:?}");
        }
    }
}

#[test]
fn signals_still_arrive_once_when_the_watch_has_died() {
    let scratch = listener();
    let mut run = command(&scratch, &[WATCHDOG, &["./listener"]]);
    let mut job = Target::ready(run.stderr(std::fs::File::create(scratch.path("log")).unwrap()));
    signal("KILL", &chain(&job.pid())[1]);
    wait_until("it is told", || std::fs::read_to_string(scratch.path("log")).unwrap().contains("the job runs on"));
    signal("INT", &format!("-{}", job.pid()));
    signal("TERM", &job.pid());
    assert_eq!(heard(&mut job), ["2 0", "15 0"]);
}

#[test]
fn the_recording_is_complete_when_a_signal_has_ended_the_command() {
    let scratch = Scratch::new();
    for (name, whom) in [("INT", "-"), ("TERM", ""), ("USR1", "-"), ("ALRM", "")] {
        let mut job = Target::ready(&mut command(&scratch, &[RECORD, &["sh", "-c", "echo; while :; do :; done"]]));
        signal(name, &format!("{whom}{}", job.pid()));
        assert_eq!(job.child.wait().unwrap().code(), None);
        let report = stallscope(&["report"]).arg(scratch.path("out.data")).output().unwrap();
        assert!(report.status.success() && !stderr(&report).contains("cut short"), "{name}: {}", stderr(&report));
    }
}

#[test]
fn a_disk_that_is_full_from_the_start_spares_the_command() {
    let scratch = Scratch::new();
    let record = ["prlimit", "--fsize=0", BINARY, "record", "--"];
    let output = command(&scratch, &[&record, &["echo", "ran"]]).output().unwrap();
    assert_eq!((output.status.code(), stdout(&output)), (Some(0), "ran\n".into()));
    assert!(stderr(&output).contains("cannot write the recording"), "{}", stderr(&output));
    assert_eq!(scratch.shell("ls -A"), "");
}
