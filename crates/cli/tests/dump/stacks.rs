//! Whole, true stacks, whatever built the program and whatever we are denied.

use super::*;

const CHAIN: [&str; 4] = ["leaf", "middle", "outer", "main"];

fn lacks_compilers() -> bool {
    ["g++", "clang", "go", "xz"].into_iter().any(lacks_program)
}

#[test]
fn every_known_stack_is_right_and_root_pauses_nothing() {
    if lacks_compilers() || lacks_root() {
        return;
    }
    let result = succeed(Command::new(repository("scripts/check-stacks")).arg(BINARY).env_remove("DEBUGINFOD_URLS"));
    assert!(result.ends_with("19 of 19 right, 0 threads paused\n"), "{result}");
}

#[test]
fn every_known_stack_is_right_for_an_ordinary_user() {
    if lacks_compilers() {
        return;
    }
    let scratch = Scratch::new();
    scratch.unprivileged_stallscope();
    scratch.shell("cp -r \"$REPO/tests/stacks\" \"$REPO/scripts/check-stacks\" .; chmod -R a+rX .");
    let mut command = Command::new(scratch.path("check-stacks"));
    command.arg("--cases").arg(scratch.path("stacks")).arg(scratch.path("stallscope")).current_dir(scratch.path(""));
    unprivileged(&mut command)
        .env("PATH", "/usr/bin:/bin")
        .env("GOCACHE", scratch.path("go"))
        .env_remove("DEBUGINFOD_URLS");
    assert!(succeed(&mut command).contains("19 of 19 right"));
}

#[test]
fn any_compiler_linker_and_c_library() {
    if ["clang", "ld.lld", "mold", "musl-gcc"].into_iter().any(lacks_program) {
        return;
    }
    let scratch = Scratch::new();
    for compiler in [
        "gcc -O0",
        "gcc -O2 -no-pie",
        "gcc -O2 -static",
        "gcc -O2 -static-pie",
        "gcc -O2 -fuse-ld=gold",
        "gcc -O2 -fuse-ld=mold",
        "gcc -O2 -Wl,-z,noseparate-code,-z,max-page-size=0x200000",
        "gcc -O2 -Wl,--no-eh-frame-hdr",
        "gcc -O2 -g -fno-asynchronous-unwind-tables",
        "gcc -O2 -fno-asynchronous-unwind-tables",
        "gcc -O2 -fno-asynchronous-unwind-tables -fno-omit-frame-pointer",
        "clang -O2 -g -fuse-ld=lld",
        "clang -O2 -fuse-ld=lld -Wl,--no-rosegment",
        "musl-gcc -O2",
        "musl-gcc -O2 -static",
    ] {
        scratch.shell(&format!("{compiler} -pthread -o shapes \"$REPO/{SHAPES}\""));
        for kind in ["plain", "spinning", "altstack", "thread"] {
            let target = shape(&mut Command::new(scratch.path("shapes")), kind);
            let dump = dump(&target, &["--pause", "never"]);
            let root = if kind == "thread" { "worker" } else { "main" };
            assert_whole(
                threads(&dump).last().unwrap(),
                &["leaf", "middle", "outer", root],
                &format!("{compiler}, {kind}"),
            );
        }
    }
}

#[test]
fn unusual_stacks_need_no_pause_and_no_privilege() {
    let scratch = Scratch::new();
    let program = scratch.compile(SHAPES, "");
    for kind in ["realigned", "altstack", "altstack-spinning", "deep", "deep-spinning", "realigned-spinning"] {
        let target = shape(unprivileged(&mut Command::new(&program)), kind);
        for pause in ["never", "all"] {
            let dump =
                json(scratch.unprivileged_stallscope().args(["dump", "--json", "--pause", pause, &target.pid()]));
            let thread = &threads(&dump)[0];
            assert_whole(thread, &CHAIN, &format!("{kind}, {pause}"));
            assert_eq!(thread["paused_us"] == 0, pause == "never", "{kind}");
            let count = |name: &str| functions(thread).iter().filter(|function| function.starts_with(name)).count();
            assert_eq!((count("decoy"), count("descend")), (0, if kind.contains("deep") { 501 } else { 0 }), "{kind}");
        }
    }
}

#[test]
fn a_librarys_constructor_is_rooted_in_the_loader() {
    let scratch = Scratch::new();
    let library = scratch.compile(SHAPES, "-shared -fPIC");
    let target = shape(Command::new("true").env("LD_PRELOAD", library).env("SHAPES_EARLY", "1"), "plain");
    let dump = dump(&target, &[]);
    assert_whole(&threads(&dump)[0], &["leaf", "outer", "early"], "constructor");
    assert!(
        threads(&dump)[0]["frames"].as_array().unwrap().last().unwrap()["module"].as_str().unwrap().starts_with("ld-")
    );
}

#[test]
fn each_frame_says_how_it_was_found() {
    let scratch = Scratch::new();
    let found_by = |flags: &str, kind: &str| {
        let target = shape(&mut Command::new(scratch.compile(SHAPES, flags)), kind);
        let dump = dump(&target, &[]);
        let frames = threads(&dump)[0]["frames"].as_array().unwrap().clone();
        assert_eq!(frames[0]["found_by"], "registers");
        let outer = frames.iter().find(|frame| frame["function"] == "outer").unwrap()["found_by"].clone();
        (outer, frames.iter().any(|frame| frame["found_by"] == "signal-context"))
    };
    assert_eq!(found_by("", "altstack"), ("cfi".into(), true));
    assert_eq!(
        found_by("-fno-asynchronous-unwind-tables -fno-omit-frame-pointer", "spinning"),
        ("frame-pointer".into(), false)
    );
    assert_eq!(found_by("-fno-asynchronous-unwind-tables", "spinning"), ("scan".into(), false));
}

#[test]
fn a_container_that_denies_perf_costs_a_reported_pause() {
    let scratch = Scratch::new();
    let (program, deny) = (scratch.compile(SHAPES, ""), scratch.compile("tests/programs/dump/deny.c", ""));
    let denied = |target: &Target, pause| {
        json(Command::new(&deny).args([BINARY, "dump", "--json", "--pause", pause, &target.pid()]))
    };

    let dump = denied(&shape(&mut Command::new(&program), "realigned"), "if-needed");
    assert_whole(&threads(&dump)[0], &CHAIN, "asleep");
    assert_eq!(threads(&dump)[0]["paused_us"], 0);

    let spinner = shape(&mut Command::new(&program), "spinning");
    let dump = denied(&spinner, "if-needed");
    assert_whole(&threads(&dump)[0], &CHAIN, "running");
    assert!(threads(&dump)[0]["paused_us"].as_u64().unwrap() > 0);
    let notices = dump["processes"][0]["notices"].to_string();
    assert!(notices.contains("perf events") && notices.contains("process_vm_readv"), "{notices}");

    let output =
        Command::new(&deny).args([BINARY, "dump", "--json", "--pause", "never", &spinner.pid()]).output().unwrap();
    assert!(output.status.code() == Some(3) && stderr(&output).contains("has no stack"), "{output:?}");
    let dump = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(threads(&dump)[0]["paused_us"], 0);
    assert!(threads(&dump)[0]["end"].as_str().unwrap().contains("perf events cannot be used"));
}

#[test]
fn a_target_selects_threads_by_id_or_state() {
    let scratch = Scratch::new();
    let target = shape(&mut Command::new(scratch.compile(SHAPES, "")), "thread-spinning");
    wait_until("the main thread joins", || target.states()[0] == 'S');
    let tids = |selection: &str| {
        let dump = json(&mut stallscope(&["dump", "--json", selection]));
        assert_eq!(dump["processes"][0]["pid"].to_string(), target.pid());
        threads(&dump).iter().map(|thread| thread["tid"].to_string()).collect::<Vec<_>>()
    };
    let (pid, all) = (target.pid(), tids(&target.pid()));
    assert_eq!(all.len(), 2);
    assert_eq!(tids(&all[1]), all[1..]);
    assert_eq!(tids(&format!("{pid}/{pid}")), all[..1]);
    assert_eq!(tids(&format!("{pid}/R")), all[1..]);
    assert_eq!(tids(&format!("{pid}/RS")), all);
    assert!(tids(&format!("{pid}/D")).is_empty());
}

#[test]
fn a_tree_has_each_childs_rank_and_survives_one_that_cannot_be_read() {
    if lacks_root() {
        return;
    }
    let scratch = Scratch::new();
    let script = "setpriv --reuid 65534 --regid 65534 --clear-groups sh -c \
                  'RANK=0 sleep 100 & OMPI_COMM_WORLD_RANK=1 sleep 100 & ./privileged 100 & echo $$; wait'";
    scratch.shell("cp /bin/sleep privileged; chmod 111 privileged");
    let mut target =
        Target::spawn(Command::new("sh").args(["-c", script]).env("SLURM_PROCID", "7").current_dir(scratch.path("")));
    let pid = target.line();
    wait_until("the children have started", || {
        let output = scratch.unprivileged_stallscope().args(["dump", "--json", "--tree", &pid]).output().unwrap();
        let dump: Value = serde_json::from_slice(&output.stdout).unwrap();
        let ranks: Vec<_> =
            dump["processes"].as_array().unwrap().iter().map(|process| process["rank"].as_u64()).collect();
        ranks == [None, Some(0), Some(1)]
            && output.status.code() == Some(3)
            && stderr(&output).contains("permission denied")
    });
}
