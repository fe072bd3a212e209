//! The time goes to the right frames and the right threads.

use crate::*;

/// Records split.c, and checks each path's share against the program's own timers.
fn split(scratch: &Scratch, stallscope: Command) -> (Folded, String) {
    scratch.compile("tests/workloads/split.c", "-fomit-frame-pointer");
    let output = record(scratch, stallscope, "--rate 999 -- ./split 200").output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    let (truth, profile) = (stdout(&output), Folded::of(&scratch.path("out.data")));
    for (path, frame) in [("shallow=", "shallow_path"), ("medium=", "medium_step"), ("deep=", "deep_step")] {
        let expected: f64 = truth.split_once(path).unwrap().1.split(' ').next().unwrap().parse().unwrap();
        let share = profile.share(&["burn"], &[frame, "burn"]);
        assert!((share - expected).abs() < 2.0, "{frame} has {share}% against {expected}%");
    }
    assert!(profile.count(&["split-a", "burn"]) > 0 && profile.count(&["split-b", "burn"]) > 0);
    (profile, stderr(&output))
}

#[test]
fn root_gets_every_stack_whole() {
    if !lacks_root() {
        let (profile, _) = split(&Scratch::new(), stallscope(&[]));
        assert!(profile.share(&["deep_step"], &["worker_entry", "deep_path", "deep_step"]) >= 99.0, "{profile}");
        assert!(profile.share(&[], &["[truncated]"]) <= 1.0, "{profile}");
    }
}

#[test]
fn an_ordinary_user_gets_the_deep_path_marked_as_truncated() {
    let scratch = Scratch::new();
    let (profile, summary) = split(&scratch, scratch.unprivileged_stallscope());
    assert_eq!(profile.count(&["[truncated]", "deep_step", "burn"]), profile.count(&["deep_step", "burn"]));
    assert_eq!(profile.count(&["worker_entry", "medium_step"]), profile.count(&["medium_step"]));
    assert!(summary.contains("% of stacks complete") && summary.contains("deeper than the 64 KiB"), "{summary}");
}

#[test]
fn stacks_of_megabytes_are_whole() {
    let scratch = Scratch::new();
    cases(&scratch);
    for method in methods().into_iter().filter(|&method| method != "perf") {
        succeed(&mut record(&scratch, stallscope(&[]), &format!("--method {method} --rate 100 -- ./cases deep")));
        let profile = Folded::of(&scratch.path("out.data"));
        assert!(profile.share(&["descend"], &["deep", "descend"]) >= 90.0, "{method}: {profile}");
    }
}

#[test]
fn queued_work_is_not_blamed_on_the_loop_whose_name_its_threads_inherited() {
    let folder = tool("libdispatch");
    if lacks(folder.exists(), "libdispatch") || lacks_program("clang") {
        return;
    }
    let (scratch, folder) = (Scratch::new(), folder.display());
    scratch.shell(&format!(
        "clang -O2 -fno-omit-frame-pointer -pthread -I{folder}/include \"$REPO/tests/workloads/dispatch_queues.c\" \
         -L{folder}/lib -Wl,-rpath,{folder}/lib -ldispatch -o queues"
    ));
    let check = |mut recorder: Command| {
        succeed(&mut recorder);
        let profile = Folded::of(&scratch.path("out.data"));
        let under_workers = ["_dispatch_worker_thread", "_dispatch_worker_thread", "queued_work"];
        assert!(profile.share(&["queued_work"], &under_workers) >= 99.0, "{recorder:?}: {profile}");
        let in_loops = |frame| profile.count(&["loop-0", frame]) + profile.count(&["loop-1", frame]);
        assert_eq!((in_loops("queued_work"), in_loops("parse_request")), (0, profile.count(&["parse_request"])));
    };
    check(record(&scratch, stallscope(&[]), "--rate 499 -- ./queues 1"));
    let running = Target::ready(Command::new(scratch.path("queues")).arg("600"));
    wait_until("the workers have started", || running.states().len() > 4);
    check(record(&scratch, stallscope(&[]), &format!("--rate 499 --duration 1 -p {}", running.pid())));
    if !lacks_program("perf") {
        let mut perf = Command::new("perf");
        perf.args("record -q -N -e cpu-clock -F 499 --call-graph dwarf -o out.data -p".split(' '));
        perf.args([&running.pid(), "--", "sleep", "1"]).current_dir(scratch.path(""));
        check(perf);
    }
}

#[test]
fn wall_time_gives_each_thread_the_whole_time_and_names_its_wait() {
    let scratch = Scratch::new();
    let server = Target::ready(Command::new(cases(&scratch)).arg("server"));
    for method in methods() {
        let options = format!("--method {method} --mode wall --rate 200 --duration 1.5 -p {}", server.pid());
        succeed(&mut record(&scratch, stallscope(&[]), &options));
        let profile = Folded::of(&scratch.path("out.data"));
        for thread in ["cases", "reader", "napper", r"<b>:\u{1b}[2J</b>"] {
            let count: u64 = profile.0.iter().filter(|(stack, _)| stack[0] == thread).map(|(_, count)| count).sum();
            assert!(count.abs_diff(300) <= 45, "{method}: {thread} has {count}:\n{profile}");
        }
        profile.assert_path(&["reader", "reader", "[waiting: read pipe]"]);
        profile.assert_path(&["main", "[waiting: pause]"]);
        profile.assert_path(&["napper", "usleep", "[waiting: clock_nanosleep]"]);
    }
}

#[test]
fn where_perf_is_denied_it_pauses_and_says_so() {
    let scratch = Scratch::new();
    let mut denied = Command::new(cases(&scratch));
    denied.args(["deny-perf", BINARY]);
    let output = record(&scratch, denied, "--rate 500 -- ./cases after-exec").output().unwrap();
    let said = stderr(&output);
    assert!(
        output.status.success() && said.contains("perf events are not available") && said.contains("ptrace"),
        "{said}"
    );
    Folded::of(&scratch.path("out.data")).assert_path(&["main", "after_exec", "burn"]);
}

#[test]
fn root_gets_the_kernel_s_frames_by_name() {
    if !lacks_root() {
        let scratch = Scratch::new();
        succeed(&mut record(
            &scratch,
            stallscope(&[]),
            "--rate 999 -- dd if=/dev/urandom of=/dev/null bs=1M count=100",
        ));
        assert!(Folded::of(&scratch.path("out.data")).share(&[], &["read", "vfs_read_[k]"]) > 50.0);
    }
}

#[test]
fn the_bpf_objects_are_what_their_sources_give() {
    if !lacks_program("clang-14") {
        let compare =
            r#"for source in "$REPO"/crates/sys/src/bpf/*.c; do cmp "${source%c}o" "$(basename "${source%c}o")"; done"#;
        Scratch::new().shell(&format!("\"$REPO/scripts/build-bpf\" .; {compare}"));
    }
}
