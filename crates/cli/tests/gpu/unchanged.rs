//! The GPU does the same under the probe as it does for the job alone.

use std::process::Command;

use serde_json::json;

use crate::common::*;
use crate::job::*;

/// Checks that a case gives `expected` alone, under the probe and under a trace. Returns the last two jobs.
#[track_caller]
fn same_as_alone(case: &str, expected: &str) -> [Job; 2] {
    assert_eq!(Job::alone("cuda_cases").ask(case), expected, "alone");
    let [mut idle, mut traced] = ["cuda_cases"; 2].map(Job::probed);
    assert_eq!(idle.ask(case), expected, "under the probe");
    traced.traced(|job| assert_eq!(job.ask(case), expected, "under a trace"));
    [idle, traced]
}

fn notices(document: &serde_json::Value) -> String {
    document["notices"].to_string()
}

#[test]
fn a_capture_that_forks_or_begins_during_another_threads_call_survives() {
    if lacks_tools() {
        return;
    }
    let [_, traced] = same_as_alone("fork-a-capture", "0 0");
    assert_eq!(names(events(&traced.read("trace.json"), "kernel")), ["earlier"]);
    same_as_alone("capture-during-a-copy", "0");
    same_as_alone("capture-after-a-launch", "0");
}

#[test]
fn a_copy_that_blocks_ties_no_streams_together() {
    if !lacks_tools() {
        same_as_alone("launch-during-a-copy", "1 runs after;2 runs after 1;3 runs after 1;");
    }
}

#[test]
fn a_context_ends_with_its_last_detach() {
    if lacks_tools() {
        return;
    }
    for mut job in same_as_alone("detach", "done") {
        assert_eq!([&job.status()["streams"], &job.memory()["live_bytes"]], [&json!([]), &json!(0)]);
        job.ask("detach-one-of-two");
        assert_eq!(job.status()["streams"][0]["oldest"]["name"], "hang_attached");
    }
}

#[test]
fn a_poller_that_was_blocked_leaves_a_destroyed_context_alone() {
    if lacks_tools() {
        return;
    }
    for mut job in [Job::alone("cuda_cases"), Job::probed("cuda_cases")] {
        assert_eq!([job.ask("destroy-under-a-blocked-query"), job.ask("detach")], ["done", "done"]);
        job.end();
    }
}

#[test]
fn a_green_contexts_streams_are_followed_or_that_is_said() {
    for driver in ["two-streams", "as-cuda-12"].into_iter().filter(|_| !lacks_tools()) {
        for (mut job, is_probed) in [(Job::alone("cuda_cases"), false), (Job::probed("cuda_cases"), true)] {
            job.ask(driver);
            assert_eq!(job.ask("green"), "done");
            let hung = |job: &Job| list(&job.status()["streams"]).iter().find(|stream| stream["pending"] == 1).cloned();
            if is_probed {
                let stream = hung(&job).unwrap();
                assert_eq!([&stream["oldest"]["name"], &stream["device"]], [&json!("hang_green"), &json!(1)]);
            }
            assert_eq!(job.ask("end-green"), "0");
            assert!(!is_probed || hung(&job).is_none());
            job.end();
        }
    }
    if !lacks_tools() {
        let mut job = Job::probed("cuda_cases");
        assert_eq!([job.ask("refuse-contexts"), job.ask("green")], ["done", "done"]);
        assert_has(&notices(&job.status()), &["2 calls were not followed: the driver would not tell"]);
    }
}

#[test]
fn dependent_launches_still_overlap_and_the_loss_of_detail_is_said() {
    if lacks_tools() {
        return;
    }
    let expected = Job::alone("cuda_cases").ask("dependent-launches");
    assert_eq!(expected.matches("overlaps").count(), 3, "{expected}");
    let [idle, traced] = same_as_alone("dependent-launches", &expected);
    let (status, trace) = (idle.status(), traced.read("trace.json"));
    assert_eq!([&status["streams"][0]["pending"], &status["streams"][0]["finished"]], [0, 6]);
    let untimed = events(&trace, "kernel").into_iter().map(|kernel| kernel["args"]["untimed"] == true);
    assert_eq!(untimed.collect::<Vec<_>>(), [false, true, true, true, true, true]);
    for document in [&status, &trace["stallscope"]] {
        assert_has(&notices(document), &["stream 1 uses programmatic dependent launch"]);
    }
}

#[test]
fn a_chain_of_dependent_launches_that_fills_its_ring_leaves_it_again() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::probed("cuda_cases");
    assert_eq!(job.ask("long-chain"), "0");
    wait_until("the chain has ended", || job.status()["streams"][0]["finished"] == 32768);
}

#[test]
fn with_one_connection_a_trace_orders_nothing_and_says_why_it_has_no_times() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::of(probed().arg(BUILT.join("cuda_cases")).env("CUDA_DEVICE_MAX_CONNECTIONS", "1"));
    let mut alone = Command::new(BUILT.join("cuda_cases"));
    let expected = Job::of(with_driver(&mut alone).env("CUDA_DEVICE_MAX_CONNECTIONS", "1")).ask("two-streams");
    assert_eq!(expected, "1 runs after;2 runs after;3 runs after 1;4 runs after 2;");
    let (trace, _) = job.traced(|job| assert_eq!(job.ask("two-streams"), expected));
    assert_eq!(events(&trace, "kernel").iter().filter(|kernel| kernel["args"]["untimed"] == true).count(), 4);
    assert_has(&notices(&trace["stallscope"]), &["CUDA_DEVICE_MAX_CONNECTIONS=1"]);
}

/// `STALLSCOPE_TEST_SEEDS` asks for more seeds than a routine run has time for.
#[test]
fn random_programs_get_the_same_results_and_order_of_work() {
    let seeds = std::env::var("STALLSCOPE_TEST_SEEDS").map_or(20, |count| count.parse().unwrap());
    let mut met = String::new();
    for connections in ["8", "1"].into_iter().filter(|_| !lacks_tools()) {
        let start = |command: &mut Command| Job::of(command.env("CUDA_DEVICE_MAX_CONNECTIONS", connections));
        let mut alone = start(with_driver(&mut Command::new(BUILT.join("random_job"))));
        let [mut idle, mut traced] = [(); 2].map(|()| start(probed().arg(BUILT.join("random_job"))));
        let client = Client::start(traced.gpu("trace").args(["-o", "trace.json"]));
        for seed in 0..seeds {
            let line = format!("{seed}{connections} 400");
            [&mut alone, &mut idle, &mut traced].into_iter().for_each(|job| job.tell(&line));
            let expected = alone.target.line();
            for (job, how) in [(&mut idle, "under the probe"), (&mut traced, "under a trace")] {
                let found = job.target.line();
                let difference =
                    expected.split(';').zip(found.split(';')).enumerate().find(|(_, (one, other))| one != other);
                assert!(found == expected, "random_job given {line:?}, alone and {how}: {difference:?}");
            }
            met += &expected;
        }
        client.stop();
        assert!(events(&traced.read("trace.json"), "kernel").len() > 10 * seeds);
        assert!(idle.status()["events"]["created"].as_u64() > Some(0));
        idle.end();
        // The seeds must go on reaching the corners that they are for.
        assert_has(&met, &["fork=0", "end=0", "end=901", "end=904", "=906", "=700", "=600", "overlaps", "graph=0"]);
        assert_has(&met, &["detach=0", "destroy=0", "end-green=0"]);
    }
}
