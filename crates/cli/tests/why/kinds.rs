//! The programs of `tests/programs/hangs`: several hangs of each kind, and healthy jobs that look like them.

use std::path::PathBuf;

use super::*;

/// Those that need more than the standard library, or a namespace, and have tests of their own.
const SPECIAL: [&str; 4] = ["connection_pool_leak", "polled_file_lock", "server_outside_the_job", "remote_server"];

fn program(name: &str) -> PathBuf {
    repository("tests/programs/hangs").join(name)
}

fn programs(kind: &str, is_python: bool) -> Vec<PathBuf> {
    let files = std::fs::read_dir(program(kind)).unwrap().map(|entry| entry.unwrap().path());
    let is_plain = |file: &PathBuf| !SPECIAL.contains(&file.file_stem().unwrap().to_str().unwrap());
    files.filter(|file| (file.extension().unwrap() == "py") == is_python).filter(is_plain).collect()
}

fn check_on(versions: &[&str], kinds: &[&str]) {
    for version in versions {
        let python = if *version == "debian" {
            "/usr/bin/python3".into()
        } else {
            tool(&format!("python-{version}/bin/python"))
        };
        if lacks(python.exists(), "conda-forge's interpreters") {
            return;
        }
        for kind in kinds {
            in_parallel(programs(kind, true), |program| stated::check(&[&python], &program));
        }
    }
}

#[test]
fn processes() {
    check_on(&["3.8", "3.12", "3.15"], &["processes"]);
}

#[test]
fn tasks_on_every_python() {
    check_on(&["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"], &["tasks"]);
}

#[test]
fn tasks_on_uvloop() {
    let start = "import asyncio, runpy, sys, uvloop; \
                 asyncio.set_event_loop_policy(uvloop.EventLoopPolicy()); runpy.run_path(sys.argv[1])";
    let python = [tool("hangs/bin/python"), "-c".into(), start.into()];
    in_parallel(programs("tasks", true), |program| stated::check(&python, &program));
}

#[test]
fn forks_signals_and_waits_that_nobody_can_end() {
    check_on(&["3.8", "debian", "3.14t", "3.15"], &["forks", "signals", "unwakeable"]);
}

#[test]
fn retries_and_connections() {
    check_on(&["debian", "3.14"], &["retries", "connections"]);
}

#[test]
fn hangs_that_were_reported_in_public() {
    check_on(&["3.9", "3.13"], &["reported"]);
}

#[test]
fn native_programs() {
    for kind in ["forks", "signals", "unwakeable", "retries", "connections", "reported"] {
        in_parallel(programs(kind, false), |program| stated::check(&["none"], &program));
    }
}

#[test]
fn urllib3_and_filelock() {
    let names = ["unwakeable/connection_pool_leak.py", "retries/polled_file_lock.py"];
    in_parallel(names, |name| stated::check(&[tool("hangs/bin/python")], &program(name)));
}

#[test]
fn a_name_alone_does_not_make_a_lock_file() {
    let source = r#"
import sys, time
def nap(path):
    kept = open(path) if path.endswith(".log") else None
    print("READY", flush=True)
    while True:
        time.sleep(0.2)
nap(sys.argv[1])
"#;
    let scratch = Scratch::new();
    std::fs::write(scratch.path("lock_demo.py"), source).unwrap();
    scratch.shell("printf 'version = 1\\n[[package]]\\n' >uv.lock; touch lock-test.log cache.lock; mkdir build.lock");
    let cases = [("uv.lock", false), ("lock-test.log", false), ("cache.lock", true), ("build.lock", true)];
    in_parallel(cases, |(name, is_lock)| {
        let mut python = Command::new("python3");
        let mut job = Target::spawn(python.arg(scratch.path("lock_demo.py")).arg(name).current_dir(scratch.path("")));
        job.line();
        // A look may find it between two naps.
        let report = || succeed(&mut stallscope(&["why", &job.pid()]));
        let text = std::iter::repeat_with(report).take(5).find(|it| it.contains("lock file") || it.contains("sleep"));
        let text = text.unwrap();
        assert_eq!(text.contains("lock file"), is_lock, "{text}");
        assert_eq!(text.contains(name), is_lock, "{text}");
    });
}

#[test]
fn a_remote_peer_is_given_with_its_queues() {
    if !lacks_root() && !lacks_program("ip") {
        stated::check(&["unshare", "-n", "python3"], &program("connections/remote_server.py"));
    }
}

/// In a pid namespace, since the server is looked for in every process.
#[test]
fn a_server_outside_the_job_is_found() {
    if lacks_root() {
        return;
    }
    let script = r#"mkfifo ready; python3 "$1" >ready & read -r _ server <ready; sleep 0.3; "$0" why --json $! >answer; echo $server"#;
    let (scratch, mut command) = (Scratch::new(), Command::new("unshare"));
    command.args(["-pf", "--mount-proc", "sh", "-c", script, env!("CARGO_BIN_EXE_stallscope")]);
    let server = succeed(command.arg(program("connections/server_outside_the_job.py")).current_dir(scratch.path("")));
    let answer: Value = serde_json::from_str(&scratch.shell("cat answer")).unwrap();
    let culprit = &answer["culprits"][0];
    assert!(answer["verdict"] == "stuck" && culprit["pid"] == server.trim().parse::<u32>().unwrap(), "{answer:#}");
    assert!(functions(culprit).contains(&"do_GET"), "{answer:#}");
}
