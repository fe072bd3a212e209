//! Python's frames among the native ones, and ranks.

use crate::*;

fn check_phases(python: &Path, stallscope: Command, method: &str) {
    let scratch = Scratch::new();
    let mut command = record(&scratch, stallscope, &format!("--method {method} --mode wall --rate 250 --"));
    succeed(command.arg(python).arg(repository("tests/programs/profile/phases.py")));
    let profile = Folded::of(&scratch.path("out.data"));
    eprintln!("{} by {method}", python.display());
    profile.assert_path(&["_start", "<module>", "main", "through_c (phases.py:18)", "key"]);
    // From 3.14 on, Python names its threads.
    let label = if profile.count(&["Thread-1 (loade"]) > 0 { "Thread-1 (loade" } else { "loader" };
    profile.assert_path(&[label, "run", "loader (phases.py:22)"]);
    profile.assert_path(&["main", "in_child"]);
    assert!(profile.count(&["main", "nap (phases.py:30)"]) >= 80, "{profile}");
}

#[test]
fn every_version_with_frames_copied_at_the_sample() {
    for version in ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"] {
        let python = tool(&format!("python-{version}/bin/python"));
        if !lacks_root() && !lacks(python.exists(), &format!("Python {version}")) {
            check_phases(&python, stallscope(&[]), "bpf");
        }
    }
}

#[test]
fn a_stripped_python_by_every_method() {
    if !lacks(Path::new("/usr/bin/python3").exists(), "the system's Python") {
        methods().into_iter().for_each(|method| check_phases(Path::new("/usr/bin/python3"), stallscope(&[]), method));
    }
}

#[test]
fn from_inside_a_pid_namespace_and_from_outside() {
    if lacks_root() || lacks_program("python3") {
        return;
    }
    let mut contained = Command::new("unshare");
    contained.args(["--pid", "--fork", "--mount-proc", BINARY]);
    check_phases(Path::new("/usr/bin/python3"), contained, "bpf");

    let scratch = Scratch::new();
    let mut command = record(&scratch, stallscope(&[]), "--mode wall -- unshare --pid --fork /usr/bin/python3");
    succeed(command.arg(repository("tests/programs/profile/phases.py")));
    Folded::of(&scratch.path("out.data")).assert_path(&["main", "nap"]);
}

#[test]
fn the_straggler_is_named_with_the_frame_where_it_loses_its_time() {
    if lacks_program("python3") {
        return;
    }
    let scratch = Scratch::new();
    let mut command = record(&scratch, stallscope(&[]), "--mode wall -- python3");
    succeed(command.arg(repository("tests/programs/profile/ranks.py")));
    let text = succeed(stallscope(&["report"]).arg(scratch.path("out.data")));
    assert!(text.contains("Straggler: rank 1 "), "{text}");
    assert!(text.lines().any(|line| line.contains("It loses") && line.contains("fetch (ranks.py:8)")), "{text}");
}

#[cfg(feature = "torch-tests")]
#[test]
fn a_training_loop_s_phases_match_its_own_timers() {
    let scratch = Scratch::new();
    let script = repository("tests/workloads/slow_train.py");
    let mut command = record(&scratch, stallscope(&[]), "--mode wall --rate 499 --");
    let printed = succeed(command.arg(tool("torch/bin/python")).arg(script).arg("10"));
    let profile = Folded::of(&scratch.path("out.data"));
    for (phase, percent) in printed.lines().last().unwrap().split(' ').map(|pair| pair.split_once('=').unwrap()) {
        let in_loop = "main (slow_train.py:67)";
        let share = profile.share(&[in_loop, "timed"], &[in_loop, "timed", phase]);
        assert!((share - percent.trim_end_matches('%').parse::<f64>().unwrap()).abs() < 3.0, "{phase}: {share}");
    }
}

#[cfg(feature = "torch-tests")]
#[test]
fn the_straggler_of_a_real_data_parallel_job_is_named_from_each_rank_s_file() {
    let scratch = Scratch::new();
    let mut ranks = ["0", "1", "2"].map(|rank| {
        let mut python = Command::new(tool("torch/bin/python"));
        python.arg(repository("tests/programs/profile/ddp_straggler.py")).arg(scratch.path("store"));
        Target::spawn(python.env("RANK", rank).env("GLOO_SOCKET_IFNAME", "lo"))
    });
    ranks.iter_mut().for_each(|rank| _ = rank.line());
    let pids = ranks.each_ref().map(Target::pid).join(" ");
    scratch.shell(&format!(
        "for pid in {pids}; do '{BINARY}' record --mode wall --duration 4 -o {{rank}}.data -p $pid & done; wait"
    ));
    let text = scratch.shell(&format!("'{BINARY}' report 0.data 1.data 2.data"));
    assert!(text.contains("Straggler: rank 2 "), "{text}");
    assert!(text.lines().any(|line| line.contains("It loses") && line.contains("decode (")), "{text}");
}
