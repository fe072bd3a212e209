//! No kernel is blamed that has ended, has not begun, or has nothing to do with the wait.

use serde_json::{Value, json};

use crate::common::*;
use crate::job::*;

fn after(cases: &[&str]) -> Job {
    let mut job = Job::probed("cuda_cases");
    cases.iter().for_each(|case| _ = job.ask(case));
    job
}

fn summary(why: &Value) -> &str {
    why["summary"].as_str().unwrap()
}

#[test]
fn a_loop_that_steps_is_not_stuck_when_the_poller_gets_no_answer() {
    for obstacle in ["block-queries", "block-a-release", "linger-at-exit"].into_iter().filter(|_| !lacks_tools()) {
        let job = after(&["step", obstacle]);
        wait_until("the last answer is older than a watch", || job.status()["stale_ms"].as_u64() > Some(2000));
        let why = job.why();
        assert!(why["verdict"] != "stuck" && !why.to_string().contains("step_100000us"), "{obstacle}: {why}");
        assert!(!succeed(&mut job.gpu("status")).contains("none has ended"), "{obstacle}");
    }
}

#[test]
fn a_hang_is_not_pinned_on_a_kernel_by_a_stale_answer() {
    if lacks_tools() {
        return;
    }
    let job = after(&["block-queries", "two-streams", "hang"]);
    let dump = succeed(&mut stallscope(&["dump", &job.pid()]));
    assert_has(&dump, &["has been in cuStreamSynchronize for", "what is unfinished is not known"]);
    let why = job.why();
    assert!(why["verdict"] == "unknown" && !why.to_string().contains("apart"), "{why}");
    assert_has(summary(&why), &["what is unfinished is not known, as the last answer about stream 3 is"]);
    assert_has(&succeed(&mut job.gpu("status")), &["2 not seen to end", "They may have ended"]);
}

#[test]
fn a_sticky_error_is_named_with_the_work_in_flight() {
    if lacks_tools() {
        return;
    }
    assert_eq!(Job::alone("cuda_cases").ask("fault"), "700");
    let mut job = Job::probed("cuda_cases");
    let (trace, text) = job.traced(|job| assert_eq!(job.ask("fault"), "700"));
    assert!(events(&trace, "kernel").iter().all(|kernel| kernel["args"]["result"] == 700));
    assert_has(&text, &["0 kernels", "Failed, or never ran: 2"]);

    let status = job.status();
    let (stream, fault) = (&status["streams"][0], &status["faults"][0]);
    assert_eq!([&stream["finished"], &stream["failed"], &stream["recent"]], [&json!(0), &json!(2), &json!([])]);
    assert_eq!([&fault["error"], &fault["name"]], [&json!(700), &json!("CUDA_ERROR_ILLEGAL_ADDRESS")]);
    assert_eq!(names(list(&fault["work"])), ["fault_200000us", "never_ran"]);
    assert_has(&succeed(&mut job.gpu("status")), &["GPU 0 failed with error 700", "2 failed or never ran; 0 finished"]);
    let in_flight = "(CUDA_ERROR_ILLEGAL_ADDRESS); in flight: kernel fault_200000us, launched at start_the_fault (";
    assert_has(&succeed(&mut stallscope(&["dump", &job.pid()])), &[in_flight]);
    // The thread that queued the work may have gone on to wait for another.
    for why in [job.why(), after(&["fault-then-join"]).why()] {
        assert_eq!([&why["verdict"], &why["rule"]], ["stuck", "device-failed"], "{why}");
        assert_has(summary(&why), &["GPU 0 failed with error 700", in_flight, "kernel never_ran"]);
    }

    job.ask("reset");
    assert!(job.status()["faults"].is_null());
}

#[test]
fn waits_are_followed_through_the_default_streams_order_and_stay_on_their_gpu() {
    for (case, is_implicit) in [
        ("default-behind-blocking", true),
        ("blocking-behind-default", true),
        ("blocking-behind-a-record", true),
        ("blocking-behind-a-copy", true),
        ("copy-behind-blocking", true),
        ("blocking-beside-blocking", false),
        ("sync-one-of-two-gpus", false),
    ] {
        if lacks_tools() {
            return;
        }
        assert_eq!(Job::alone("cuda_cases").ask(case), "waiting");
        let why = after(&[case]).why_stuck();
        assert_has(summary(&why), &["kernel hang_guilty", "launched at start_the_hang ("]);
        assert_eq!(summary(&why).contains("by the default stream's order"), is_implicit, "{case}: {why}");
        let edges: Vec<_> = list(&why["waits"]).iter().filter(|edge| edge["via"] == "gpu-stream").collect();
        let is_right = |edge: &&Value| edge["kernel"] == "hang_guilty" && edge["evidence"] == "read";
        assert!(!edges.is_empty() && edges.iter().all(is_right), "{case}: {why}");
    }
}

#[test]
fn kernels_that_share_a_marker_share_the_blame() {
    for case in ["sync-chain", "sync-context-of-chain"].into_iter().filter(|_| !lacks_tools()) {
        assert_has(summary(&after(&[case]).why_stuck()), &["kernel primary (or any of the next 1,"]);
    }
    if !lacks_tools() {
        let job = after(&["open-chain"]);
        let stream = &job.status()["streams"][0];
        assert_eq!(
            [&stream["unmarked"], &stream["pending"], &stream["stalled_ms"]],
            [&json!(true), &json!(2), &json!(0)]
        );
        assert!(!job.why().to_string().contains("primary"));
    }
}

#[test]
fn work_behind_a_wait_that_is_not_followed_is_not_blamed_alone() {
    if lacks_tools() {
        return;
    }
    let status = after(&["wait-as-a-context"]).status();
    let doubted =
        list(&status["streams"]).iter().map(|stream| [&stream["oldest"]["name"], &stream["oldest"]["after_unseen"]]);
    assert_eq!(json!(doubted.collect::<Vec<_>>()), json!([["hang_guilty", null], ["innocent", true]]));
}
