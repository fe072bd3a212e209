//! Our files in other people's readers, and old files in ours.

use std::process::Command;

use crate::common::*;
use crate::job::*;

#[test]
fn ranks_stay_apart_in_holistic_trace_analysis_and_report_names_the_straggler() {
    if lacks_tools() {
        return;
    }
    let folder = Scratch::new();
    let files = [(0, 2000), (1, 60_000), (2, 2000)].map(|(rank, micros)| {
        let mut job =
            Job::of(probed().arg(Runtime::Cuda.program()).env("RANK", rank.to_string()).env("WORLD_SIZE", "3"));
        job.traced(|job| _ = [job.ask(&format!("steps {} {micros}", rank + 4)), job.ask("assorted")]);
        let file = folder.path(&format!("{rank}.json"));
        std::fs::copy(job.scratch.path("trace.json"), &file).unwrap();
        file
    });
    let [python, script] = python("gpu", "read_traces.py");
    assert_eq!(
        succeed(Command::new(python).arg(script).arg(folder.path(""))).lines().last(),
        Some("{0: 12, 1: 15, 2: 18}")
    );
    assert_has(&succeed(stallscope(&["report"]).args(files)).to_lowercase(), &["rank 1", "straggler", "gemm_60000us"]);
}

#[test]
fn files_of_every_version_still_open() {
    let sample = |name: &str| repository("tests/samples").join(name);
    let folded = |name| succeed(stallscope(&["report", "--format", "folded"]).arg(sample(name)));
    assert_has(&folded("gpu-trace-1.json"), &[";step;gemm_3000us 3"]);
    assert_has(&folded("gpu-memory-1.json"), &[";leak;take 3000\n"]);
    let memory = json(stallscope(&["gpu", "memory", "--json"]).arg(sample("failed-allocation-1.gpumem")));
    assert_eq!(
        [&memory["live_bytes"], &memory["failures"][0]["bytes"], &memory["process"]["rank"]],
        [3000, 1u64 << 40, 5]
    );
    assert_eq!([&memory["devices"][0]["peak_reserved_bytes"], &memory["allocations"][2]["bytes"]], [3000, 1000]);
}

#[test]
fn damaged_files_are_refused_or_read_and_never_crash() {
    let scratch = Scratch::new();
    let report = |bytes: &[u8]| {
        std::fs::write(scratch.path("file"), bytes).unwrap();
        fail(stallscope(&["report"]).arg(scratch.path("file")), 1)
    };
    let sample = |name: &str| std::fs::read(repository("tests/samples").join(name)).unwrap();
    let kept = sample("failed-allocation-1.gpumem");
    assert_has(&report(&kept[..kept.len() - 1]), &["cut short"]);
    assert_has(&report(&sample("gpu-trace-1.json")[..500]), &["cut short"]);
    assert_has(&report(br#"{"schema": 2, "allocations": []}"#), &["newer stallscope"]);
    assert_has(&report(br#"{"threads": []}"#), &["neither a GPU trace"]);

    for at in (16..kept.len()).step_by(8).filter(|&at| at < 200 || kept[at..at + 8] != [0; 8]) {
        let mut damaged = kept.clone();
        damaged[at..at + 8].fill(0xff);
        if let Ok(snapshot) = capture::gpu::open_failure_snapshot(&damaged[..]) {
            let out = &mut std::io::sink();
            let writers =
                [report::gpu::memory::write, report::gpu::memory_json::write, report::gpu::torch_snapshot::write];
            writers.iter().for_each(|write| write(out, &snapshot).unwrap());
        }
    }
}

#[test]
fn calls_and_traces_come_as_json_and_a_trace_gzipped() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::start(Runtime::Cuda);
    let log = Client::start(job.gpu("calls").arg("--json"));
    let tracer = Client::start(job.gpu("trace").args(["--json", "-o", "t.json.gz"]));
    job.ask("launch 1 5");
    let parse = |line: &str| serde_json::from_str::<serde_json::Value>(line).unwrap();
    let summary = parse(tracer.stop().lines().next().unwrap());
    let increment = list(&summary["kernels"]).iter().find(|kernel| kernel["name"] == "increment").unwrap();
    assert_eq!([&summary["schema"], &increment["runs"]], [1, 5]);
    let text = log.stop();
    let calls = text.lines().filter(|line| line.starts_with('{')).map(parse);
    assert_eq!(
        calls.filter(|call| call["schema"] == 1 && call["subject"] == "increment" && call["grid"].is_array()).count(),
        5
    );
    job.scratch.shell("gunzip t.json.gz");
    assert_eq!(events(&job.read("t.json"), "kernel").len(), 5);
}
