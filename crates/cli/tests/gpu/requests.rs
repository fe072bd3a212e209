//! Requests at the same time, in any order.

use std::process::Stdio;
use std::time::Duration;

use capture::gpu::{CallLog, MemoryWatch, Probe, Tracer};
use model::gpu::{Action, Call};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::common::*;
use crate::job::*;

fn kinds(job: &Job) -> Vec<String> {
    list(&job.status()["requests"]).iter().map(|request| request["kind"].as_str().unwrap().into()).collect()
}

#[test]
fn a_trace_a_snapshot_a_log_a_dump_and_a_recording_run_together_in_either_order() {
    for (runtime, memory_first) in
        [(Runtime::Cuda, true), (Runtime::OpenCl, false)].into_iter().filter(|_| !lacks_tools())
    {
        let mut job = Job::start(runtime);
        let mut commands = [("trace", "first.json"), ("memory", "memory.json")];
        commands.rotate_left(memory_first.into());
        let clients = commands.map(|(command, file)| Client::start(job.gpu(command).args(["-o", file])));
        job.ask("launch 1 5");
        let log = Client::start(&mut job.gpu("calls"));
        let second = Client::start(job.gpu("trace").args(["--no-stacks", "-o", "second.json"]));
        assert_eq!(kinds(&job), [commands[0].0, commands[1].0, "calls", "trace"]);
        succeed(&mut stallscope(&["dump", &job.pid()]));
        succeed(
            stallscope(&["record", "-p", &job.pid(), "--mode", "wall", "--duration", "100ms", "-o"])
                .arg(job.scratch.path("rec")),
        );
        job.ask("launch 1 7");
        let held = job.number("churn 1 1");
        clients.into_iter().for_each(|client| _ = client.stop());
        job.ask("launch 1 2");
        second.stop();

        assert_eq!(log.stop().matches(" increment grid=").count(), 9);
        let (first, second) = (job.read("first.json"), job.read("second.json"));
        assert_eq!([events(&first, "kernel").len(), events(&second, "kernel").len()], [12, 9]);
        assert!(!list(&first["stallscope"]["stacks"]).is_empty() && list(&second["stallscope"]["stacks"]).is_empty());
        assert_eq!(job.read("memory.json")["live_bytes"], held);
        assert!(kinds(&job).is_empty());
    }
}

#[test]
fn a_request_past_the_limit_is_refused_and_a_killed_client_frees_its_place() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::start(Runtime::Cuda);
    let mut clients: Vec<_> = (0..16).map(|_| Client::start(&mut job.gpu("calls"))).collect();
    assert_has(&fail(&mut job.gpu("memory"), 1), &["already has 16 requests", "gpu status"]);
    clients.pop();
    assert_eq!(kinds(&job).len(), 15);
    job.memory();

    // With no other client to take its place, the probe ends it, and launches are back to their idle cost.
    let idle = job.number("driver-calls");
    let tracer = Client::start(job.gpu("trace").args(["-o", "never.json"]));
    assert_eq!(job.number("driver-calls"), idle + 2);
    drop((tracer, clients));
    wait_until("the trace has ended", || job.number("driver-calls") == idle);
    assert_eq!((idle, job.scratch.path("").read_dir().unwrap().count()), (3, 0));
}

enum Open {
    Trace(Box<Tracer>, bool),
    Calls(CallLog, bool),
    Memory(MemoryWatch),
}

/// `steps` are the numbers of the steps that the job took while the request was open. Each step launches a kernel
/// with its number for a grid, and allocates that many bytes.
fn check(request: Open, steps: &[u32], held: u64) {
    let check_calls = |calls: &[Call], stacks: bool| {
        let launches = calls.iter().filter(|call| call.name == "cuLaunchKernel");
        assert_eq!(launches.map(|call| call.grid[0]).collect::<Vec<_>>(), steps);
        assert!(calls.len() == 2 * steps.len() && calls.iter().all(|call| call.stack.is_some() == stacks));
    };
    match request {
        Open::Trace(mut tracer, stacks) => {
            tracer.stop();
            while !tracer.poll() {
                std::thread::sleep(Duration::from_millis(1));
            }
            let trace = tracer.finish();
            check_calls(&trace.calls, stacks);
            assert_eq!((trace.runs().count(), trace.dropped), (steps.len(), 0));
        }
        Open::Calls(mut log, stacks) => check_calls(&log.poll(), stacks),
        Open::Memory(watch) => {
            let snapshot = watch.finish();
            let events =
                snapshot.history.as_ref().unwrap().events.iter().map(|event| (event.action, event.allocation.bytes));
            assert!(events.eq(steps.iter().map(|&step| (Action::Allocated, step.into()))));
            assert_eq!(snapshot.live_bytes(), held);
        }
    }
}

#[test]
fn a_thousand_interleavings_with_killed_clients_each_follow_their_own_configuration() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::start(Runtime::Cuda);
    let (pid, modules) = (job.pid().parse().unwrap(), Default::default());
    let (mut step, mut held) = (0, 0);
    for seed in 0..1000u128 {
        let mut random =
            TestRng::from_seed(RngAlgorithm::XorShift, &(seed + 1).wrapping_mul(u128::MAX / 0x9e37_79b9).to_le_bytes());
        let mut pick = |choices: usize| (random.next_u64() >> 8) as usize % choices;
        let victim = (pick(3) == 0).then(|| {
            let command: &[&str] = [&["trace", "-o", "never.json"][..], &["memory"], &["calls"]][pick(3)];
            let mut client = job.gpu(command[0]);
            client
                .args(&command[1..])
                .args(["--duration", "10m"])
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap()
        });
        let (mut victim, mut open, mut to_open) = (victim, Vec::<(Open, Vec<u32>)>::new(), 2);
        while to_open > 0 || !open.is_empty() || victim.is_some() {
            match pick(8) {
                0 | 1 if to_open > 0 => {
                    let (probe, stacks) = (Probe::open(pid, &modules).unwrap(), pick(2) == 0);
                    let request = match pick(3) {
                        0 => Open::Trace(
                            Tracer::start(probe, Duration::ZERO, Duration::from_secs(600), stacks).unwrap().into(),
                            stacks,
                        ),
                        1 => Open::Calls(CallLog::start(probe, None, stacks).unwrap(), stacks),
                        _ => Open::Memory(MemoryWatch::start(probe, true).unwrap()),
                    };
                    open.push((request, Vec::new()));
                    to_open -= 1;
                }
                2 if !open.is_empty() => {
                    let (request, steps) = open.swap_remove(pick(open.len()));
                    check(request, &steps, held);
                }
                3 if to_open == 0 => {
                    if let Some(mut victim) = victim.take() {
                        std::thread::sleep(Duration::from_micros(pick(8000) as u64));
                        victim.kill().and_then(|()| victim.wait()).unwrap();
                    }
                }
                4 => {
                    step += 1;
                    held = job.number(&format!("numbered {step}"));
                    open.iter_mut().for_each(|(_, steps)| steps.push(step));
                }
                _ => {}
            }
        }
    }
    assert!(kinds(&job).is_empty());
    job.end();
}

#[test]
fn kinetos_request_files_are_honoured_or_their_keys_named() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::start(Runtime::Cuda);
    job.ask("busy");
    let request = |command: &str, text: &str| {
        std::fs::write(job.scratch.path("request"), text).unwrap();
        fail(job.gpu(command).args(["--config", "request"]), 0)
    };
    let start_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() + 500;
    let text =
        format!("PROFILE_START_TIME={start_ms}\r\nACTIVITIES_DURATION_MSECS=150\r\nACTIVITIES_LOG_FILE=t.json\r\n");
    let errors = request("trace", &(text + "PROFILE_WITH_FLOPS=true\r\nPROFILE_PROFILE_MEMORY=true\r\n"));
    assert_has(&errors, &["cannot honour PROFILE_WITH_FLOPS", "wrote t.memory.pickle"]);
    let trace = job.read("t.json");
    let started_ms =
        trace["baseTimeNanoseconds"].as_f64().unwrap() / 1e6 + trace["stallscope"]["start_us"].as_f64().unwrap() / 1e3;
    assert!(trace["stallscope"]["duration_us"] == 150_000 && started_ms >= start_ms as f64 - 1.0);

    for command in ["trace", "memory"] {
        request(
            command,
            &format!("PROFILE_MEMORY=true\nPROFILE_MEMORY_DURATION_MSECS=50\nACTIVITIES_LOG_FILE={command}.json"),
        );
        assert!(list(&job.read(&format!("{command}.json"))["history"]).iter().all(|event| event["bytes"] == 1000));
    }
    assert_has(&fail(&mut job.gpu("trace"), 2), &["-o FILE"]);
}
