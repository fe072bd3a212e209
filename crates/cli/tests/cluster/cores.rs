//! Core files from gcore and from the kernel, against the live process.

use proptest::prelude::*;

use crate::*;

/// Starts a program in the folder, with core files allowed.
fn start(scratch: &Scratch, words: &[&str]) -> Target {
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -c unlimited; exec \"$@\"", "sh"]).args(words).env("RANK", "6");
    Target::ready(command.current_dir(scratch.path(""))).settled()
}

fn deadlock(scratch: &Scratch) -> Target {
    start(scratch, &[text(&scratch.compile("tests/programs/cluster/deadlock.c", "-g -Wl,--build-id"))])
}

fn gcore(scratch: &Scratch, target: &Target) -> Option<PathBuf> {
    (!lacks_program("gcore")).then(|| scratch.shell(&format!("DEBUGINFOD_URLS= gcore -o gcore {}", target.pid())))?;
    Some(scratch.path(&format!("gcore.{}", target.pid())))
}

/// Ends the target. A machine that hands its cores to a program or keeps them elsewhere is left as it is.
fn kernel_core(scratch: &Scratch, mut target: Target) -> Option<PathBuf> {
    let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
    if lacks(pattern.starts_with("core") && !pattern.contains('/'), "a core_pattern such as `core`") {
        return None;
    }
    // `wait` would close it, and a thread that reads it might wake before the signal comes.
    let _input = target.child.stdin.take();
    signal("ABRT", &target.pid());
    target.child.wait().unwrap();
    let mut files = std::fs::read_dir(scratch.path("")).unwrap().flatten();
    Some(files.find(|file| file.file_name().as_encoded_bytes().starts_with(b"core")).unwrap().path())
}

/// All of a dump that a core can tell as well.
fn essence(target: &str) -> Value {
    let dump = json(&mut stallscope(&["dump", "--json", "--locals", target]));
    let thread = |thread: &Value| {
        let frames = ["function", "module", "file", "line", "inlined", "offset", "locals"]
            .map(|field| each(&thread["frames"], field));
        json!([thread["tid"], thread["state"], thread["end"], thread["wait"]["syscall"], thread["python"], frames])
    };
    let process = ["pid", "rank", "name", "command", "python"].map(|field| &dump["processes"][0][field]);
    json!([process, threads(&dump).iter().map(thread).collect::<Value>()])
}

fn diagnosis(target: &str) -> Value {
    let verdict = json(&mut stallscope(&["why", "--json", target]));
    let waits = verdict["waits"].as_array().unwrap().iter();
    let waits: Value =
        waits.map(|wait| json!([wait["from"]["tid"], wait["to"]["tid"], wait["via"], wait["evidence"]])).collect();
    json!([verdict["verdict"], each(&verdict["culprits"], "tid"), waits])
}

#[track_caller]
fn assert_cores_agree(scratch: &Scratch, target: Target) {
    let live = (essence(&target.pid()), diagnosis(&target.pid()));
    assert_eq!(live.1[0], "deadlock");
    let from_gdb = gcore(scratch, &target);
    for core in from_gdb.into_iter().chain(kernel_core(scratch, target.settled())) {
        assert_eq!((essence(text(&core)), diagnosis(text(&core))), live, "{core:?}");
    }
}

#[test]
fn cores_of_a_native_program_agree_with_its_live_dump() {
    let scratch = Scratch::new();
    assert_cores_agree(&scratch, deadlock(&scratch));
}

#[test]
fn cores_of_python_agree_with_its_live_dump() {
    let script = repository("tests/programs/cluster/stepper.py");
    for python in ["/usr/bin/python3".into(), tool("python-3.8/bin/python"), tool("python-3.14t/bin/python")] {
        if !lacks(python.exists(), text(&python)) {
            let scratch = Scratch::new();
            assert_cores_agree(&scratch, start(&scratch, &[text(&python), text(&script), "", "two words"]));
        }
    }
}

#[test]
fn a_snapshot_and_a_core_of_one_process_show_what_moved() {
    use std::io::Write;

    let scratch = Scratch::new();
    let mut target = start(&scratch, &["/usr/bin/python3", text(&repository("tests/programs/cluster/stepper.py"))]);
    let (pid, snapshot) = (target.child.id(), scratch.path("first.snap"));
    succeed(&mut stallscope(&["dump", &target.pid(), "--save", text(&snapshot)]));
    target.child.stdin.as_mut().unwrap().write_all(b"\nleave\n").unwrap();
    while target.line() != "left" {}
    let target = target.settled();
    let from_gdb = gcore(&scratch, &target);
    for core in from_gdb.into_iter().chain(kernel_core(&scratch, target.settled())) {
        let movement = json(&mut stallscope(&["diff", "--json", text(&core), text(&snapshot)]));
        let counts = ["still", "started", "ended", "not_read"].map(|list| movement[list].as_array().unwrap().len());
        assert_eq!((each(&movement["moved"], "tid"), counts), (json!([pid]), [2, 0, 0, 0]), "{movement}");
        assert_eq!(movement["moved"][0]["counters"], json!([{"name": "step", "before": 0, "after": 1}]));
    }
}

#[test]
fn a_binary_with_another_build_id_is_named_and_not_used() {
    let scratch = Scratch::new();
    let Some(core) = gcore(&scratch, &deadlock(&scratch)) else { return };
    scratch.shell("mkdir kept && mv deadlock kept/");
    scratch.compile("tests/programs/cluster/deadlock.c", "-g -Wl,--build-id=0xfeedface");

    let dump = json(&mut stallscope(&["dump", "--json", text(&core)]));
    let notices = dump["processes"][0]["notices"].to_string();
    assert!(notices.contains("/deadlock has build id feedface") && notices.contains("not used"), "{notices}");
    assert!(threads(&dump).iter().all(|thread| !functions(thread).contains(&"take_both")), "{dump}");

    let dump = json(&mut stallscope(&["dump", "--json", text(&core), "--sysroot", text(&scratch.path("kept"))]));
    assert!(functions(&threads(&dump)[1]).contains(&"take_both"), "{dump}");
}

#[test]
fn a_cut_core_is_an_error_or_a_marked_part() {
    let scratch = Scratch::new();
    let Some(core) = kernel_core(&scratch, deadlock(&scratch)) else { return };
    let cut = |length: u64| {
        std::fs::File::options().write(true).open(&core).unwrap().set_len(length).unwrap();
        stallscope(&["dump", text(&core)])
    };
    let (shown, errors) = ending(3, &mut cut(core.metadata().unwrap().len() / 2));
    assert!(errors.contains("cut off") && shown.contains("3 threads"), "{shown}{errors}");
    for length in [3000, 100, 10] {
        assert!(ending(1, &mut cut(length)).1.contains("cut off"));
    }
    assert!(ending(1, &mut stallscope(&["dump", BINARY])).1.contains("it is a program or a library"));
}

#[test]
fn no_damage_to_a_core_makes_the_reader_panic_or_hang() {
    use std::os::unix::fs::FileExt;

    let scratch = Scratch::new();
    let script = repository("tests/programs/cluster/stepper.py");
    let Some(core) = kernel_core(&scratch, start(&scratch, &["/usr/bin/python3", text(&script)])) else { return };
    let (whole, file) = (std::fs::read(&core).unwrap(), std::fs::File::options().write(true).open(&core).unwrap());
    let used: Vec<usize> = (0..whole.len() - 8).step_by(8).filter(|&at| whole[at..at + 8] != [0; 8]).collect();
    let word_at = |at: usize| u64::from_le_bytes(whole[at..at + 8].try_into().unwrap());

    // A few words among the headers and notes, or many in the memory; each becomes an extreme or another's value.
    let edit = |among: usize| (0..among, 0..used.len(), 0..6usize);
    let edits = prop_oneof![prop::collection::vec(edit(900), 1..6), prop::collection::vec(edit(used.len()), 100..4000)];
    fuzz(30, edits, |edits| {
        for &(place, other, kind) in &edits {
            let (own, other) = (word_at(used[place]), word_at(used[other]));
            let value = [0, u64::MAX, own ^ 1 << (other % 64), own.wrapping_add(8), other, other][kind];
            file.write_all_at(&value.to_le_bytes(), used[place] as u64).unwrap();
        }
        let mut why = Command::new("timeout");
        let output =
            why.args(["100", BINARY, "why", "--locals", text(&core)]).env_remove("DEBUGINFOD_URLS").output().unwrap();
        let is_clean = matches!(output.status.code(), Some(0 | 1 | 3)) && !stderr(&output).contains("panicked");
        prop_assert!(is_clean, "{}: {}", output.status, stderr(&output));
        edits
            .iter()
            .for_each(|&(place, ..)| file.write_all_at(&whole[used[place]..][..8], used[place] as u64).unwrap());
        Ok(())
    });
}
