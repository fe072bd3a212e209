//! The real ProcessGroupNCCL, where no stack shows a collective.

use crate::*;

const MODES: [&str; 4] = ["absent", "groups", "logging", "skipped"];

#[test]
fn each_mode_with_each_rank_guilty_live_saved_and_dumped() {
    let ranks = |own| (0..4).filter(move |&rank| IS_FULL || rank == own);
    for (mode, guilty) in MODES.into_iter().zip(0..).flat_map(|(mode, own)| ranks(own).map(move |rank| (mode, rank))) {
        let (job, named) = (Job::start(&mut Job::mode(mode, guilty)), format!("rank {guilty}.*all_reduce #"));
        let diagnosis = job.assert_blames(guilty, &format!("rank {guilty}"));
        let edge =
            list(&diagnosis, "waits").iter().find(|edge| edge["to"]["rank"] == guilty && edge["via"] == "collective");
        let (edge, group) = (edge.unwrap(), if mode == "absent" { "default_pg" } else { "tensor" });
        assert!(edge["operation"] == "all_reduce" && edge["sequence"].is_u64() && edge["evidence"] == "read", "{edge}");
        assert!(edge["group"] == group || edge["group"] == "data" || edge["group"] == "default_pg", "{edge}");

        let file = job.folder.path("job.snap");
        let text = succeed(stallscope(&["why", &job.target.pid(), "--save"]).arg(&file));
        assert!(text.lines().count() <= 25 && (mode == "skipped" || text.contains("read_shard")), "{text}");
        for stored in [file].into_iter().chain(job.dumps()) {
            assert_blames(&why(stored), guilty, &format!("{named}|all_reduce #.*rank {guilty}"));
        }
    }
}

#[test]
fn dumps_that_are_missing_or_cut_off() {
    let job = Job::start(&mut Job::mode("groups", 2));
    job.assert_blames(2, "rank 2");
    for folder in job.dumps() {
        let file =
            |rank: u32| folder.join(format!("trace_{rank}{}", if folder.ends_with("json") { ".json" } else { "" }));
        let guilty = std::fs::read(file(2)).unwrap();
        std::fs::write(file(2), &guilty[..guilty.len() / 2]).unwrap();
        assert_blames(&why(&folder), 2, "rank 2");
        std::fs::remove_file(file(2)).unwrap();
        assert_blames(&why(&folder), 2, "rank 2");
        std::fs::write(file(2), guilty).unwrap();
        std::fs::remove_file(file(1)).unwrap();
        assert_blames(&why(&folder), 2, "rank 2");
    }
}

#[test]
fn each_way_to_go_wrong_is_told_apart() {
    for (scene, words) in [
        ("first-use", "rank 2"),
        ("behind", "rank 2.*absent from all_reduce #10"),
        ("other-operation", "rank 2.*broadcast"),
        ("other-sizes", r"rank 2.*\[8\]"),
        ("other-group", "rank 2.*other"),
        ("split", "3 of 4 ranks wait for rank 2"),
        ("exited", "rank 2.*exited"),
        ("stopped", "rank 2.*stopped"),
        ("pipeline", "rank 2"),
        ("ring", "rank 2"),
        ("crossed", "recv"),
        ("polled-handle", "rank 2"),
        ("ddp", "rank 2"),
        ("fsdp", "rank 2"),
        ("backward-hook", "rank 2"),
    ] {
        Job::start(&mut Job::scene("nccl", scene)).assert_blames(2, words);
    }
}

#[test]
fn if_all_have_entered_no_rank_is_blamed() {
    let job = Job::start(Job::scene("nccl", "link-down").env("STAND_IN_BROKEN_AFTER", "3"));
    let diagnosis = until_hung(&job.target.pid());
    assert_eq!(
        json!([diagnosis["verdict"], diagnosis["rule"], diagnosis["culprits"]]),
        json!(["stuck", "all-ranks-entered", []])
    );
    assert!(diagnosis["summary"].as_str().unwrap().contains("network"), "{}", diagnosis["summary"]);
}

#[test]
fn without_the_recorder_stacks_decide_and_a_notice_says_so() {
    let job = Job::start(Job::mode("absent", 1).env("TORCH_FR_BUFFER_SIZE", "0"));
    assert!(job.assert_blames(1, "rank 1")["notices"].to_string().contains("Flight Recorder is off"));
    drop(job);
    let job = Job::start(Job::scene("nccl", "absent").env("CLAIMED_VERSION", "9.1.0"));
    assert!(job.assert_blames(2, "rank 2")["notices"].to_string().contains("9.1.0 has an unknown layout"));
}

#[test]
fn the_watchdog_saves_each_hang() {
    for mode in MODES {
        let job = Job::watched(&Job::mode(mode, 3));
        wait_until("the watchdog barks", || job.folder.shell("cat log").contains("Saved a snapshot"));
        assert_blames(&why(&job.snapshots()[0]), 3, "rank 3");
    }
}

#[test]
fn healthy_jobs_raise_no_alarm_and_leave_no_snapshot() {
    let scenes = ["healthy-ddp", "healthy-pipeline", "healthy-slow-reads", "healthy-server"];
    for command in scenes.map(|scene| Job::scene("nccl", scene)).into_iter().chain([Job::mode("slow", 1)]) {
        let (job, start) = (Job::watched(&command), std::time::Instant::now());
        while start.elapsed().as_secs() < 7 {
            let diagnosis = why(job.target.pid());
            assert!(!is_hung(&diagnosis), "{command:?}: {}", diagnosis["summary"]);
        }
        assert!(job.snapshots().is_empty(), "{command:?}: {}", job.folder.shell("cat log"));
    }
}
