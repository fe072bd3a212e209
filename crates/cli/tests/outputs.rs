//! Where results go. Every command that writes a file follows the same rules.

mod common;

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use common::*;

const SNAPSHOT: &[u8] = b"\x1f\x8b";
const RECORDING: &[u8] = b"\x89STALREC";

/// Each lacks only the name to write to, and comes with what its output starts with.
const WRITERS: [(&str, &[u8]); 7] = [
    ("dump in.snap --save", SNAPSHOT),
    ("why in.snap --json --save", SNAPSHOT),
    ("report in.folded --format folded -o", b"main;work 3"),
    ("gpu memory in.gpumem -o", b"{"),
    ("gpu trace $JOB --duration 1ms -o", b"{"),
    ("record -p $JOB --duration 1ms -o", RECORDING),
    ("record echo printed -o", RECORDING),
];

struct Folder {
    scratch: Scratch,
    job: Target,
}

impl Folder {
    fn new() -> Self {
        let scratch = Scratch::new();
        scratch.shell(
            r#"cp "$REPO/tests/samples/snapshot-v1.snap" in.snap; echo 'main;work 3' > in.folded
            cp "$REPO/tests/samples/failed-allocation-1.gpumem" in.gpumem"#,
        );
        Self { scratch, job: Target::ready(&mut stallscope(&["run", "--", "sh", "-c", "echo; read line"])) }
    }

    /// Runs one of the writers, or any other command. `rest` goes through a shell.
    fn run(&self, writer: &str, rest: &str) -> Output {
        let line = match writer.strip_prefix("record echo printed") {
            Some(option) => format!("record {option} {rest} -- echo printed"),
            None => format!("{writer} {rest}"),
        };
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("'{BINARY}' {line}")]).env("JOB", self.job.pid()).env_remove("DEBUGINFOD_URLS");
        shell.current_dir(self.scratch.path("")).output().unwrap()
    }

    #[track_caller]
    fn succeed(&self, writer: &str, rest: &str) -> Output {
        let output = self.run(writer, rest);
        assert!(output.status.success(), "{writer} {rest}: {}", stderr(&output));
        output
    }

    /// It fails for this reason, and before it has shown or run anything.
    #[track_caller]
    fn refuse(&self, writer: &str, rest: &str, reason: &str) {
        let output = self.run(writer, rest);
        assert_eq!((output.status.code(), stdout(&output)), (Some(1), String::new()), "{writer} {rest}");
        assert!(stderr(&output).contains(reason), "{writer} {rest}: {}", stderr(&output));
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.scratch.path(name)).unwrap()
    }
}

#[test]
fn a_link_is_written_through_and_stays() {
    let folder = Folder::new();
    for (writer, start) in WRITERS {
        folder.scratch.shell("rm -rf deep link; mkdir deep; ln -s deep/inner link; ln -s file deep/inner");
        folder.succeed(writer, "link");
        assert!(folder.read("deep/file").starts_with(start), "{writer}");
        folder.scratch.shell(": > deep/file");
        folder.succeed(writer, "link");
        assert!(folder.read("deep/file").starts_with(start), "{writer}");
        assert_eq!(folder.scratch.shell("test -L link; test -L deep/inner; ls -A deep"), "file\ninner\n");
    }
}

#[test]
fn stdout_gets_the_file_and_nothing_else() {
    let folder = Folder::new();
    folder.scratch.shell("ln -s /proc/self/fd/1 stdout");
    for (writer, start) in WRITERS {
        for name in ["-", "stdout"] {
            folder.scratch.shell("printf old > log");
            folder.succeed(writer, &format!("{name} >> log"));
            let written = folder.read("log").split_off(3);
            assert!(folder.read("log").starts_with(b"old") && written.starts_with(start), "{writer} {name}");
            std::fs::write(folder.scratch.path("written"), written).unwrap();
            let opened = folder.succeed(if start == SNAPSHOT { "dump" } else { "report" }, "written");
            assert!(!stderr(&opened).contains("cut short"), "{writer} {name}: {}", stderr(&opened));
        }
    }
    folder.scratch.shell("test -L stdout; test ! -e ./-");
    assert!(stderr(&folder.succeed(WRITERS[1].0, "-")).contains(r#""verdict""#));
    assert!(stderr(&folder.succeed(WRITERS[6].0, "-")).contains("printed"));
}

#[test]
fn what_cannot_be_made_again_is_replaced_only_by_force() {
    let folder = Folder::new();
    let core = [&b"\x7fELF\x02\x01\x01"[..], &[0; 9], &[4, 0, 62, 0]].concat();
    let recording = std::fs::read(repository("tests/samples/recording-v1.data")).unwrap();
    folder.scratch.shell("ln -s kept link");
    for (writer, start) in WRITERS {
        for contents in [&core[..], &recording, b"PERFILE2 and more", &folder.read("in.gpumem")] {
            std::fs::write(folder.scratch.path("kept"), contents).unwrap();
            folder.refuse(writer, "link", "--force");
            assert_eq!(folder.read("kept"), contents, "{writer}");
        }
        folder.succeed(writer, "link --force");
        assert!(folder.read("kept").starts_with(start), "{writer}");
    }
    std::fs::write(folder.scratch.path("kept"), &core).unwrap();
    folder.refuse("run --watchdog 1 --save", "kept -- echo ran", "--force");
    folder.succeed("run --watchdog 1 --force --save", "kept -- true");
    assert_eq!(folder.read("kept"), core);
}

#[test]
fn an_input_is_not_replaced_under_any_name() {
    let folder = Folder::new();
    folder
        .scratch
        .shell("ln in.snap hard; mkdir all; cp in.snap all/one; echo nowhere > hosts; echo '# none' > request");
    let before = folder.scratch.shell("cksum in.* all/one hosts request");
    for line in [
        "why in.snap --save in.snap",
        "dump in.snap --save hard",
        "why all --save all/one",
        "why --hosts @hosts --via 'false {host}' --save hosts",
        "report in.folded -o ./in.folded",
        "report - -o in.folded < in.folded",
        "gpu trace $JOB --config request -o request",
    ] {
        folder.refuse(line, "", "it is an input");
    }
    assert_eq!(folder.scratch.shell("cksum in.* all/one hosts request"), before);
}

#[test]
fn other_files_are_replaced_and_only_private_ones_change_their_mode() {
    let folder = Folder::new();
    for (writer, start) in WRITERS {
        folder.scratch.shell("echo old > file; chmod 640 file");
        folder.succeed(writer, if start == RECORDING { "file --force" } else { "file" });
        let mode = folder.scratch.path("file").metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, if [SNAPSHOT, RECORDING].contains(&start) { 0o600 } else { 0o640 }, "{writer}");
        assert!(folder.read("file").starts_with(start), "{writer}");
    }
}

#[test]
fn a_place_that_cannot_be_written_is_found_before_the_work() {
    let folder = Folder::new();
    folder.scratch.shell("ln -s loop loop; ln -s missing/file astray");
    for (writer, _) in WRITERS {
        for name in ["missing/file", "missing/", "astray", "loop", ".", "in.snap/file"] {
            folder.refuse(writer, name, &format!("cannot write {name}"));
        }
    }
    for line in ["why $JOB --duration 1h --save", "dump $JOB --save", "gpu trace $JOB --duration 1h -o"] {
        folder.refuse(line, "missing/file", "no such folder");
    }
    for name in ["missing/", "missing/.", "missing/file"] {
        folder.refuse("run --watchdog 1 --save", &format!("{name} -- echo ran"), "no such folder");
    }
}

#[test]
fn a_command_that_fails_leaves_the_old_file() {
    let folder = Folder::new();
    folder.scratch.shell("echo old > file");
    let before = folder.scratch.shell("ls -A");
    assert_eq!(folder.run("record --force -o file", "-- ./missing").status.code(), Some(127));
    assert_eq!(folder.run("record -o new", "-- ./missing").status.code(), Some(127));
    for (writer, _) in &WRITERS[..4] {
        let mut limited = Command::new("prlimit");
        limited.args(["--fsize=4", BINARY]).args(writer.split(' ')).arg("file").current_dir(folder.scratch.path(""));
        let output = limited.output().unwrap();
        assert!(output.status.code() == Some(1) && stderr(&output).contains("too large"), "{}", stderr(&output));
    }
    assert_eq!((folder.read("file"), folder.scratch.shell("ls -A")), (b"old\n".into(), before));
}

#[test]
fn a_file_is_written_in_place_where_it_cannot_be_replaced() {
    if lacks_root() {
        return;
    }
    let folder = Folder::new();
    folder.scratch.shell("mkdir closed; touch closed/open closed/shut outer inner; chmod 666 closed/open");
    let report = |name| {
        let mut report = folder.scratch.unprivileged_stallscope();
        report.args(["report", "in.folded", "-o", name]).current_dir(folder.scratch.path("")).output().unwrap()
    };
    assert!(report("closed/open").status.success() && !folder.read("closed/open").is_empty());
    assert!(stderr(&report("closed/shut")).contains("write-protected"));

    folder
        .scratch
        .shell(&format!("unshare --mount sh -ec 'mount --bind outer inner; {BINARY} dump in.snap --save inner'"));
    assert!(folder.read("outer").starts_with(SNAPSHOT));
}

#[test]
fn gz_after_a_name_compresses_that_format_once() {
    let folder = Folder::new();
    for (writer, start) in WRITERS {
        folder.succeed(writer, "out.gz");
        folder.scratch.shell("gunzip -f out.gz");
        assert!(folder.read("out").starts_with(if start == SNAPSHOT { b"{" } else { start }), "{writer}");
        folder.scratch.shell("rm out");
    }
    folder.succeed("why in.snap -o", "out.html.gz");
    assert!(folder.scratch.shell("gunzip <out.html.gz").starts_with("<!doctype html>"));
    folder.succeed("report in.folded -o", "out.folded.gz");
    assert_eq!(folder.scratch.shell("gunzip <out.folded.gz"), "main;work 3\n");
}
