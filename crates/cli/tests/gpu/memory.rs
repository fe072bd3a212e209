//! `gpu memory`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::common::*;
use crate::job::*;

fn bytes(item: &Value) -> u64 {
    item["bytes"].as_u64().unwrap()
}

#[test]
fn the_ledger_equals_the_programs_own_count_under_eight_threads() {
    let cuda = ["managed", "pinned", "pitched", "plain", "pooled", "virtual"];
    for (runtime, kinds) in [(Runtime::Cuda, &cuda[..]), (Runtime::OpenCl, &["buffer", "svm"])] {
        if lacks_tools() {
            return;
        }
        let mut job = Job::start(runtime);
        let held = job.number("churn 8 1000");
        let mut memory = Value::Null;
        wait_until("every queued free is seen to end", || {
            memory = job.memory();
            list(&memory["allocations"]).iter().all(|allocation| allocation["awaiting_free"].is_null())
        });
        let allocations = list(&memory["allocations"]);
        assert_eq!(
            (memory["live_bytes"].as_u64(), allocations.iter().map(bytes).sum()),
            (Some(held), held),
            "{runtime:?}"
        );
        let found: BTreeSet<_> = allocations.iter().map(|allocation| allocation["kind"].as_str().unwrap()).collect();
        assert_eq!(Vec::from_iter(found), kinds);
        assert!(
            allocations
                .iter()
                .all(|allocation| functions(allocation)[0] == "take" && allocation["truncated"].is_null())
        );
        assert!(memory["peak_bytes"].as_u64() >= Some(held));
    }
}

#[test]
fn a_free_on_a_stream_completes_when_the_stream_gets_there() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::start(Runtime::Cuda);
    job.ask("hang");
    // The second takes the address of the first, whose free is still queued.
    job.ask("free-on-stream 4000");
    job.ask("leak 1 4001");
    let memory = job.memory();
    let states: BTreeSet<_> =
        list(&memory["allocations"]).iter().map(|found| (bytes(found), found["awaiting_free"] == true)).collect();
    assert_eq!(states, BTreeSet::from([(4000, true), (4001, false)]));
    job.ask("release");
    wait_until("the free completes", || job.memory()["live_bytes"] == 4001);
}

#[test]
fn a_snapshot_of_a_changing_ledger_is_of_one_moment() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::start(Runtime::Cuda);
    job.ask("leak 50000 8");
    job.ask("busy");
    let (pid, modules) = (job.pid().parse().unwrap(), Default::default());
    let open = || capture::gpu::Probe::open(pid, &modules).unwrap();
    let live_bytes = || capture::gpu::MemoryWatch::start(open(), false).unwrap().finish().live_bytes();
    wait_until("the thread holds a block", || live_bytes() > 400_000);
    (0..10).for_each(|_| assert!(matches!(live_bytes(), 401_000 | 402_000)));
}

#[test]
fn a_watch_tells_what_grew_and_report_compares_snapshots() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::start(Runtime::Cuda);
    let before = job.number("churn 1 50");
    succeed(job.gpu("memory").args(["-o", "before.json"]));
    let client = Client::start(job.gpu("memory").args(["-o", "after.json"]));
    job.ask("launch 1 1");
    job.ask("leak 3 1048576");
    assert_has(&client.stop(), &["What grew", "+3.0 MiB, +3 allocations", "leak (cuda_job.cpp:"]);
    let after = job.read("after.json");
    let actions: Vec<_> =
        list(&after["history"]).iter().map(|event| (event["action"].as_str().unwrap(), bytes(event))).collect();
    assert_eq!(actions[..3], [("allocated", 4), ("freed", 4), ("allocated", 1 << 20)]);
    assert_eq!((list(&after["growth"]).len(), bytes(&after["growth"][0])), (1, 3 << 20));

    let report =
        |arguments: &[&str]| succeed(stallscope(&["report"]).args(arguments).current_dir(job.scratch.path("")));
    let folded = report(&["after.json", "--format", "folded"]);
    assert_has(&folded, &[";leak;take 3145728\n"]);
    let total: u64 = folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum();
    assert_eq!(total, before + (3 << 20));
    assert_has(&report(&["after.json", "--base", "before.json"]), &["leak", "3.0 MiB"]);
}

#[test]
fn a_failed_allocation_leaves_one_snapshot_and_says_where() {
    for (runtime, error) in [(Runtime::Cuda, "2"), (Runtime::OpenCl, "-61")].into_iter().filter(|_| !lacks_tools()) {
        let folder = Scratch::new();
        let mut command = probed();
        command.arg("--oom-dir").arg(folder.path("")).arg(runtime.program()).stderr(std::process::Stdio::piped());
        let mut job = Job::of(&mut command);
        let held = job.number("churn 1 40");
        job.memory();
        assert_eq!(job.ask("too-much"), error);
        // What happens afterwards is not in it.
        job.ask("churn 2 40");
        let shown = job.status()["failure_snapshot"].clone();
        job.end();

        let said = std::io::read_to_string(job.target.child.stderr.take().unwrap()).unwrap();
        let path = said.trim_end().rsplit(' ').next().unwrap();
        assert_eq!((shown, folder.path("").read_dir().unwrap().count()), (json!(path), 1));
        let memory = json(&mut stallscope(&["gpu", "memory", "--json", path]));
        assert_eq!([&memory["live_bytes"], &memory["failure_count"]], [held, 1]);
        assert_eq!(functions(&memory["allocations"][0])[0], "take");
        assert_has(
            &succeed(&mut stallscope(&["gpu", "memory", path])),
            &["An allocation of 1.0 ", "failed", "Who holds it"],
        );
        assert_has(&succeed(&mut stallscope(&["report", path])), &["take"]);
    }
}

#[test]
fn allocations_past_the_ledgers_limit_are_counted() {
    if lacks_tools() {
        return;
    }
    let mut job = Job::start(Runtime::Cuda);
    job.ask(&format!("leak {} 16", probe::shared::MAX_ALLOCATIONS + 5));
    let output = job.gpu("memory").output().unwrap();
    assert_has(&stdout(&output), &["32.0 MiB in 2097152 allocations"]);
    assert_has(&stderr(&output), &["5 more, of 80 bytes"]);
}
