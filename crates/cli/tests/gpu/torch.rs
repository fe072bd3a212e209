//! PyTorch's real allocator over a stand-in runtime, and its viewer.

use std::process::Command;

use serde_json::{Value, json};

use crate::common::*;
use crate::job::*;

fn allocator(flags: &str) -> Job {
    let (folder, torch) = (Scratch::new(), package("torch", "torch"));
    let (runtime, driver) = (package("torch", "nvidia/cu13/include"), BUILT.join("libcuda.so.1"));
    // Every function that the allocator imports and the stand-in lacks returns an error.
    let script = format!(
        r#"nm -D --undefined-only {torch:?}/lib/libc10_cuda.so | sed -n 's/.* \(cuda[A-Za-z]*\)@.*/__attribute__((weak)) int \1() {{ return 801; }}/p' >rest.c
           echo 'libcudart.so.13 {{ global: cuda*; }};' >versions
           gcc -shared -fPIC $CUDA "$HERE/runtime.c" rest.c {driver:?} -Wl,--version-script=versions,-soname,libcudart.so.13 -o libcudart.so.13
           g++ -std=c++17 -O1 -g -pthread {flags} -I{torch:?}/include -I{runtime:?} -I{crt:?} "$HERE/allocator.cpp" -o allocator \
             -Wl,--no-as-needed libcudart.so.13 {driver:?} -L{torch:?}/lib -lc10_cuda -lc10 -Wl,-rpath,"$PWD":{torch:?}/lib"#,
        crt = package("torch", "triton/backends/nvidia/include"),
    );
    build(&folder.path(""), &script);
    let job = Job::of(probed().arg(folder.path("allocator")));
    Job { scratch: folder, ..job }
}

#[test]
fn the_ledger_equals_the_allocators_counters_and_its_viewer_draws_them() {
    let mut job = allocator("");
    job.ask("churn");
    let client = Client::start(job.gpu("memory").args(["-o", "history.pickle"]));
    let counters: Value = serde_json::from_str(&job.ask("churn")).unwrap();
    client.stop();
    let memory = job.memory();
    let device = &memory["devices"][0];
    let ours = json!({
        "allocated": memory["live_bytes"], "peak": device["peak_tensor_bytes"], "reserved": device["reserved_bytes"],
        "tensors": list(&memory["allocations"]).len(), "segments": list(&memory["segments"]).len(),
        "largest_gap": device["largest_free_gap_bytes"],
    });
    assert_eq!(ours, counters);
    assert!(list(&memory["allocations"]).iter().all(|tensor| functions(tensor).contains(&"churn")));

    succeed(job.gpu("memory").args(["-o", "now.pickle"]));
    for name in ["history.pickle", "now.pickle"] {
        let [python, script] = python("torch", "read_pickle.py");
        let seen: Value = json(Command::new(python).arg(script).arg(job.scratch.path(name)));
        assert_eq!([&seen["allocated"], &seen["reserved"]], [&counters["allocated"], &counters["reserved"]]);
    }
    assert_eq!(job.ask("too-much"), "out of memory");
    assert_eq!(job.memory()["failures"][0]["kind"], "tensor");
}

#[test]
fn without_the_hook_segments_are_shown_and_that_is_said() {
    let mut job = allocator("-DHIDE_HOOK -rdynamic");
    let counters: Value = serde_json::from_str(&job.ask("churn")).unwrap();
    let memory = job.memory();
    assert_eq!(memory["live_bytes"], counters["reserved"]);
    assert_has(memory["notices"][0].as_str().unwrap(), &["does not report its tensors"]);
}
