//! The files of the real `perf record`.

use crate::*;

fn perf(scratch: &Scratch, flags: &str, options: &str) -> Folded {
    scratch.compile("tests/workloads/split.c", flags);
    scratch.shell(&format!("HOME=$PWD perf record -q -e cpu-clock -F 499 -o perf.data {options}"));
    Folded::of(&scratch.path("perf.data"))
}

#[test]
fn frame_pointers_dwarf_and_pipes_agree_with_perf_s_own_count() {
    if lacks_program("perf") {
        return;
    }
    let scratch = Scratch::new();
    for (flags, options, whole) in [
        ("-O0", "-g ./split 10", &["split-a", "worker_entry", "deep_path", "deep_step"][..]),
        ("", "--call-graph dwarf ./split 40", &["split-a", "worker_entry", "shallow_path"]),
        ("", "--call-graph dwarf -o - sh -c './split 40 >/dev/null' >perf.data", &["worker_entry", "shallow_path"]),
    ] {
        let profile = perf(&scratch, flags, options);
        assert!(profile.count(whole) > 0, "{options}: {profile}");
        assert!((profile.share(&["burn"], &["shallow_path"]) - 60.0).abs() < 12.0, "{options}: {profile}");
        let truncated = profile.count(&["[truncated]", "medium_step", "burn"]);
        assert_eq!(truncated, if flags.is_empty() { profile.count(&["medium_step", "burn"]) } else { 0 }, "{options}");
        let theirs =
            scratch.shell("HOME=$PWD perf script -G -F tid -i - <perf.data 2>/dev/null || perf script -G -F tid");
        assert_eq!(profile.count(&[]), theirs.lines().count() as u64, "{options}");
    }
}

#[test]
fn a_rebuilt_binary_lends_no_names() {
    if lacks_program("perf") {
        return;
    }
    let scratch = Scratch::new();
    perf(&scratch, "", "-N --call-graph dwarf ./split 10");
    scratch.compile("tests/workloads/split.c", "-O0");
    let output = stallscope(&["report"]).arg(scratch.path("perf.data")).env("HOME", scratch.path("")).output().unwrap();
    assert!(stderr(&output).contains("is not the file that ran") && !stdout(&output).contains("burn"));
}

#[test]
fn cut_and_damaged_files_never_panic() {
    if lacks_program("perf") {
        return;
    }
    let scratch = Scratch::new();
    let whole = perf(&scratch, "", "--all-user --call-graph dwarf,256 ./split 3").count(&[]);
    // Without its binaries, each reading is quick.
    let mut bytes = std::fs::read(scratch.path("perf.data")).unwrap();
    bytes.iter_mut().filter(|byte| **byte == b'/').for_each(|byte| *byte = b'0');
    let read = |bytes: &[u8]| capture::sampler::perf_data::read(bytes, model::profile::ALL_TIME);
    for cut in (0..bytes.len()).step_by(101) {
        assert!(read(&bytes[..cut]).map_or(0, |profile| profile.total()) <= whole);
    }
    for at in (0..400).chain((400..bytes.len()).step_by(37)) {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0xff;
        let _ = read(&damaged);
    }
}
