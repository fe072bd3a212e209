//! How a recording starts and ends, and what becomes of its file.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use crate::*;

fn samples(scratch: &Scratch) -> u64 {
    let output = stallscope(&["report", "--format", "folded"]).arg(scratch.path("out.data")).output().unwrap();
    Folded::parse(&stdout(&output)).count(&[])
}

fn warnings(scratch: &Scratch) -> String {
    stderr(&stallscope(&["report"]).arg(scratch.path("out.data")).output().unwrap())
}

#[test]
fn it_is_readable_while_it_grows_and_however_it_is_ended() {
    let scratch = Scratch::new();
    let mut server = Target::ready(Command::new(cases(&scratch)).arg("server"));
    for (name, is_finished) in [("INT", true), ("TERM", true), ("KILL", false)] {
        let _ = std::fs::remove_file(scratch.path("out.data"));
        let mut command = record(&scratch, stallscope(&[]), &format!("-p {}", server.pid()));
        let mut recorder = Target::spawn(command.stderr(Stdio::null()));
        wait_until("samples can be read", || samples(&scratch) > 0);
        assert!(warnings(&scratch).contains("still being written"));
        signal(name, &recorder.pid());
        assert_eq!(recorder.child.wait().unwrap().success(), is_finished, "{name}");
        assert_eq!(!warnings(&scratch).contains("cut short"), is_finished, "{name}");
        assert!(samples(&scratch) > 0);
        assert!(server.child.try_wait().unwrap().is_none() && !server.states().contains(&'T'));
    }
}

#[test]
fn it_ends_with_its_target() {
    let scratch = Scratch::new();
    let server = Target::ready(Command::new(cases(&scratch)).arg("server"));
    let mut recorder =
        Target::spawn(record(&scratch, stallscope(&[]), &format!("-p {}", server.pid())).stderr(Stdio::null()));
    wait_until("samples can be read", || samples(&scratch) > 0);
    signal("KILL", &server.pid());
    assert!(recorder.child.wait().unwrap().success());
    // The names are in the file.
    std::fs::remove_file(scratch.path("cases")).unwrap();
    assert!(Folded::of(&scratch.path("out.data")).count(&["pool_worker", "burn"]) > 0);
}

#[test]
fn a_command_keeps_its_status_its_streams_and_its_life() {
    let scratch = Scratch::new();
    for (script, status) in [("echo hello; exit 7", 7), ("sleep 0.5; echo hello", 0)] {
        let output = record(&scratch, stallscope(&[]), "--duration 100ms -- sh -c").arg(script).output().unwrap();
        assert_eq!((output.status.code(), stdout(&output)), (Some(status), "hello\n".into()), "{}", stderr(&output));
    }
    let inherited = "grep SigIgn /proc/self/status | tail -c 8; ulimit -n; ls /proc/self/fd";
    let recorded = succeed(record(&scratch, stallscope(&[]), "-- sh -c").arg(inherited));
    assert_eq!(recorded, succeed(Command::new("sh").args(["-c", inherited]).current_dir(scratch.path(""))));
}

#[test]
fn a_full_disk_ends_the_recording_and_spares_the_command() {
    let scratch = Scratch::new();
    let mut limited = Command::new("prlimit");
    limited.args(["--fsize=1500", BINARY]);
    let script = "i=0; while [ $(wc -c <out.data) -lt 1500 ]; do i=$((i+1)); done; sleep 0.3; echo done";
    let output = record(&scratch, limited, "--mode wall -- sh -c").arg(script).output().unwrap();
    assert_eq!((output.status.code(), stdout(&output)), (Some(0), "done\n".into()));
    assert!(stderr(&output).contains("cannot write the recording"), "{}", stderr(&output));
    assert!(warnings(&scratch).contains("cut short"));
}

#[test]
fn no_file_is_overwritten_unasked() {
    let scratch = Scratch::new();
    let run =
        |arguments: &[&str]| stallscope(arguments).env("RANK", "3").current_dir(scratch.path("")).output().unwrap();
    std::fs::write(scratch.path("stallscope.data"), "precious").unwrap();
    let refused = run(&["record", "-o", "stallscope.data", "--", "touch", "ran"]);
    assert!(refused.status.code() == Some(1) && stderr(&refused).contains("--force") && !scratch.path("ran").exists());
    assert!(run(&["record", "--", "true"]).status.success());
    assert_eq!(std::fs::read_to_string(scratch.path("stallscope.data")).unwrap(), "precious");
    assert_eq!(scratch.path("stallscope.1.data").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    assert!(run(&["record", "-o", "rank-{rank}.data", "--", "true"]).status.success());
    assert_eq!(run(&["report", "stallscope.1.data", "-o", "rank-3.data"]).status.code(), Some(1));
    assert!(run(&["report", "rank-3.data"]).status.success());
}

#[test]
fn what_cannot_be_recorded_gets_a_reason_and_leaves_no_file() {
    let scratch = Scratch::new();
    for (options, status, reason) in [
        ("-p 4194999", 1, "no process 4194999"),
        ("-- ./missing", 127, "cannot start ./missing"),
        ("--rate 0 -- true", 2, "--rate"),
        ("--mode wall", 2, "required"),
        ("-p 4194999 -- true", 2, "cannot be used with"),
    ] {
        let output = record(&scratch, stallscope(&[]), options).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{options}");
        assert!(stderr(&output).contains(reason) && !scratch.path("out.data").exists(), "{}", stderr(&output));
    }
    if !lacks_root() {
        let ours = Target::spawn(Command::new("sleep").arg("600"));
        let output =
            record(&scratch, scratch.unprivileged_stallscope(), &format!("-p {}", ours.pid())).output().unwrap();
        assert!(
            output.status.code() == Some(1) && stderr(&output).contains("may not be sampled"),
            "{}",
            stderr(&output)
        );
    }
}

#[test]
fn foreign_and_newer_files_get_a_clear_error() {
    let scratch = Scratch::new();
    for (bytes, reason) in [
        (&b"\x89STALREC\x63\0\0\0"[..], "newer than"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\0", "a PNG picture"),
        (b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0", "a program"),
        (b"PERFILE2\x68\0\0", "header is cut short"),
        (b"", "empty"),
    ] {
        std::fs::write(scratch.path("file"), bytes).unwrap();
        let output = stallscope(&["report"]).arg(scratch.path("file")).output().unwrap();
        assert!(output.status.code() == Some(1) && stderr(&output).contains(reason), "{}", stderr(&output));
    }
}

#[test]
fn a_recording_of_each_version_opens() {
    for sample in ["recording-v1", "recording-v2"].map(|name| repository("tests/samples").join(name)) {
        let expected = std::fs::read_to_string(sample.with_extension("folded")).unwrap();
        assert_eq!(Folded::of(&sample.with_extension("data")).0, Folded::parse(&expected).0);
    }
}
