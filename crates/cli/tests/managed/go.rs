//! Goroutines.

use std::collections::BTreeMap;

use super::*;

const RELEASES: [&str; 4] = ["1.8", "1.16", "debian", "1.26"];

fn go(release: &str) -> Command {
    let mut command =
        Command::new(if release == "debian" { "go".into() } else { tool(&format!("go-{release}/bin/go")) });
    command.envs((release != "debian").then(|| ("GOROOT", tool(&format!("go-{release}/go")))));
    command.env("GOCACHE", tool("go-cache")).env("CGO_ENABLED", "0").env("CC", "gcc");
    command
}

fn lacks_go() -> bool {
    lacks_program("go") || lacks(tool("go-1.26/bin/go").exists(), "conda-forge's releases of Go")
}

fn build(go: &mut Command, scratch: &Scratch, source: &Path, flags: &[&str]) -> PathBuf {
    let binary = scratch.path(source.file_stem().unwrap().to_str().unwrap());
    succeed(go.arg("build").args(flags).arg("-o").arg(&binary).arg(source).current_dir(scratch.path("")));
    binary
}

fn check_hangs(release: &str, flags: &[&str], is_wanted: fn(&str) -> bool) {
    let scratch = Scratch::new();
    let sources = hangs("go").into_iter().filter(|it| is_wanted(it.file_stem().unwrap().to_str().unwrap()));
    let built: Vec<_> = sources.map(|source| (build(&mut go(release), &scratch, &source, flags), source)).collect();
    four_at_once(&built, |(binary, source)| stated::check_command(&mut Command::new(binary), source));
}

#[test]
fn hangs_on_each_release() {
    RELEASES.iter().take_while(|_| !lacks_go()).for_each(|release| check_hangs(release, &[], |_| true));
}

/// Without symbols, anything might reach a global.
#[test]
fn hangs_when_stripped_and_position_independent() {
    if !lacks_go() {
        check_hangs("1.26", &["-ldflags=-s -w", "-buildmode=pie"], |name| name != "done_forgotten");
        check_hangs("1.8", &["-ldflags=-s -w"], |name| name == "send_under_mutex");
    }
}

#[test]
fn a_wait_leads_through_c() {
    for release in ["debian", "1.26"].iter().take_while(|_| !lacks_go()) {
        let (scratch, source) = (Scratch::new(), program("through_c.go"));
        stated::check_command(
            &mut Command::new(build(go(release).env("CGO_ENABLED", "1"), &scratch, &source, &[])),
            &source,
        );
    }
}

/// By id: the state, each frame's function, file and line, and the creator's line.
type Stacks = BTreeMap<u64, (String, Vec<(String, String)>, String)>;

fn ours(process: &Value) -> Stacks {
    let position = |frame: &Value| format!("{}:{}", frame["file"].as_str().unwrap_or_default(), frame["line"]);
    let routine = |it: &Value| {
        let frames = functions(it).into_iter().map(String::from).zip(list(it, "frames").iter().map(position)).collect();
        let creator = it.get("created_by").map(position).unwrap_or_default();
        (it["id"].as_u64().unwrap(), (it["state"].as_str().unwrap().into(), frames, creator))
    };
    list(process, "routines").iter().map(routine).collect()
}

/// What the runtime prints as SIGQUIT ends it.
fn theirs(mut target: Target, log: &Path) -> Stacks {
    signal("QUIT", &target.pid());
    wait_until("it has printed its goroutines", || target.child.try_wait().unwrap().is_some());
    let routine = |text: &str| {
        let (heading, body) = text.strip_prefix("goroutine ")?.split_once('\n')?;
        let (id, state) =
            (heading.split(' ').next()?.parse().ok()?, heading.split_once('[')?.1.split([',', ']']).next()?);
        let (lines, mut frames, mut creator) = (Vec::from_iter(body.lines()), Vec::new(), String::new());
        for pair in lines.chunks_exact(2) {
            let position = pair[1].trim().split(' ').next()?.to_owned();
            match pair[0].rsplit_once('(').filter(|_| !pair[0].starts_with("created by ")) {
                Some((function, _)) => frames.push((function.to_owned(), position)),
                None => creator = position,
            }
        }
        Some((id, (state.to_owned(), frames, creator)))
    };
    std::fs::read_to_string(log).unwrap().split("\n\n").filter_map(routine).filter(|it| it.0 != 0).collect()
}

#[test]
fn every_goroutine_is_as_the_runtime_prints_it() {
    for release in RELEASES.iter().take_while(|_| !lacks_go()) {
        let scratch = Scratch::new();
        let mut crowd = Command::new(build(&mut go(release), &scratch, &program("crowd.go"), &["-ldflags=-s -w"]));
        let log = std::fs::File::create(scratch.path("log")).unwrap();
        let target = Target::ready(crowd.arg("1000").env("GOTRACEBACK", "system").stderr(log)).settled();
        let (process, text) = (dump(&target.pid()), succeed(&mut stallscope(&["dump", &target.pid()])));
        assert!(text.contains("250 wait for channel 0x") && text.contains("250 wait for sync.Cond 0x"), "{text}");
        assert_eq!(why(&target.pid())["verdict"], "idle");
        let (ours, theirs) = (ours(&process), theirs(target, &scratch.path("log")));
        assert!(ours.len() > 1000 && ours.keys().eq(theirs.keys()), "{release}");
        ours.iter()
            .filter(|it| it.1.0 != "syscall")
            .for_each(|(id, stack)| assert_eq!(stack, &theirs[id], "{release}"));
    }
}

#[test]
fn etcd_is_healthy_and_agrees_with_its_own_dump() {
    if lacks_program("etcd") {
        return;
    }
    let scratch = Scratch::new();
    let server = exercised_server(&scratch, "etcd", ("GOTRACEBACK", Path::new("system")));
    let (ours, theirs) = (ours(&dump(&server.pid())), theirs(server, &scratch.path("log")));
    // A few are woken by timers, and may be elsewhere by then.
    let differing: Vec<_> = theirs.iter().filter(|(id, stack)| ours.get(id) != Some(stack)).collect();
    assert!(theirs.len() > 30 && differing.len() * 10 < theirs.len(), "{differing:#?}");
}

#[test]
fn a_stack_that_moves_is_whole_or_marked() {
    for release in ["1.8", "1.26"].iter().take_while(|_| !lacks_go()) {
        let scratch = Scratch::new();
        let target = Target::ready(&mut Command::new(build(&mut go(release), &scratch, &program("churn.go"), &[])));
        let mut whole = 0;
        for process in (0..4).map(|_| dump(&target.pid())) {
            for routine in list(&process, "routines").iter().filter(|it| it["id"] != 1 && it["is_runtimes"] != true) {
                let names = functions(routine);
                assert_eq!(routine["end"] == "complete", names.last() == Some(&"runtime.goexit"), "{routine}");
                let own = names.iter().rev().filter(|name| name.starts_with("main.") && !name.contains("wrap"));
                let expected = ["main.work"].iter().chain(["main.even", "main.odd"].iter().cycle());
                assert!(own.zip(expected).all(|(own, expected)| own == expected), "{names:?}");
                whole += usize::from(routine["end"] == "complete");
            }
        }
        assert!(whole > 100, "{whole}");
    }
}

#[test]
fn a_core_has_the_deadlock() {
    if lacks_go() || lacks_program("gcore") {
        return;
    }
    let (scratch, source) = (Scratch::new(), repository("tests/programs/hangs/go/lock_order.go"));
    let target = Target::ready(&mut Command::new(build(&mut go("1.8"), &scratch, &source, &[])));
    wait_until("it hangs", || why(&target.pid())["verdict"] == "deadlock");
    let (live, core) = (dump(&target.pid()), core_of(&scratch, &target));
    assert_eq!(ours(&dump(&core)), ours(&live));
    assert_eq!(why(&core)["verdict"], "deadlock");
}

#[test]
fn an_unknown_release_is_never_idle() {
    if lacks_go() {
        return;
    }
    let scratch = Scratch::new();
    build(&mut go("1.26"), &scratch, &program("crowd.go"), &[]);
    scratch.shell("LC_ALL=C sed -i 's/go1\\.26/go1.99/g' crowd");
    let target = Target::ready(Command::new(scratch.path("crowd")).arg("4").stderr(Stdio::null())).settled();
    let (process, answer) = (dump(&target.pid()), why(&target.pid()));
    assert!(
        list(&process, "routines").is_empty() && list(&process, "threads").iter().all(|it| it["end"] == "complete")
    );
    assert!(answer["verdict"] == "unknown" && answer["notices"][0].as_str().unwrap().contains("Go 1.99"), "{answer:#}");
}
