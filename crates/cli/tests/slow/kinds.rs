//! One program for each kind of bottleneck.

use std::path::PathBuf;
use std::process::Command;

use crate::common::*;
use crate::{Case, job, program, python};

macro_rules! cases {
    ($start:expr; $($test:ident: $file:literal,)*) => {
        $(#[test]
        fn $test() {
            $start($file).into_iter().for_each(|case: Case| _ = case.check());
        })*
    };
}

cases! {
    |name| Some(Case::start(name));
    a_back_off: "back_off.py",
    a_back_off_in_an_event_loop: "awaited_back_off.py",
    a_hogged_gil: "gil_hog.py",
    a_gil_that_native_code_keeps: "gil_in_native_code.py",
    a_lock_between_processes: "process_lock.py",
    a_lock_of_pythons: "python_lock.py",
    a_mutex: "convoy.c",
    a_mutex_among_threads_that_hardly_run: "light_convoy.c",
    a_producer_behind_a_queue: "queue_producer.py",
    a_producer_in_another_process: "process_producer.py",
    a_producer_behind_a_condition_variable: "condition.c",
    a_slow_reader: "full_pipe.py",
    a_server: "slow_store.py",
    a_server_that_an_event_loop_awaits: "awaited_store.py",
    two_at_once: "two_at_once.py",
    a_straggler_at_a_barrier: "barrier.py",
    a_straggler_among_threads: "thread_barrier.c",
    too_many_threads: "many_threads.c",
    a_neighbour: "neighbour.py",
    one_computing_thread: "only_computes.py",
    a_computing_pool: "pool_computes.py",
    a_worker_beside_a_sleeping_first_thread: "standing_by.py",
}

cases! {
    |name| (!lacks(sys::cpu::online().len() > 1, "two processors")).then(|| Case::start(name));
    a_wrong_binding: "one_core.c",
}

cases! {
    on_a_disk;
    a_journal: "journal.py",
    major_faults: "paging.py",
}

cases! {
    on_the_simulated_driver;
    a_host_that_waits_for_the_gpu: "gpu_wait.cpp",
    a_gpu_that_waits_for_the_host: "gpu_starved.cpp",
}

#[cfg(feature = "torch-tests")]
cases! {
    |name| Some(on(&tool("torch/bin/python"), name));
    a_straggler: "straggler.py",
    a_changing_straggler: "changing_straggler.py",
    a_straggler_that_its_loader_starves: "starved_rank.py",
    a_starved_loader: "starved_loader.py",
}

pub fn on(interpreter: &std::path::Path, name: &str) -> Case {
    let scratch = Scratch::new();
    Case::of(name, python(interpreter, name).current_dir(scratch.path("")), scratch)
}

fn on_a_disk(name: &str) -> Option<Case> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let kind = succeed(Command::new("stat").args(["-fc", "%T"]).arg(folder.path()));
    // The program keeps its file open, so the folder may go.
    (!lacks(kind.trim() != "tmpfs", "a build folder on a disk"))
        .then(|| Case::of(name, python("python3".as_ref(), name).current_dir(folder.path()), Scratch::new()))
}

fn on_the_simulated_driver(name: &str) -> Option<Case> {
    if job::lacks_tools() {
        return None;
    }
    let (scratch, driver) = (Scratch::new(), job::BUILT.join("libcuda.so.1"));
    job::build(&scratch.path(""), &format!("g++ -std=c++20 -O1 -w $CUDA {:?} {driver:?} -o job", program(name)));
    Some(Case::of(name, job::probed().arg(scratch.path("job")), scratch))
}

/// The collector, the GIL and a plain lock are each found in another way as the versions go.
#[test]
fn in_the_oldest_and_newest_pythons_and_a_stripped_one() {
    for interpreter in [tool("python-3.8/bin/python"), tool("python-3.14/bin/python"), "/usr/bin/python3".into()] {
        if !lacks(interpreter.exists(), "scripts/setup/python.sh") {
            ["collector.py", "gil_hog.py", "python_lock.py"].iter().for_each(|name| _ = on(&interpreter, name).check());
        }
    }
}

struct Cgroup(PathBuf);

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.0);
    }
}

#[test]
fn a_quota() {
    let make = |(parent, file): (&str, &str)| {
        let group = Cgroup(format!("/sys/fs/cgroup/{parent}/stallscope-test-{}", std::process::id()).into());
        std::fs::create_dir(&group.0).ok().filter(|()| group.0.join(file).exists())?;
        std::fs::write(group.0.join(file), "20000").ok().map(|()| group)
    };
    let group = [("cpu", "cpu.cfs_quota_us"), (".", "cpu.max")].into_iter().find_map(make);
    let Some(group) = group else {
        lacks(false, "the right to make a cgroup with a CPU quota");
        return;
    };
    let case = Case::start("throttled.py");
    std::fs::write(group.0.join("cgroup.procs"), case.target.pid()).unwrap();
    case.check();
}
