//! The job starts as it would alone, and holds what it would hold alone.

use std::io::Read;
use std::process::Stdio;

use crate::*;

#[test]
fn dispositions_and_masks_are_inherited() {
    let scratch = Scratch::new();
    let job = ["grep", "-E", "^(SigBlk|SigIgn|SigPnd|ShdPnd|TracerPid)", "/proc/self/status"];
    let mut seen = Vec::new();
    for setting in [
        "--default-signal",
        "--ignore-signal=PIPE",
        "--ignore-signal=CHLD",
        "--ignore-signal=INT,HUP,XFSZ,SEGV",
        "--block-signal=CHLD,TERM,USR1",
    ] {
        let printed = as_alone(|wrapper| succeed(&mut command(&scratch, &[&["env", setting], wrapper, &job])));
        assert!(!seen.contains(&printed), "{setting} changed nothing");
        seen.push(printed);
    }
}

#[test]
fn the_status_survives_an_ignored_sigchld() {
    let (scratch, env) = (Scratch::new(), ["env", "--ignore-signal=CHLD"]);
    let trial =
        |wrapper: &[&str]| command(&scratch, &[&env, wrapper, &["sh", "-c", "exit 7"]]).output().unwrap().status;
    assert_eq!(as_alone(trial).code(), Some(7));
}

#[test]
fn descriptors_and_limits_are_inherited() {
    let scratch = Scratch::new();
    let caller = ["sh", "-c", r#"ulimit -Sn 200; exec "$@" <&- 7>seven"#, "sh"];
    let job = ["sh", "-c", "ulimit -n; for n in $(seq 0 30); do test ! -e /proc/$$/fd/$n || echo $n; done"];
    let printed = as_alone(|wrapper| succeed(&mut command(&scratch, &[&caller, wrapper, &job])));
    assert!(printed.starts_with("200\n1\n2\n") && printed.contains("\n7\n"), "{printed}");
}

#[test]
fn a_pipe_ends_when_the_job_closes_it() {
    let scratch = Scratch::new();
    let caller = ["sh", "-c", r#"exec "$@" 7>&1"#, "sh"];
    let job = ["sh", "-c", "echo all; exec >&- 7>&-; read line; exit 7"];
    let ending = as_alone(|wrapper| {
        let mut job = command(&scratch, &[&caller, wrapper, &job]);
        let mut job = job.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut printed = String::new();
        job.stdout.take().unwrap().read_to_string(&mut printed).unwrap();
        (printed, job.wait().unwrap().code())
    });
    assert_eq!(ending, ("all\n".into(), Some(7)));
}

#[test]
fn the_job_has_no_child_that_it_did_not_start() {
    let scratch = Scratch::new();
    let code = "import os\nos.system('(sleep 0.1 &)')\ntry: print(os.wait())\nexcept ChildProcessError: print('none')";
    assert_eq!(as_alone(|wrapper| succeed(&mut command(&scratch, &[wrapper, &[PYTHON, "-c", code]]))), "none\n");
    if !lacks_root() {
        // As the first process of a container, to which the kernel gives every orphan.
        let (first, job) = (["unshare", "--pid", "--fork", "--mount-proc"], ["cat", "/proc/thread-self/children"]);
        assert_eq!(as_alone(|wrapper| succeed(&mut command(&scratch, &[&first, wrapper, &job]))), "");
    }
}

#[test]
fn a_command_starts_or_fails_as_in_a_shell() {
    let scratch = Scratch::new();
    scratch.shell("echo 'echo \"$1\"; exit 3' > script; chmod +x script; touch plain");
    for (program, status, printed) in [("./script", 3, "a b\n"), ("./plain", 126, ""), ("./missing", 127, "")] {
        let ending = as_alone(|wrapper| {
            let output = command(&scratch, &[&["env"], wrapper, &[program, "a b"]]).output().unwrap();
            (output.status.code(), stdout(&output), stderr(&output).contains(program))
        });
        assert_eq!(ending, (Some(status), printed.into(), status != 3));
    }
}
