//! Other people's programs and libraries, unmodified.

use std::io::BufRead;

use serde_json::{Value, json};

use crate::common::*;
use crate::job::*;

fn python_frames(holder: &Value) -> Vec<(String, String, u64)> {
    let frames = list(&holder["frames"]).iter().filter(|frame| frame["kind"] == "python");
    let text = |value: &Value| value.as_str().unwrap().rsplit('/').next().unwrap().to_owned();
    frames.map(|frame| (text(&frame["function"]), text(&frame["file"]), frame["line"].as_u64().unwrap())).collect()
}

/// Each client allocates 4096 bytes and launches `saxpy` three times.
fn check_client(job: &mut Job) -> Value {
    let (trace, _) = job.traced(|job| assert_eq!(job.ask(""), "0"));
    let kernels = events(&trace, "kernel");
    assert_eq!(kernels.len(), 3);
    for kernel in kernels {
        assert_has(kernel["name"].as_str().unwrap(), &["saxpy"]);
        assert_eq!([&kernel["args"]["grid"], &kernel["args"]["block"]], [&json!([4, 1, 1]), &json!([64, 1, 1])]);
    }
    assert_eq!(job.memory()["live_bytes"], 4096);
    trace
}

#[test]
fn cuda_bindings_numba_and_pyopencl_are_followed_to_their_python_lines() {
    let launches =
        [("bindings", "cu.cuLaunchKernel(kernel, 4"), ("numba", "saxpy[4, 64]"), ("pyopencl", "saxpy(queue")];
    for (client, launch) in launches.into_iter().filter(|_| !lacks_tools()) {
        let mut job = Job::of(probed().args(python("gpu", "clients.py")).arg(client).env("PYTHONWARNINGS", "ignore"));
        let trace = check_client(&mut job);
        assert_eq!(
            events(&trace, "kernel")[0]["args"]["site"],
            format!("work (clients.py:{})", line_of("clients.py", launch))
        );
        assert!(python_frames(&job.memory()["allocations"][0]).iter().any(|frame| frame.0 == "work"));
        job.end();
    }
}

#[test]
fn cudarc_is_followed() {
    if lacks_tools() {
        return;
    }
    let arguments = ["--ignored", "--exact", "clients::cudarc_program", "--nocapture", "--quiet"];
    let mut job = Job::of(probed().arg(std::env::current_exe().unwrap()).args(arguments).env("IS_CUDARC_PROGRAM", "1"));
    while job.target.line() != "ready" {}
    check_client(&mut job);
}

#[test]
#[ignore = "the program that another test runs"]
#[allow(unsafe_code)]
fn cudarc_program() {
    use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
    if std::env::var_os("IS_CUDARC_PROGRAM").is_none() {
        return;
    }
    let context = CudaContext::new(0).unwrap();
    let (stream, mut kept) = (context.new_stream().unwrap(), Vec::new());
    let kernel = context.load_module("ptx".into()).unwrap().load_function("saxpy").unwrap();
    println!("ready");
    for _ in std::io::stdin().lock().lines() {
        let mut values = stream.alloc_zeros::<f32>(1024).unwrap();
        let config = LaunchConfig { grid_dim: (4, 1, 1), block_dim: (64, 1, 1), shared_mem_bytes: 0 };
        for _ in 0..3 {
            // SAFETY: the simulated driver runs no kernel.
            unsafe { stream.launch_builder(&kernel).arg(&mut values).launch(config) }.unwrap();
        }
        stream.synchronize().unwrap();
        kept.push(values);
        println!("0");
    }
}

#[test]
fn clpeak_is_followed_from_before_its_first_call() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::of(
        probed()
            .args(["sh", "-c", "echo; read line; exec clpeak --kernel-latency >&2"])
            .stderr(std::process::Stdio::null()),
    );
    let mut client = job.gpu("trace");
    let client = client.args(["--duration", "10m", "-o", "t.json"]).stdout(std::process::Stdio::null()).spawn();
    job.tell("");
    wait_until("it has run a hundred kernels", || {
        let output = job.gpu("status").arg("--json").output().unwrap();
        let status: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        status["streams"][0]["finished"].as_u64() > Some(100) || job.target.child.try_wait().unwrap().is_some()
    });
    let mut client = client.unwrap();
    signal("INT", &client.id().to_string());
    assert!(client.wait().unwrap().success());
    let trace = job.read("t.json");
    let kernels = events(&trace, "kernel");
    assert!(!kernels.is_empty() && names(kernels).iter().all(|name| name.starts_with("global_bandwidth")));
}

#[test]
fn nvidias_own_runtimes_reach_the_driver_through_the_probe() {
    for runtime in ["nvidia/cuda_runtime/lib/libcudart.so.12", "nvidia/cu13/lib/libcudart.so.13"] {
        if lacks_tools() {
            return;
        }
        let ([python, script], runtime) = (python("gpu", "clients.py"), package("gpu", runtime));
        let mut bare = std::process::Command::new(&python);
        let expected = Job::of(with_driver(&mut bare).arg(&script).arg("cudart").arg(&runtime)).ask("");
        let mut job = Job::of(probed().args([python, script]).arg("cudart").arg(runtime));
        assert_eq!(job.ask(""), expected);

        // The driver's thread is listed only if the runtime's `cuInit` came through us.
        let mut probe = capture::gpu::Probe::open(job.pid().parse().unwrap(), &Default::default()).unwrap();
        wait_until("the driver's thread is listed", || {
            probe.runtime_threads().iter().any(|thread| &*thread.1 == "libcuda.so.1")
        });
        let unknown = probe.status(0).unknown_entry_points;
        let is_intercepted = |name: &str| probe::shared::calls::ENTRIES.iter().any(|entry| entry.name() == name);
        let missed: Vec<_> = unknown.iter().filter(|entry| is_intercepted(&entry.name)).collect();
        assert!(unknown.len() > 100 && missed.is_empty(), "{missed:?}");
    }
}

#[test]
fn python_frames_are_right_on_every_version() {
    for version in ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"] {
        let [python, script] = python(&format!("python-{version}"), "clients.py");
        if lacks_tools() || lacks(python.exists(), &format!("Python {version}")) {
            continue;
        }
        let mut job = Job::of(probed().args([python, script]).arg("plain"));
        assert_eq!(job.ask(""), "0");
        let at = |function: &str, mark| (function.into(), "clients.py".into(), line_of("clients.py", mark) as u64);
        let (main, allocate) = (at("<module>", "line: main"), at("größe", "line: allocate"));
        let oldest = &job.status()["streams"][0]["oldest"];
        assert_eq!(python_frames(oldest), [at("work", "line: launch"), main.clone()], "{version}");

        let memory = job.memory();
        let of_size = |bytes: u64| list(&memory["allocations"]).iter().find(|found| found["bytes"] == bytes).unwrap();
        assert_eq!(python_frames(of_size(100)), [allocate, at("work", "line: map"), main], "{version}");
        let order = functions(of_size(100));
        let place =
            |name| order.iter().position(|found| *found == name).unwrap_or_else(|| panic!("{version}: {order:?}"));
        assert!(place("ffi_call") < place("größe") && place("<module>") < place("_start"), "{version}: {order:?}");
        for size in 1..4 {
            assert_eq!(
                python_frames(of_size(size))[1],
                ("<module>".into(), format!("made{size}.py"), size + 1),
                "{version}"
            );
        }
    }
}

#[test]
fn a_child_forked_before_the_first_real_call_has_its_own_probe() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::of(probed().args(python("gpu", "clients.py")).arg("forking"));
    job.ask("");
    let child = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.pid())).unwrap();
    assert_eq!(json(&mut stallscope(&["gpu", "memory", "--json", child.trim()]))["live_bytes"], 106);
    // So the parent stands for it.
    assert_eq!(job.memory()["live_bytes"], 106);
}
