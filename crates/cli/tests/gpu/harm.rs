//! What the probe must never do to a job, and who may use it.

use std::process::Command;

use crate::common::*;
use crate::job::*;

fn library() -> String {
    succeed(probed().arg("--print-library")).trim_end().into()
}

/// All but the standard three.
fn open_files(job: &Job) -> Vec<String> {
    let files = std::fs::read_dir(format!("/proc/{}/fd", job.pid())).unwrap().flatten().skip(3);
    files.map(|file| file.path().read_link().unwrap().display().to_string()).collect()
}

#[test]
fn results_and_errors_are_the_same_with_the_probe_and_under_a_trace() {
    for runtime in Runtime::BOTH.into_iter().filter(|_| !lacks_tools()) {
        let answers = |job: &mut Job| ["assorted", "launch 2 20"].map(|line| job.ask(line));
        let expected = answers(&mut Job::of(with_driver(&mut Command::new(runtime.program()))));
        let mut job = Job::of(with_driver(&mut Command::new(runtime.program())).env("LD_PRELOAD", library()));
        assert_eq!(answers(&mut job), expected);
        job.traced(|job| assert_eq!(answers(job), expected));
    }
}

#[test]
fn another_preload_works_on_either_side_of_the_probe() {
    if lacks_tools() {
        return;
    }
    let scratch = Scratch::new();
    build(&scratch.path(""), r#"gcc -shared -fPIC $CUDA "$HERE/interposer.c" -o other.so"#);
    let (other, probe) = (scratch.path("other.so").display().to_string(), library());
    for preloads in [format!("{other}:{probe}"), format!("{probe}:{other}")] {
        let mut job = Job::of(with_driver(&mut Command::new(Runtime::Cuda.program())).env("LD_PRELOAD", preloads));
        let (trace, _) = job.traced(|job| assert_eq!(job.number("launch 1 10"), 10));
        assert_eq!((events(&trace, "kernel").len(), job.number("leak 1 9")), (10, 9));
        assert_eq!(job.memory()["live_bytes"], 9);
        job.end();
        assert_eq!(job.target.line(), "2 launches, 2 allocations, 1 lines");
    }
    let seen = succeed(probed().env("LD_PRELOAD", format!("{probe} {other}")).args(["printenv", "LD_PRELOAD"]));
    assert_eq!(seen.trim_end(), format!("{other}:{probe}"));
}

#[test]
fn contexts_streams_forks_and_exits_are_safe_with_work_pending() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::start(Runtime::Cuda);
    job.ask("hang");
    job.ask("destroy");
    job.traced(|job| _ = job.ask("destroy"));
    let status = job.status();
    assert_eq!((list(&status["streams"]).len(), list(&status["notices"]).len()), (2, 0), "{status}");
    assert_eq!(job.memory()["live_bytes"], 0);
    // The child gets the driver's own refusal, from the one call that it made.
    assert_eq!(job.number("fork"), 31);
    assert_eq!(job.status()["streams"][0]["pending"], 2);
    job.end();
}

#[test]
fn a_job_that_closes_our_descriptor_or_limits_files_goes_on() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::start(Runtime::Cuda);
    job.ask("close-files");
    assert_eq!(job.number("launch 2 10"), 20);
    job.end();
    for limit in ["ulimit -f 1000", "ulimit -v 80000000", "ulimit -n 20"] {
        let mut job =
            Job::of(probed().args(["sh", "-c", &format!("{limit}; exec \"$0\"")]).arg(Runtime::Cuda.program()));
        assert_eq!([job.number("launch 2 10"), job.number("too-much")], [20, 2]);
        job.end();
    }
}

#[test]
fn a_full_disk_fails_the_client_and_not_the_job() {
    if lacks_tools() {
        return;
    }
    let script = r#"STALLSCOPE_OOM_DIR=/dev/full exec "$0" 2>/dev/full"#;
    let mut job = Job::of(probed().args(["sh", "-c", script]).arg(Runtime::Cuda.program()));
    job.ask("busy");
    assert_has(&fail(job.gpu("trace").args(["--duration", "50ms", "-o", "/dev/full"]), 1), &["No space left"]);
    assert_has(&fail(job.gpu("memory").args(["-o", "missing/m.json"]), 1), &["cannot write missing/m.json"]);
    assert_eq!([job.number("too-much"), job.number("launch 2 10")], [2, 20]);
}

#[test]
fn a_program_without_a_gpu_is_left_as_it_is() {
    if lacks_tools() {
        return;
    }
    let job = Job::of(probed().arg(Runtime::Cuda.program()).env("SIM_NO_DEVICE", "1"));
    assert_eq!((job.target.states().len(), list(&job.status()["streams"]).len()), (1, 0));

    let mut job = Job::of(probed().args(python("gpu", "clients.py")).arg("detect"));
    assert_eq!(job.ask(""), "['printf']");
    assert!(!open_files(&job).concat().contains("stallscope-probe"));
    assert_has(&fail(&mut job.gpu("status"), 0), &["has made no GPU call"]);
    succeed(job.gpu("trace").args(["--duration", "20ms", "-o", "t.json"]));
    assert!(events(&job.read("t.json"), "kernel").is_empty() && job.memory()["live_bytes"] == 0);
}

#[test]
fn children_built_with_musl_or_a_sanitizer_start() {
    if lacks_tools() || lacks_program("musl-gcc") {
        return;
    }
    let scratch = Scratch::new();
    for compiler in ["musl-gcc", "gcc -fsanitize=address"] {
        scratch.shell(&format!("{compiler} -pthread -o guest \"$REPO/tests/programs/gpu/guest.c\""));
        assert_eq!(succeed(probed().arg(scratch.path("guest"))), "found by a thread\n", "{compiler}");
    }
}

#[test]
fn a_job_that_keeps_calling_exec_is_never_said_to_lack_the_probe() {
    if lacks_tools() {
        return;
    }
    let again = "exec sh -c \"$0\" \"$0\"";
    let job = Target::ready(probed().args(["sh", "-c", &format!("echo; {again}"), again]));
    for _ in 0..30 {
        assert_has(&fail(&mut stallscope(&["gpu", "status", &job.pid()]), 0), &["has made no GPU call"]);
    }
}

#[test]
fn run_is_the_command_and_leaves_nothing_behind() {
    if lacks_tools() {
        return;
    }
    fail(probed().args(["--", "sh", "-c", "exit 7"]), 7);
    assert_has(&fail(probed().arg("no-such-program"), 127), &["cannot run no-such-program"]);
    fail(probed().arg("/"), 126);
    fail(&mut probed(), 2);

    let mut job = Job::start(Runtime::Cuda);
    job.logged(|job| _ = job.ask("launch 2 10"));
    let bare = Job::of(with_driver(&mut Command::new(Runtime::Cuda.program())));
    assert_eq!(open_files(&job), [open_files(&bare), vec!["/memfd:stallscope-probe (deleted)".into()]].concat());
    job.end();
    assert_eq!(job.scratch.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn only_the_jobs_user_and_root_reach_its_probe() {
    if lacks_tools() || lacks_root() {
        return;
    }
    let (job, scratch) = (Job::start(Runtime::Cuda), Scratch::new());
    for command in ["status", "memory", "calls"] {
        assert_has(&fail(scratch.unprivileged_stallscope().args(["gpu", command, &job.pid()]), 1), &["another user"]);
    }
    // That user has no home, so the probe goes to a temporary folder.
    succeed(Command::new("cp").arg(Runtime::Cuda.program()).arg(BUILT.join("libcuda.so.1")).arg(scratch.path("")));
    let mut command = scratch.unprivileged_stallscope();
    command
        .arg("run")
        .arg(scratch.path("cuda_job"))
        .env("LD_LIBRARY_PATH", scratch.path(""))
        .env_remove("XDG_CACHE_HOME");
    let mut theirs = Job::of(&mut command);
    theirs.ask("leak 1 5");
    assert_eq!(
        json(scratch.unprivileged_stallscope().args(["gpu", "memory", "--json", &theirs.pid()]))["live_bytes"],
        5
    );
    assert_eq!(theirs.memory()["live_bytes"], 5);
}

#[test]
fn a_job_in_another_pid_namespace_has_the_ids_that_we_see() {
    if lacks_tools() || lacks_root() {
        return;
    }
    let mut job = Job::of(probed().args(["unshare", "--pid", "--fork", "--kill-child"]).arg(Runtime::Cuda.program()));
    job.ask("hang");
    let status = job.status();
    assert_eq!(status["streams"][0]["oldest"]["tid"], status["process"]["pid"]);
    assert_ne!(status["process"]["pid"], 1);
}

#[test]
fn a_process_without_the_probe_is_told_how_to_load_it() {
    let sleeper = Target::ready(Command::new("sh").args(["-c", "echo; exec sleep 600"]));
    let pid = sleeper.pid();
    for command in [
        &["status"][..],
        &["memory"],
        &["calls"],
        &["trace", "-o", "/dev/null"],
        &["trace", "--tree", "-o", "/dev/null"],
    ] {
        assert_has(
            &fail(stallscope(&["gpu"]).args(command).arg(&pid), 1),
            &["stallscope run -- COMMAND", "LD_PRELOAD"],
        );
    }
    assert_has(&fail(&mut stallscope(&["gpu", "status", "4194305"]), 1), &["there is no process 4194305"]);
}

#[test]
fn the_library_cannot_panic_and_needs_no_recent_glibc() {
    if lacks_tools() {
        return;
    }
    let symbols =
        |flag: &str, file: &str| succeed(Command::new("nm").args(["-D", "--format=just-symbols", flag, file]));
    let imports = symbols("--undefined-only", &library());
    assert!(!imports.contains('@') && !imports.lines().any(|name| name == "abort"), "{imports}");

    let old = tool("glibc-2.28/x86_64-conda-linux-gnu/sysroot/lib64");
    if lacks(old.exists(), "glibc 2.28") {
        return;
    }
    let mut loader = Command::new(old.join("ld-2.28.so"));
    loader.env("LD_TRACE_LOADED_OBJECTS", "1").env("LD_WARN", "1").env("LD_BIND_NOW", "1");
    let output = loader.arg("--library-path").arg(&old).arg(library()).output().unwrap();
    assert!(stderr(&output).is_empty() && stdout(&output).contains("sysroot/lib64/libdl.so.2"), "{output:?}");
}
