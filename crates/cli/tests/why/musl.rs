//! musl's locks, whose layouts are not glibc's.

use std::io::Write;

use super::*;

/// Dynamic, and with no symbol at all.
const BUILDS: [&str; 2] = ["", "-static -s"];

fn build(scratch: &Scratch, flags: &str) -> std::path::PathBuf {
    scratch.shell(&format!("musl-gcc -O2 -w {flags} -o hangs \"$REPO/{HANGS}\""));
    scratch.path("hangs")
}

fn settled(program: &std::path::Path, kind: &str) -> Case {
    let case = Case::native(program, kind);
    Case { target: case.target.settled(), ..case }
}

#[test]
fn a_hang_on_an_rwlock_or_a_stream_is_named_and_a_semaphore_is_not_taken_for_one() {
    if lacks_program("musl-gcc") {
        return;
    }
    in_parallel(BUILDS, |flags| {
        let scratch = Scratch::new();
        let program = build(&scratch, flags);
        let ownerless = ["rwlock-readers-wait", "rwlock-writers-wait", "rwlock-upgrade", "stream-owner-exited"];
        in_parallel(ownerless.into_iter().chain(["stream", "semaphore", "idle-pool"]), |kind| {
            let case = settled(&program, kind);
            let diagnosis = why(&case.target.pid());
            let (verdict, summary) = (&diagnosis["verdict"], diagnosis["summary"].as_str().unwrap());
            let is_right = match kind {
                "stream" => verdict == "stuck" && diagnosis["culprits"][0]["tid"] == case.culprits[0],
                "semaphore" => diagnosis["rule"] == "nobody-to-wake",
                "idle-pool" => verdict == "idle",
                _ => {
                    let lock = if kind.starts_with("rwlock") { "rwlock" } else { "mutex" };
                    (verdict == "stuck" || verdict == "unknown")
                        && summary.contains(lock)
                        && summary.contains("cannot be known")
                }
            };
            assert!(is_right, "{kind} {flags}: {diagnosis:#}");
        });
    });
}

#[test]
fn a_wait_for_one_of_musls_own_locks_is_a_wait_for_a_mutex() {
    if lacks_program("musl-gcc") {
        return;
    }
    in_parallel(["", "-static"], |flags| {
        let scratch = Scratch::new();
        let mut target = settled(&build(&scratch, flags), "list-of-streams").target;
        target.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        wait_until("the last thread has started", || target.states().len() == 3);
        let target = target.settled();
        let dump = json(&mut stallscope(&["dump", "--json", &target.pid()]));
        let waits: Vec<_> = threads(&dump)[1..].iter().map(|thread| &thread["wait"]["on"]["via"]).collect();
        assert_eq!(waits, ["mutex", "mutex"], "{flags}: {dump:#}");
    });
}
