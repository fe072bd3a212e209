//! Each kind of hang, with its exact culprits.

use super::*;

/// The kind, its verdict, and the `via` of a wait that must lead to a culprit.
type Expected = (&'static str, &'static str, Option<&'static str>);

const NATIVE: [Expected; 28] = [
    ("lock-order", "deadlock", Some("mutex")),
    ("relock", "deadlock", Some("mutex")),
    ("holder-paused", "stuck", Some("mutex")),
    ("holder-naps", "stuck", Some("mutex")),
    ("timed-retries", "stuck", Some("mutex")),
    ("robust", "stuck", Some("mutex")),
    ("inheriting", "stuck", Some("mutex")),
    ("chain", "stuck", Some("mutex")),
    ("holder-exited", "stuck", Some("mutex")),
    ("held-across-fork", "stuck", Some("mutex")),
    ("stream", "stuck", Some("mutex")),
    ("rwlock-readers-wait", "stuck", Some("rwlock")),
    ("rwlock-writers-wait", "stuck", Some("rwlock")),
    ("join-under-lock", "deadlock", Some("join")),
    ("lost-signal", "stuck", Some("join")),
    ("semaphore", "stuck", None),
    ("flock", "stuck", Some("file-lock")),
    ("posix-lock", "stuck", Some("file-lock")),
    ("flock-order", "deadlock", Some("file-lock")),
    ("shared-mutex", "stuck", Some("mutex")),
    ("full-pipe", "deadlock", Some("pipe")),
    ("unclosed-pipe", "deadlock", Some("child")),
    ("silent-child", "stuck", Some("pipe")),
    ("unix-sockets", "deadlock", Some("socket")),
    ("tcp-sockets", "deadlock", Some("socket")),
    ("stopped-child", "stuck", Some("child")),
    ("vfork", "stuck", Some("child")),
    ("lock-order-beside-work", "deadlock", Some("mutex")),
];

const PYTHON: [Expected; 12] = [
    ("rlock-order", "deadlock", Some("rlock")),
    ("plain-lock-order", "deadlock", Some("lock")),
    ("holder-sleeps", "stuck", Some("rlock")),
    ("counted-retries", "stuck", Some("rlock")),
    ("gil-against-mutex", "deadlock", Some("gil")),
    ("gil-held-asleep", "stuck", Some("gil")),
    ("pool-waits-for-itself", "deadlock", Some("future")),
    ("child-fills-pipe", "deadlock", Some("pipe")),
    ("event-loop-blocked", "stuck", None),
    ("task-never-done", "stuck", None),
    ("tasks-await-each-other", "deadlock", Some("task")),
    ("pool-worker-died", "stuck", None),
];

fn check(case: &Case, (_, verdict, via): Expected, diagnosis: &Value) {
    let mut culprits: Vec<_> =
        list(diagnosis, "culprits").iter().map(|culprit| culprit["tid"].as_u64().unwrap()).collect();
    let mut truth = case.culprits.clone();
    culprits.sort_unstable();
    truth.sort_unstable();
    assert_eq!((diagnosis["verdict"].as_str().unwrap(), &culprits), (verdict, &truth), "{}: {diagnosis:#}", case.kind);
    let leads_there =
        |wait: &Value| wait["via"].as_str() == via && truth.contains(&wait["to"]["tid"].as_u64().unwrap());
    assert!(via.is_none() || list(diagnosis, "waits").iter().any(leads_there), "{}: {diagnosis:#}", case.kind);
    assert_eq!(diagnosis["threads_paused"], 0);
}

fn check_live(case: Case, expected: Expected) {
    check(&case, expected, &until_hung(|| why(&case.target.pid())));
}

#[test]
fn native_hangs() {
    let scratch = Scratch::new();
    let program = scratch.compile(HANGS, "-g -w");
    for batch in NATIVE.chunks(14) {
        in_parallel(batch, |&expected| check_live(Case::native(&program, expected.0), expected));
    }
}

#[test]
fn a_static_stripped_program_needs_no_symbol_and_no_privilege() {
    let scratch = Scratch::new();
    let program = scratch.compile(HANGS, "-w -static -s");
    scratch.unprivileged_stallscope();
    in_parallel(NATIVE, |expected| {
        let case = Case::start(unprivileged(Command::new(&program).arg(expected.0)), expected.0);
        check(
            &case,
            expected,
            &until_hung(|| json(scratch.unprivileged_stallscope().args(["why", "--json", &case.target.pid()]))),
        );
    });
}

#[test]
fn spin_waits() {
    let scratch = Scratch::new();
    for flags in ["-w", "-w -O0"] {
        let program = scratch.compile(HANGS, flags);
        for kind in ["spin", "yield", "spin-lock"] {
            check_live(Case::native(&program, kind), (kind, "stuck", None));
        }
    }
}

#[test]
fn python_hangs() {
    let scratch = Scratch::new();
    let library = scratch.compile("tests/programs/why/gil.c", "-shared -fPIC");
    for version in ["3.8", "3.11", "3.14"] {
        let python = tool(&format!("python-{version}/bin/python"));
        if lacks(python.exists(), "conda-forge's interpreters") {
            return;
        }
        in_parallel(PYTHON, |expected| check_live(Case::python(&python, expected.0, &library), expected));
    }
}

#[test]
fn an_owner_that_cannot_be_known_is_not_guessed() {
    let scratch = Scratch::new();
    let case = Case::native(&scratch.compile(HANGS, "-w"), "rwlock-upgrade");
    let diagnosis = until_hung(|| why(&case.target.pid()));
    check(&case, ("", "stuck", None), &diagnosis);
    assert!(diagnosis["summary"].as_str().unwrap().contains("rwlock table_lock, whose owner cannot be known"));
    assert!(list(&diagnosis, "waits").is_empty());
}

#[test]
fn a_lock_that_parks_its_waiters_is_no_wait_for_work() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/why/parked.cpp", "");
    let target = Target::ready(&mut Command::new(program)).settled();
    let diagnosis = why(&target.pid());
    assert!(diagnosis["summary"].as_str().unwrap().contains("mutex, whose owner cannot be known"), "{diagnosis:#}");
}

#[test]
fn a_wait_for_a_silent_server_is_shown_and_not_called_idle() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap().to_string();
    std::thread::spawn(move || server.incoming().collect::<Vec<_>>());
    let start = |kind| {
        let case = Case::python("python3".as_ref(), kind, address.as_ref());
        Case { target: case.target.settled(), ..case }
    };
    in_parallel(["ask-server", "prefetch-from-server"], |kind| {
        let case = start(kind);
        let diagnosis = why(&case.target.pid());
        check(&case, (kind, "unknown", None), &diagnosis);
        assert!(diagnosis["summary"].as_str().unwrap().contains(&format!("→ {address}: a server")), "{diagnosis:#}");
    });
    let text = succeed(&mut stallscope(&["why", &start("serve-beside-a-connection").target.pid()]));
    assert!(text.starts_with("IDLE") && text.contains("serve_beside_a_connection"), "{text}");
}

#[test]
fn a_locks_holder_is_followed_out_of_the_job() {
    let scratch = Scratch::new();
    let program = scratch.compile(HANGS, "-w");
    let start = |kind| Target::ready(Command::new(&program).arg(kind).current_dir(scratch.path(""))).settled();
    let (holder, waiter) = (start("hold-lock"), start("want-lock"));
    let diagnosis = why(&waiter.pid());
    assert_eq!((&diagnosis["verdict"], diagnosis["culprits"][0]["pid"].to_string()), (&"stuck".into(), holder.pid()));
}

#[test]
fn owners_in_a_container_get_our_ids() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::new();
    let program = scratch.compile(HANGS, "-w");
    in_parallel(
        [("lock-order", 2), ("shared-mutex", 1), ("unix-sockets", 2), ("holder-paused", 1)],
        |(kind, count)| {
            let case =
                Case::start(Command::new("unshare").args(["-pnf", "--kill-child"]).arg(&program).arg(kind), kind);
            let diagnosis = until_hung(|| why(&case.target.pid()));
            let inner = |culprit: &Value| {
                let status = std::fs::read_to_string(format!("/proc/{}/status", culprit["tid"])).unwrap();
                status
                    .lines()
                    .find(|line| line.starts_with("NSpid"))
                    .unwrap()
                    .rsplit('\t')
                    .next()
                    .unwrap()
                    .parse()
                    .unwrap()
            };
            let found: Vec<u64> = list(&diagnosis, "culprits").iter().map(inner).collect();
            assert!(found.len() == count && found.iter().all(|id| case.culprits.contains(id)), "{kind}: {diagnosis:#}");
        },
    );
}

#[test]
fn the_demo_names_its_cycle_without_privilege() {
    let text = succeed(Scratch::new().unprivileged_stallscope().arg("demo"));
    let verdict = text.lines().find(|line| line.starts_with("DEADLOCK: ")).unwrap();
    assert!(["\"transfer\"", "\"audit\"", "LEDGER", "ACCOUNTS"].iter().all(|word| verdict.contains(word)), "{text}");
    assert!(text.contains("write_ledger_entry") && text.contains("(read)") && text.contains("none paused"), "{text}");
}
