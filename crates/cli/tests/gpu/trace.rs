//! `gpu trace` and `gpu calls`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::common::*;
use crate::job::*;

fn end(event: &Value) -> f64 {
    event["ts"].as_f64().unwrap() + event["dur"].as_f64().unwrap()
}

#[test]
fn every_launch_of_eight_threads_appears_exactly_once() {
    for (runtime, each) in [(Runtime::Cuda, 500), (Runtime::OpenCl, 60)].into_iter().filter(|_| !lacks_tools()) {
        let mut job = Job::start(runtime);
        // Work from before a trace is no part of it, and a job can be traced again.
        for _ in 0..2 {
            job.ask("launch 1 3");
            let (trace, summary) = job.traced(|job| assert_eq!(job.number(&format!("launch 8 {each}")), 8 * each));
            let kernels = events(&trace, "kernel");
            let grids: BTreeSet<_> = kernels.iter().map(|kernel| kernel["args"]["grid"].to_string()).collect();
            let expected =
                (1..=8).flat_map(|thread| (1..=each).map(move |index| json!([thread, index, 1]).to_string()));
            assert_eq!((kernels.len() as u64, grids), (8 * each, expected.collect()), "{runtime:?}");
            assert_eq!((&trace["stallscope"]["dropped"], &trace["stallscope"]["untracked"]), (&json!(0), &json!(0)));
            assert_has(&summary, &[&format!("{} kernels", 8 * each), "increment", "Idle gaps", "from launch_many"]);

            let calls =
                events(&trace, "cuda_runtime").into_iter().map(|call| (call["args"]["correlation"].as_u64(), call));
            let calls: BTreeMap<_, _> = calls.collect();
            let mut threads = BTreeSet::new();
            for kernel in &kernels {
                let call = calls[&kernel["args"]["correlation"].as_u64()];
                assert!(
                    call["ts"].as_f64() <= kernel["ts"].as_f64() && kernel["args"]["untimed"].is_null(),
                    "{kernel}"
                );
                assert_eq!(
                    (&kernel["name"], functions(stack_of(&trace, call))[0]),
                    (&json!("increment"), "launch_many")
                );
                threads.insert((call["tid"].to_string(), kernel["args"]["grid"][0].to_string()));
            }
            assert_eq!(threads.len(), 8);
            // Four streams, the default one and each thread's own; or three queues.
            let streams: BTreeSet<_> =
                kernels.iter().map(|kernel| kernel["args"]["stream"].as_u64().unwrap()).collect();
            assert_eq!(streams.len(), if runtime == Runtime::Cuda { 13 } else { 3 });
        }
        job.end();
    }
}

#[test]
fn kernels_have_their_names_times_and_order() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::start(Runtime::Cuda);
    let (trace, summary) = job.traced(|job| _ = job.ask("steps 5 3000"));
    let kernels = events(&trace, "kernel");
    assert_eq!(names(kernels.clone()), ["gemm_3000us", "relu_5us", "ncclDevKernel_AllReduce_200us"].repeat(5));
    assert!(kernels.windows(2).all(|pair| end(pair[0]) <= pair[1]["ts"].as_f64().unwrap() + 0.01));
    // A thread that loses its processor between two events makes a kernel seem longer, but never shorter.
    assert!(kernels.iter().step_by(3).all(|gemm| gemm["dur"].as_f64() > Some(2900.0)));
    let short = kernels.iter().filter(|kernel| kernel["dur"].as_f64() < Some(99.0)).collect::<Vec<_>>();
    assert!(!short.is_empty() && short.iter().all(|kernel| kernel["args"]["approximate"] == true));
    assert_has(&summary, &["15 kernels", "gemm_3000us  from step (cuda_job.cpp:"]);

    let folded = succeed(stallscope(&["report", "--format", "folded"]).arg(job.scratch.path("trace.json")));
    let line = folded.lines().find(|line| line.contains(";step;gemm_3000us ")).unwrap();
    assert!(line.starts_with("GPU 0 stream 1;_start;"), "{line}");
    let total: f64 = kernels.iter().step_by(3).map(|gemm| gemm["dur"].as_f64().unwrap() * 1e3).sum();
    assert_eq!(line.rsplit(' ').next(), Some(&*total.round().to_string()));
}

#[test]
fn calls_show_their_arguments_by_version_and_errors() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::start(Runtime::Cuda);
    let log = job.logged(|job| _ = [job.ask("assorted"), job.ask("launch 1 1")]);
    assert_has(
        &log,
        &[
            "cuMemsetD32Async bytes=16 stream=1",
            "cuMemcpy2DAsync bytes=150 stream=1",
            "cuMemcpy3DAsync bytes=42 stream=1",
            "cuMemcpyBatchAsync bytes=123 stream=1",
            "cuMemcpyBatchAsync bytes=100 stream=1",
            "cuMemsetD32Async bytes=8 stream=1",
            "cuStreamSynchronize stream=1",
            "cuLaunchKernel wide grid=(1,1,1) block=(2048,1,1) shared=0 stream=2 error=1",
            "cuLaunchKernel increment grid=(1,1,1) block=(32,2,1) shared=48 stream=3",
            "from launch_many (cuda_job.cpp:",
        ],
    );
    let unknown = job.status()["unknown_entry_points"].clone();
    let unknown_to_us = [("cuLaunchTeleport", 13000), ("cuMemAlloc", 2000), ("cuMemsetD8Async", 99000)];
    assert_eq!(unknown, json!(unknown_to_us.map(|(name, version)| json!({"name": name, "version": version}))));
}

#[test]
fn a_capture_survives_the_poller_and_its_graph_runs_once() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::start(Runtime::Cuda);
    assert_eq!(job.number("capture"), 11);
    let (trace, _) = job.traced(|job| assert_eq!(job.number("capture"), 11));
    let kernels = names(events(&trace, "kernel"));
    let count = |name| kernels.iter().filter(|found| **found == name).count();
    assert_eq!([count("captured_300us"), count("CUDA graph"), count("beside")], [0, 1, 10]);
    assert_eq!(events(&trace, "cuda_driver").iter().filter(|call| call["args"]["captured"] == true).count(), 10);
}

#[test]
fn a_trace_names_what_never_ended_and_outlives_its_process() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::start(Runtime::Cuda);
    let (trace, summary) = job.traced(|job| _ = job.ask("hang"));
    assert_eq!(names(events(&trace, "kernel")), ["before"]);
    assert_has(&summary, &["Not seen to end: 3, first hang_kernel on stream 1"]);

    job.ask("release");
    let client = Client::start(job.gpu("trace").args(["--log-file", "last.json"]));
    job.ask("steps 2 100");
    job.end();
    client.wait();
    let trace = job.read("last.json");
    assert_eq!(events(&trace, "kernel").len(), 6);
    assert_eq!(functions(stack_of(&trace, events(&trace, "kernel")[0]))[0], "step");
}

#[test]
fn what_a_slow_client_misses_is_counted() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::start(Runtime::Cuda);
    let probe = capture::gpu::Probe::open(job.pid().parse().unwrap(), &Default::default()).unwrap();
    let mut log = capture::gpu::CallLog::start(probe, None, false).unwrap();
    job.ask("flood 70000");
    assert_eq!((log.poll().len(), log.dropped()), (1 << 17, 140_000 - (1 << 17)));
}

#[test]
fn the_legacy_runtime_launches_once_by_either_route() {
    if lacks_tools() {
        return;
    }
    let scratch = Scratch::new();
    let driver = BUILT.join("libcuda.so.1");
    let script = format!(
        r#"gcc -shared -fPIC -DRUNTIME $CUDA "$HERE/legacy.c" {0:?} -o libcudart.so.8
           gcc -rdynamic $CUDA "$HERE/legacy.c" "$PWD/libcudart.so.8" {0:?} -o legacy"#,
        driver
    );
    build(&scratch.path(""), &script);
    let mut job = Job::of(probed().arg(scratch.path("legacy")));
    let launch_both = |job: &mut Job| assert_eq!([job.ask("16"), job.ask("0")], ["0", "0"]);
    let log = job.logged(launch_both);
    assert_has(
        &log,
        &["cudaConfigureCall", "cudaSetupArgument", "cudaLaunch saxpy grid=(2,3,4) block=(5,6,7) shared=16"],
    );
    let (trace, _) = job.traced(launch_both);
    assert_eq!(names(events(&trace, "kernel")), ["saxpy", "saxpy"]);
}

#[test]
fn a_private_stream_takes_the_default_streams_work_only_when_asked() {
    for (flags, on_default, description) in
        [(&[][..], 10, "CUDA default stream"), (&["--private-stream"], 0, "CUDA private stream")]
    {
        if lacks_tools() {
            return;
        }
        let mut job = Job::of(probed().args(flags).arg(Runtime::Cuda.program()));
        // Of 28 launches, 12 name no stream, and 2 of those go by the per-thread flavour.
        assert_eq!((job.number("launch 1 28"), job.number("default-launches")), (28, on_default));
        assert!(list(&job.status()["streams"]).iter().any(|stream| stream["description"] == description));
    }
}

#[test]
fn a_tree_gives_each_process_a_file_or_an_error() {
    if lacks_tools() {
        return;
    }
    let script = r#"for rank in 0 1; do (echo busy; exec sleep 600) | RANK=$rank "$0" & done
                    (echo busy; exec sleep 600) | LD_PRELOAD= "$0" & wait"#;
    let mut job = Job::of(probed().args(["sh", "-c", script]).arg(Runtime::Cuda.program()));
    (1..6).for_each(|_| _ = job.target.line());
    assert_has(&fail(&mut job.gpu("status"), 1), &["these under it do", "--tree"]);
    let errors = fail(job.gpu("trace").args(["--tree", "--duration-ms", "300", "--log-file", "t.json"]), 3);
    assert_has(&errors, &["does not have the GPU probe"]);
    let files = job.scratch.path("").read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let ranks = files.map(|name| {
        let trace = job.read(&name);
        assert_eq!(name, format!("t_{}.json", trace["stallscope"]["process"]["pid"]));
        trace["distributedInfo"]["rank"].as_u64().unwrap()
    });
    assert_eq!(ranks.collect::<BTreeSet<_>>(), BTreeSet::from([0, 1]));
}
