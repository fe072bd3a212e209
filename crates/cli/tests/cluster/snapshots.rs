//! Saving, opening, merging and comparing snapshots.

use std::io::Write;
use std::os::unix::fs::MetadataExt;

use proptest::prelude::*;

use crate::*;

fn save(scratch: &Scratch, name: &str, target: &Target) -> String {
    succeed(&mut stallscope(&["dump", &target.pid(), "--save", text(&scratch.path(name))]));
    text(&scratch.path(name)).into()
}

#[test]
fn a_snapshot_gives_the_same_answers_after_the_job_and_its_binary_are_gone() {
    let scratch = Scratch::new();
    let target = Target::ready(&mut Command::new(scratch.compile("tests/programs/cluster/deadlock.c", "-g"))).settled();
    let [dumped, diagnosed] = ["dump.snap", "why.snap"].map(|name| scratch.path(name));
    let dump = json(&mut stallscope(&["dump", "--json", &target.pid(), "--save", text(&dumped)]));
    let verdict = json(&mut stallscope(&["why", "--json", &target.pid(), "--save", text(&diagnosed)]));
    drop(target);
    scratch.shell("rm deadlock");

    assert_eq!(json(&mut stallscope(&["dump", "--json", text(&dumped)])), dump);
    assert_eq!(json(&mut stallscope(&["why", "--json", text(&diagnosed)])), verdict);
    let from_dump = json(&mut stallscope(&["why", "--json", text(&dumped)]));
    assert_eq!(json!([from_dump["verdict"], from_dump["waits"]]), json!(["deadlock", verdict["waits"]]));
    assert_eq!(dumped.metadata().unwrap().mode() & 0o777, 0o600);
    assert_eq!(scratch.shell("ls -A"), "dump.snap\nwhy.snap\n");
}

#[test]
fn values_are_saved_and_shown_only_on_request() {
    let (scratch, target) = (Scratch::new(), Target::ready(&mut stepper()).settled());
    let file = save(&scratch, "job.snap", &target);
    assert!(!scratch.shell("zcat < job.snap").contains("hunter2"));
    succeed(&mut stallscope(&["dump", "--locals", &target.pid(), "--save", &file]));
    assert!(succeed(&mut stallscope(&["dump", "--locals", &file])).contains("hunter2"));
    assert!(!succeed(&mut stallscope(&["dump", &file])).contains("hunter2"));
}

#[test]
fn a_failed_save_loses_no_result_and_a_pipe_is_not_replaced() {
    let (scratch, target) = (Scratch::new(), Target::ready(&mut stepper()).settled());
    let mut limited = Command::new("prlimit");
    limited.args(["--fsize=4", BINARY, "dump", &target.pid(), "--save", text(&scratch.path("file"))]);
    let (shown, errors) = ending(1, &mut limited);
    assert!(shown.contains("stepper.py") && errors.contains("cannot write"), "{shown}{errors}");

    let script = format!(
        "mkfifo pipe; {BINARY} dump {} --save pipe >/dev/null & {BINARY} dump pipe; test -p pipe",
        target.pid()
    );
    assert!(scratch.shell(&script).contains("stepper.py"));
}

#[test]
fn files_merge_into_one_job_and_a_bad_one_spoils_nothing() {
    let scratch = Scratch::new();
    let ranks = ["0", "1"].map(|rank| Target::ready(stepper().env("RANK", rank)).settled());
    let files = [save(&scratch, "a", &ranks[0]), save(&scratch, "b", &ranks[1])];
    let merged = json(&mut stallscope(&["dump", "--json", &files[0], &files[1], &files[0]]));
    assert_eq!(each(&merged["processes"], "rank"), json!([0, 1]));
    assert_eq!(json(&mut stallscope(&["dump", "--json", text(&scratch.path(""))])), merged);
    scratch.shell("cat a b > both");
    assert_eq!(json(&mut stallscope(&["dump", "--json", text(&scratch.path("both"))])), merged);

    scratch.shell(
        r#"head -c 60 a > cut; : > empty; echo hello > notes
           echo '{"format":"stallscope-snapshot","version":99}' | gzip > newer"#,
    );
    for (name, reason) in [("cut", "cut off"), ("empty", "empty"), ("notes", "neither"), ("newer", "newer stallscope")]
    {
        let bad = scratch.path(name);
        assert!(ending(1, &mut stallscope(&["why", text(&bad)])).1.contains(reason), "{name}");
        let (shown, errors) = ending(3, &mut stallscope(&["dump", text(&bad), &files[0]]));
        assert!(shown.contains("stepper.py") && errors.contains(reason), "{shown}{errors}");
    }
}

#[test]
fn two_snapshots_show_what_moved() {
    let (scratch, mut target) = (Scratch::new(), Target::ready(&mut stepper()).settled());
    let [first, still] = ["first", "still"].map(|name| save(&scratch, name, &target));
    assert!(succeed(&mut stallscope(&["diff", &first, &still])).starts_with("Nothing moved"));

    target.child.stdin.as_mut().unwrap().write_all(b"\nleave\n").unwrap();
    while target.line() != "left" {}
    let target = target.settled();
    let later = save(&scratch, "later", &target);
    let moved = &json(&mut stallscope(&["diff", "--json", &later, &first]))["moved"];
    assert_eq!(each(moved, "tid"), json!([target.child.id()]));
    assert_eq!(moved[0]["counters"], json!([{"name": "step", "before": 0, "after": 1}]));
    let places = ["before", "after"].map(|when| each(&moved[0][when], "function"));
    assert_eq!(places, [json!(["train"]), json!(["checkpoint", "train"])]);

    for command in ["diff", "dump", "why"] {
        let shown = succeed(&mut stallscope(&[command, &first, &later]));
        assert!(shown.contains("1 of 3 threads moved") && shown.contains("step 0 → 1"), "{shown}");
    }
}

#[test]
fn what_was_only_not_read_has_neither_started_nor_ended() {
    let scratch = Scratch::new();
    let mut shell = Command::new("sh");
    shell.args(["-c", r#""$0"; echo; read line"#]).arg(scratch.compile("tests/programs/cluster/deadlock.c", ""));
    let mut job = Target::ready(&mut shell).settled();
    let child = scratch.shell(&format!("cat /proc/{0}/task/{0}/children", job.pid())).trim().to_owned();
    let save = |name: &str, arguments: &[&str]| {
        succeed(stallscope(&["dump", "--save", text(&scratch.path(name))]).args(arguments));
    };
    let counts = |before: &str, after: &str| {
        let movement = json(stallscope(&["diff", "--json", before, after]).current_dir(scratch.path("")));
        ["started", "ended", "not_read"].map(|list| movement[list].as_array().unwrap().len())
    };
    let one_thread = format!("{child}/{child}");
    save("early", &[&job.pid(), &one_thread]);
    save("whole", &["--tree", &job.pid()]);
    save("late", &[&job.pid(), &one_thread]);
    save("parent", &[&job.pid()]);
    assert_eq!([counts("early", "whole"), counts("whole", "late")], [[0, 0, 2]; 2]);
    assert_eq!(counts("whole", "parent"), [0, 0, 3]);

    signal("TERM", &child);
    job.line();
    save("bereft", &[&job.pid()]);
    assert_eq!(counts("whole", "bereft"), [0, 3, 0]);
}

#[test]
fn the_sample_of_each_version_opens() {
    let verdict = json(&mut stallscope(&["why", "--json", text(&repository("tests/samples/snapshot-v1.snap"))]));
    assert_eq!(json!([verdict["verdict"], verdict["culprits"][0]["rank"]]), json!(["stuck", 2]));
    let verdict = json(&mut stallscope(&["why", "--json", text(&repository("tests/samples/snapshot-v2.snap"))]));
    assert_eq!(json!([verdict["verdict"], verdict["culprits"][0]["rank"]]), json!(["stuck", 2]));
    assert!(verdict["summary"].as_str().unwrap().contains("all_reduce #4 of group data"), "{verdict:#}");
}

/// Every number, string, list and field of a line of JSON.
fn pointers(value: &Value, here: String, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, it)| pointers(it, format!("{here}/{at}"), found))
        }
        Value::Object(fields) => fields.iter().for_each(|(name, it)| pointers(it, format!("{here}/{name}"), found)),
        _ => {}
    }
    found.push(here);
}

/// A file can be well formed and still tell of a job that cannot be: loops of parents, twin threads, huge counts.
#[test]
fn no_job_in_a_snapshot_makes_the_analysis_panic_or_hang() {
    let file = std::fs::read(repository("tests/samples/snapshot-v1.snap")).unwrap();
    let sample = model::snapshot_file::Reader::default().read(&file[..]).unwrap();
    let mut bare = sample.clone();
    bare.processes.iter_mut().flat_map(|process| &mut process.threads).for_each(|thread| thread.frames = [].into());
    let whole = serde_json::to_value(&bare).unwrap();
    let mut places = Vec::new();
    pointers(&whole, String::new(), &mut places);
    let field = |place: &str| place.rsplit('/').next().unwrap().to_owned();

    let edits = prop::collection::vec((0..places.len(), any::<prop::sample::Index>(), 0..9usize), 1..40);
    fuzz(60, edits, |edits| {
        let mut job = whole.clone();
        for (place, other, kind) in edits {
            let (place, own) = (&places[place], whole.pointer(&places[place]).unwrap());
            let is_id = |place: &str| ["pid", "tid", "parent", "thread", "process"].contains(&&*field(place));
            let alike: Vec<_> =
                places.iter().filter(|it| field(it) == field(place) || is_id(it) && is_id(place)).collect();
            let largest = if field(place).ends_with("s") && !field(place).ends_with("looks") {
                u64::MAX
            } else {
                u32::MAX.into()
            };
            let value = match (kind, own) {
                (0, Value::Number(_)) => json!(0),
                (1 | 2, Value::Number(_)) => json!(largest),
                (0, Value::Array(_)) => json!([]),
                (1, Value::Array(items)) => json!([&items[..], &items[..]].concat()),
                _ => whole.pointer(alike[other.index(alike.len())]).unwrap().clone(),
            };
            job.pointer_mut(place).into_iter().for_each(|slot| *slot = value.clone());
        }
        let Ok(mut job) = serde_json::from_value::<model::Snapshot>(job) else { return Ok(()) };
        for (process, original) in job.processes.iter_mut().zip(&sample.processes) {
            process
                .threads
                .iter_mut()
                .zip(&original.threads)
                .for_each(|(it, original)| it.frames = original.frames.clone());
        }
        let job = analysis::merge::merge(vec![job]).job;
        if !job.processes.is_empty() {
            let diagnosis = analysis::why::diagnose(runtimes::explain(&job));
            report::why::write(&diagnosis, true, &mut std::io::sink()).unwrap();
            serde_json::to_string(&report::why::Document::new(&diagnosis)).unwrap();
            let movement = analysis::motion::between(&runtimes::explain(&sample), &runtimes::explain(&job));
            report::movement::write(&movement, true, &mut std::io::sink()).unwrap();
        }
        Ok(())
    });
}
