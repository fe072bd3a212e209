//! `gpu status`, and what the probe adds to `dump` and `why`.

use serde_json::{Value, json};

use crate::common::*;
use crate::job::*;

/// A job whose main thread waits behind a kernel that does not end.
fn hung(runtime: Runtime, wait: &str) -> Job {
    let mut job = Job::start(runtime);
    job.ask("hang");
    job.tell(wait);
    wait_until("the job waits", || {
        let status = job.status();
        status["streams"][0]["oldest"]["not_started"].is_null() && !list(&status["calls"]).is_empty()
    });
    job
}

#[test]
fn status_names_the_hung_kernel_and_its_line_even_when_stopped() {
    if lacks_tools() {
        return;
    }
    let job = hung(Runtime::Cuda, "sync 1");
    let check = |status: Value| {
        let [first, second] = list(&status["streams"]) else { panic!("{status}") };
        let oldest = &first["oldest"];
        assert_eq!([&first["id"], &first["pending"], &oldest["name"]], [&json!(1), &json!(2), &json!("hang_kernel")]);
        assert_eq!(oldest["frames"][0]["line"], line_of("cuda_job.cpp", "_Z11hang_kernel"));
        assert_eq!([names(list(&first["recent"])), names(list(&first["queued"]))], [["before"], ["behind"]]);
        assert_eq!([&second["oldest"]["waits_for_stream"], &status["calls"][0]["stream"]], [1, 2]);
        assert_eq!([&status["events"]["pending"], &status["schema"]], [3, 1]);
        status
    };
    let before = check(job.status());
    signal("STOP", &job.pid());
    wait_until("the job is stopped", || job.target.states().iter().all(|&state| state == 'T'));
    let after = check(job.status());
    assert!(after["stale_ms"].is_u64());
    assert!(after["streams"][0]["oldest"]["age_ms"].as_u64() >= before["streams"][0]["oldest"]["age_ms"].as_u64());
    assert_has(
        &succeed(&mut job.gpu("status")),
        &["is stopped", "kernel hang_kernel", "in cuStreamSynchronize on stream 2"],
    );
}

#[test]
fn why_follows_a_thread_to_the_kernel_that_hangs() {
    let cases = [
        (Runtime::Cuda, "sync 1", "hang_kernel", "read"),
        (Runtime::Cuda, "sync-all", "hang_kernel", "inferred"),
        (Runtime::OpenCl, "sync 0", "wait_for_flag", "read"),
    ];
    for (runtime, wait, kernel, evidence) in cases.into_iter().filter(|_| !lacks_tools()) {
        let job = hung(runtime, wait);
        let why = job.why_stuck();
        assert_eq!(
            list(&why["culprits"]).iter().map(|culprit| culprit["tid"].to_string()).collect::<Vec<_>>(),
            [job.pid()]
        );
        assert_has(why["summary"].as_str().unwrap(), &[kernel, "launched at start_the_hang ("]);
        let edge = list(&why["waits"]).iter().find(|edge| edge["via"] == "gpu-stream").unwrap();
        assert_eq!(
            [&edge["stream"], &edge["kernel"], &edge["evidence"]],
            [&json!(1), &json!(kernel), &json!(evidence)]
        );
    }
}

#[test]
fn why_does_not_call_a_busy_device_or_an_idle_job_stuck() {
    if lacks_tools() {
        return;
    }
    let verdict = |job: &Job| json(&mut stallscope(&["why", "--json", &job.pid()]))["verdict"].clone();
    let mut job = Job::start(Runtime::Cuda);
    job.ask("steps 1 100");
    wait_until("the poller sleeps", || job.status()["events"]["poller_asleep"] == true);
    assert_eq!(verdict(&job), "idle");
    job.ask("long 1000");
    job.tell("sync 0");
    assert_eq!(verdict(&job), "progressing");
}

#[test]
fn why_names_the_rank_whose_kernel_keeps_the_others_in_a_collective() {
    if lacks_tools() {
        return;
    }
    let ranks = ["hang-in-collective", "hang", "hang-in-collective"].into_iter().enumerate().map(|(rank, command)| {
        let mut job =
            Job::of(probed().arg(Runtime::Cuda.program()).env("RANK", rank.to_string()).env("WORLD_SIZE", "3"));
        job.ask(command);
        job.tell("sync 0");
        job
    });
    let (ranks, mut why): (Vec<_>, _) = (ranks.collect(), Value::Null);
    wait_until("the verdict is in", || {
        why = json(stallscope(&["why", "--json"]).args(ranks.iter().map(Job::pid)));
        why["verdict"] == "stuck"
    });
    assert_has(why["summary"].as_str().unwrap(), &["2 of 3 ranks wait for rank 1"]);
    assert_has(why["culprits"][0]["reason"].as_str().unwrap(), &["hang_kernel"]);
}

#[test]
fn the_runtimes_threads_are_recorded_and_the_programs_are_not() {
    for runtime in Runtime::BOTH.into_iter().filter(|_| !lacks_tools()) {
        let mut job = Job::start(runtime);
        job.ask("launch 2 2");
        let mut probe = capture::gpu::Probe::open(job.pid().parse().unwrap(), &Default::default()).unwrap();
        // Ours, and the driver's one or PoCL's two.
        let expected = if runtime == Runtime::Cuda { 3 } else { 4 };
        wait_until("all have started", || probe.runtime_threads().len() == expected);
        let dump = json(&mut stallscope(&["dump", "--json", &job.pid()]));
        let (marked, own): (Vec<_>, Vec<_>) =
            threads(&dump).iter().partition(|thread| thread["gpu_runtime"].is_string());
        assert_eq!((marked.len(), own.len(), own[0]["tid"].to_string()), (expected, 2, job.pid()), "{runtime:?}");
    }
}

#[test]
fn events_are_reused_and_the_poller_sleeps_until_there_is_work() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::start(Runtime::Cuda);
    for _ in 0..3 {
        job.ask("steps 1 100");
        wait_until("the poller sleeps", || job.status()["events"]["poller_asleep"] == true);
        let events = &job.status()["events"];
        assert!(
            events["pending"] == 0 && events["free"] == events["created"] && events["created"].as_u64() <= Some(3),
            "{events}"
        );
    }
}

#[test]
fn a_runtime_that_blocks_queries_or_fails_still_gets_an_answer() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::start(Runtime::Cuda);
    job.ask("block-queries 1");
    // More than the ring holds.
    job.ask("flood 33000");
    let status = job.status();
    assert!(status["stale_ms"].is_u64());
    assert_eq!([&status["streams"][0]["pending"], &status["streams"][0]["untracked"]], [32768, 232]);
    assert_eq!(job.number("leak 1 64"), job.memory()["live_bytes"]);
    job.ask("block-queries 0");
    wait_until("the ring is empty", || job.status()["streams"][0]["pending"] == 0);
    job.ask("fault");
    wait_until("the error shows", || job.status()["streams"][0]["error"] == 700);
}

#[test]
fn status_has_nvmls_figures_where_there_are_any() {
    if lacks_tools() {
        return;
    }
    let job = Job::start(Runtime::Cuda);
    build(&job.scratch.path(""), r#"gcc -shared -fPIC "$HERE/nvml.c" -o libnvidia-ml.so.1"#);
    let text = succeed(job.gpu("status").env("LD_LIBRARY_PATH", job.scratch.path("")));
    assert_has(&text, &["0 Simulated GPU, 97% busy, 2.0 KiB of 8.0 KiB, 61 °C\n"]);
}
