//! Files that are cut short, written over, or never open.

use std::io::Write;

use super::*;

const CHANGED: &str = "while it was being read";
const HUNG: &str = "library.debug did not open in time";

/// `user`, its `library.so` with its names in `library.debug`, another build as `other.so`, and `lease`.
fn programs() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("tests/programs/survival/lease.c", "");
    scratch.shell(
        "build() { gcc -O1 -g -shared -fPIC -Wl,--build-id -DPREFIX=$1 -o $2 \"$REPO/tests/programs/survival/library.c\"; }
        build other other.so; build first library.so
        objcopy --only-keep-debug library.so library.debug
        objcopy --strip-all --add-gnu-debuglink=library.debug library.so",
    );
    scratch.compile("tests/programs/survival/user.c", "-Wl,-z,now \"$PWD/library.so\"");
    scratch
}

fn waiting_user(scratch: &Scratch) -> Target {
    Target::ready(Command::new(scratch.path("user")).arg("wait")).settled()
}

fn lease(scratch: &Scratch, files: &[&str]) -> Target {
    Target::ready(Command::new(scratch.path("lease")).args(files).current_dir(scratch.path("")))
}

#[test]
fn a_recording_outlives_any_change_to_a_library_and_takes_no_name_from_the_new_bytes() {
    for change in [": >library.so", "truncate -s 100 library.so", "cp other.so library.so", ": >library.debug"] {
        let scratch = programs();
        let mut job = Target::ready(&mut Command::new(scratch.path("user")));
        let mut record = inside(&scratch, &format!("record -o out.data -p {}", job.pid()));
        let recorder = record.stderr(Stdio::piped()).spawn().unwrap();
        wait_until("the library's names are in use", || folded(&scratch).contains("first_early"));
        scratch.shell(change);
        job.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        assert_ends(&recorder.wait_with_output().unwrap(), 0, CHANGED);
        let stacks = folded(&scratch);
        assert!(stacks.contains(";after") && !stacks.contains("other_"), "{change}: {stacks}");
    }
}

#[test]
fn a_library_that_was_copied_over_is_read_anew_for_the_next_process() {
    let scratch = programs();
    let script = "echo | ./user; until [ -e go ]; do sleep 0.05; done; cp other.so library.so; echo | ./user";
    let mut recorder = Target::spawn(inside(&scratch, "record -o out.data -- sh -c").arg(script).stderr(Stdio::null()));
    wait_until("the library's names are in use", || folded(&scratch).contains("first_late"));
    scratch.shell(": >go");
    assert!(recorder.child.wait().unwrap().success());
    wait_until("the new names are recorded", || folded(&scratch).contains("other_late"));
}

#[test]
fn a_dump_outlives_a_library_that_is_cut_midway_even_with_sigbus_blocked() {
    for arguments in [&["dump"][..], &["inspect"], &["why", "--all"]] {
        let scratch = programs();
        let (job, _lease) = (waiting_user(&scratch), lease(&scratch, &["library.debug", "library.so"]));
        let output = Command::new("env").args(["--block-signal=BUS", BINARY]).args(arguments).arg(job.pid()).output();
        assert_ends(&output.unwrap(), 0, CHANGED);
    }
}

#[test]
fn a_core_or_a_perf_data_that_is_cut_midway_is_an_error() {
    if lacks_program("gdb") || lacks_program("perf") {
        return;
    }
    let scratch = programs();
    let job = waiting_user(&scratch);
    scratch.shell(&format!("gdb -q -batch -p {} -ex 'gcore core' 2>&1", job.pid()));
    scratch.shell("echo | HOME=$PWD perf record -q -N -o perf.data -e cpu-clock --call-graph dwarf,1024 -F 200 ./user");
    for (command, file) in [("dump", "core"), ("report", "perf.data")] {
        let _lease = lease(&scratch, &["library.debug", file]);
        assert_ends(&inside(&scratch, command).arg(file).output().unwrap(), 1, CHANGED);
    }
}

#[test]
fn a_debug_file_that_never_opens_costs_only_its_names() {
    let scratch = programs();
    let (job, _lease) = (waiting_user(&scratch), lease(&scratch, &["library.debug"]));
    let output = inside(&scratch, "dump --json").arg(job.pid()).output().unwrap();
    assert_ends(&output, 0, HUNG);
    let dump = parsed(&output);
    assert!(functions(&threads(&dump)[0]).windows(4).any(|names| names == ["after", "", "late", "main"]), "{dump:#}");
    assert_eq!(threads(&dump)[0]["end"], "complete");

    for (arguments, shown) in
        [("why --all", "run_early"), ("inspect", "library.so"), ("dump --timeout 2s", "run_early")]
    {
        let output = inside(&scratch, arguments).arg(job.pid()).output().unwrap();
        assert_ends(&output, 0, HUNG);
        assert_ends(&output, 0, shown);
    }
    let output = inside(&scratch, "record --mode wall --duration 0.3 -o out.data -p").arg(job.pid()).output().unwrap();
    assert_ends(&output, 0, HUNG);
    assert!(folded(&scratch).contains("main;late;library.so+"), "{}", folded(&scratch));
}

#[test]
fn nor_does_it_keep_the_watchdog_from_saving_stacks() {
    let scratch = programs();
    let _lease = lease(&scratch, &["library.debug"]);
    let _job =
        Target::ready(inside(&scratch, "run --watchdog 1s --save stall.snap -- ./user wait").stderr(Stdio::null()));
    wait_until("the stall is saved", || inside(&scratch, "dump stall.snap").output().unwrap().status.success());
    let output = inside(&scratch, "dump stall.snap").output().unwrap();
    assert_ends(&output, 0, HUNG);
    assert_ends(&output, 0, "run_early");
}

#[test]
fn a_binary_that_never_opens_costs_only_its_own_frames() {
    let scratch = programs();
    let job = waiting_user(&scratch);
    // No lease is given on a file that is mapped, so another takes its path.
    scratch.shell("mv other.so library.so");
    let _lease = lease(&scratch, &["library.so"]);
    let output = inside(&scratch, "dump").arg(job.pid()).output().unwrap();
    assert_ends(&output, 0, "library.so did not open in time");
    assert_ends(&output, 0, "before");
}
