//! `inspect` and `doctor`.

use super::*;

#[test]
fn modules_stacks_and_affinity_are_the_kernels() {
    let scratch = Scratch::new();
    let target = shape(&mut Command::new(scratch.compile(SHAPES, "-s -Wl,--build-id=0xfeedface")), "thread");
    let found = json(&mut stallscope(&["inspect", "--json", &target.pid()]));
    let program = &found["modules"][0];
    let facts = ["name", "build_id", "unwind_data", "symbols"].map(|fact| program[fact].as_str().unwrap());
    assert_eq!(facts, ["shapes", "feedface", ".eh_frame", "exported"]);

    let maps = std::fs::read_to_string(format!("/proc/{}/maps", target.pid())).unwrap();
    assert_eq!(found["regions"].as_array().unwrap().len(), maps.lines().count());
    let stack = |index: usize| {
        let [start, end] = ["start", "end"].map(|edge| found["threads"][index]["stack"][edge].as_u64().unwrap());
        maps.lines().find(|line| line.starts_with(&format!("{start:x}-{end:x} rw-p"))).unwrap()
    };
    assert!(stack(0).ends_with("[stack]") && stack(1) != stack(0));
    assert_eq!(
        found["threads"][1]["affinity"].as_array().unwrap().len().to_string(),
        scratch.shell("env -u OMP_NUM_THREADS nproc").trim()
    );
    assert_eq!(
        (&found["schema"], &found["cpu"]["busy_threads"], &found["warnings"]),
        (&1.into(), &0.into(), &Value::Array(vec![]))
    );
}

#[test]
fn more_busy_threads_than_cores_is_a_warning() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/programs/why/hangs.c", "-w");
    let core = scratch.shell("sed -n 's/Cpus_allowed_list:.\\([0-9]*\\).*/\\1/p' /proc/self/status");
    let target = Target::ready(Command::new("taskset").args(["-c", core.trim()]).arg(program).arg("computing"));
    let text = succeed(&mut stallscope(&["inspect", &target.pid()]));
    assert!(text.contains("warning: busy threads outnumber the cores: 2 against the 1 that"), "{text}");
}

#[test]
fn the_doctor_finds_what_is_denied_and_tells_the_cure() {
    let scratch = Scratch::new();
    let verdicts = |command: &mut Command| {
        let found = json(command.args(["doctor", "--json"]));
        ["sleeping threads", "running threads (perf)", "process_vm_readv"].map(|name| {
            let check = found["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
            assert_eq!(check["cure"].is_null(), check["ok"] == true);
            check["ok"] == true
        })
    };
    assert_eq!(verdicts(&mut Command::new(BINARY)), [true; 3]);
    assert_eq!(
        verdicts(Command::new(scratch.compile("tests/programs/dump/deny.c", "")).arg(BINARY)),
        [true, false, false]
    );
}
