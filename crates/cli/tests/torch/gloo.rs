//! Real PyTorch jobs on gloo.

use crate::*;

fn assert_rank_two(pid: &str, mode: &str) {
    let diagnosis = until_hung(pid);
    assert_eq!((&diagnosis["verdict"], list(&diagnosis, "culprits").len()), (&"stuck".into(), 1), "{diagnosis:#}");
    assert_eq!(diagnosis["culprits"][0]["rank"], 2);
    let text = succeed(&mut stallscope(&["why", pid]));
    assert!(text.starts_with("STUCK: 3 of 4 ranks wait for rank 2") && text.lines().count() <= 25, "{text}");
    let words =
        if mode == "loader" { ["DataLoader.__next__", "read_remote_shard"] } else { ["barrier (gloo)", "departs"] };
    assert!(text.contains("all_reduce (gloo)") && words.iter().all(|word| text.contains(word)), "{text}");
    let text = succeed(&mut stallscope(&["why", "--locals", pid]));
    assert!(text.contains("ranks 0,1,3") && (mode != "loader" || text.contains("shard-00003.tar")), "{text}");
}

#[test]
fn the_guilty_rank_in_each_mode() {
    let _alone = alone();
    for mode in ["skip", "loader", "mismatch"] {
        let mut command = Command::new(tool("torch/bin/python"));
        let mut job = Target::spawn(command.arg(repository("tests/workloads/ranks_hang.py")).args([mode, "300"]));
        while job.line() != "HUNG" {}
        assert_rank_two(&job.pid(), mode);
    }
}

#[test]
fn the_guilty_rank_under_torchrun() {
    let _alone = alone();
    for mode in ["skip", "loader", "mismatch"].into_iter().filter(|&mode| IS_FULL || mode == "loader") {
        let scratch = Scratch::new();
        let mut command = Command::new(tool("torch/bin/torchrun"));
        command.args([
            "--nproc-per-node=4",
            "--rdzv-backend=c10d",
            "--rdzv-endpoint=127.0.0.1:0",
            "--local-addr=127.0.0.1",
        ]);
        command.arg(repository("tests/programs/why/under_torchrun.py")).arg(mode).arg(scratch.path("store"));
        let mut job =
            Target::spawn(command.env("PYTHONPATH", repository("tests/workloads")).env("PYTHONDONTWRITEBYTECODE", "1"));
        while job.line() != "HUNG" {}
        assert_rank_two(&job.pid(), mode);
        // Its workers are in sessions of their own, and it ends them when asked to end.
        signal("TERM", &job.pid());
        job.child.wait().unwrap();
    }
}

#[test]
fn programs_that_state_their_own_truth() {
    let _alone = alone();
    for name in ["async_wait", "idle_server", "never_started", "receives_crossed", "two_jobs", "uneven_batches"] {
        stated::check(&[tool("torch/bin/python")], &repository(&format!("tests/programs/torch/{name}.py")));
    }
}

#[test]
fn scenes_with_and_without_the_recorder() {
    let scenes = ["absent", "behind", "polled-handle", "pipeline", "store", "late-to-join", "ddp", "fsdp", "stopped"];
    for (index, scene) in scenes.into_iter().enumerate() {
        let size = if index % 2 == 0 { "2000" } else { "0" };
        Job::start(Job::scene("gloo", scene).env("TORCH_FR_BUFFER_SIZE", size)).assert_blames(2, "rank 2");
    }
}
