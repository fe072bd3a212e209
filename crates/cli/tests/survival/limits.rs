//! More processes, threads and descriptors than the limit on open files.

use super::*;

fn limited(scratch: &Scratch, limit: usize, arguments: &str) -> Output {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit -n {limit} && exec \"$0\" {arguments}"), BINARY]);
    shell.env_remove("DEBUGINFOD_URLS").current_dir(scratch.path("")).output().unwrap()
}

/// With the line that it printed.
fn crowd(scratch: &Scratch, kind: &str, count: usize) -> (Target, String) {
    let mut job = Target::spawn(Command::new(scratch.compile(CROWDS, "-w -O1")).args([kind, &count.to_string()]));
    let line = job.line();
    (job, line)
}

#[test]
fn a_deadlock_in_the_last_of_400_processes_is_found_under_any_usual_limit() {
    let scratch = Scratch::new();
    let (job, last) = crowd(&scratch, "processes", 400);
    for limit in [1024, 256] {
        let output = limited(&scratch, limit, &format!("why --json {}", job.pid()));
        assert_ends(&output, 0, "deadlock");
        assert_eq!(parsed(&output)["culprits"][0]["pid"].to_string(), last);

        let output = limited(&scratch, limit, &format!("dump --tree --json {}", job.pid()));
        let dump = parsed(&output);
        let whole = dump["processes"].as_array().unwrap().iter().filter(|it| it["threads"][0]["end"] == "complete");
        assert_eq!((output.status.code(), whole.count()), (Some(0), 401), "{}", stderr(&output));
    }
}

#[test]
fn under_a_limit_too_low_to_work_in_nothing_is_passed_off_as_whole() {
    let scratch = Scratch::new();
    let (job, _) = crowd(&scratch, "processes", 3);
    let mut statuses = Vec::new();
    for limit in [4, 5, 6, 7, 8, 32] {
        let output = limited(&scratch, limit, &format!("dump --tree --json {}", job.pid()));
        match output.status.code() {
            Some(0) => assert_eq!(stdout(&output).matches("\"main\"").count(), 4, "{limit}: {}", stdout(&output)),
            Some(1 | 3) => assert!(stderr(&output).contains(&format!("limit of {limit};")), "{}", stderr(&output)),
            _ => panic!("{limit}: {output:?}"),
        }
        statuses.push(output.status.success());
    }
    assert_eq!((statuses.first(), statuses.last()), (Some(&false), Some(&true)));
}

#[test]
fn wall_time_of_2000_threads_or_600_processes_is_recorded_without_a_pause_or_else_the_limit_is_named() {
    for (kind, count) in [("threads", 2000), ("processes", 600)] {
        let scratch = Scratch::new();
        let (job, _) = crowd(&scratch, kind, count);
        let record = |limit, method| {
            limited(
                &scratch,
                limit,
                &format!("record -fo out.data --mode wall --duration 2 --tree {method} -p {}", job.pid()),
            )
        };
        let has_stacks = || ["[waiting: pause]", ";worker"].iter().all(|frame| folded(&scratch).contains(frame));

        let refused = record(512, "");
        assert_ends(&refused, 1, "and the limit is 512; raise `ulimit -n`");
        let text = stderr(&refused);
        let needed: usize = text.split(" take ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
        assert!(needed <= (count + 2) * sys::cpu::online().len() + 90, "{text}");

        assert_ends(&record(512, "--method pause"), 0, "Recorded");
        assert!(has_stacks(), "{}", folded(&scratch));

        sys::host::raise_file_limit();
        if !lacks(sys::descriptors::limit() >= needed, "a higher hard limit on open files") {
            let output = record(needed, "");
            assert_ends(&output, 0, "Recorded");
            assert!(
                has_stacks() && !["pause", "ulimit"].iter().any(|word| stderr(&output).contains(word)),
                "{output:?}"
            );
        }
    }
}

#[test]
fn the_other_ends_are_found_among_as_many_descriptors_as_a_process_may_have() {
    sys::host::raise_file_limit();
    let count = (sys::descriptors::limit() - 100).min(100_000);
    let scratch = Scratch::new();
    let (job, child) = crowd(&scratch, "descriptors", count);
    let (job, child) = (job.settled(), child.parse::<u32>().unwrap());
    let diagnosis = json(&mut stallscope(&["why", "--json", &job.pid()]));
    let to_child = |via: &str| {
        let waits = diagnosis["waits"].as_array().unwrap().iter();
        waits.filter(|wait| wait["via"] == via && wait["to"]["pid"] == child).count()
    };
    assert_eq!(["socket", "pipe"].map(to_child), [200, 100], "{}", diagnosis["summary"]);

    let hurried = stallscope(&["why", "--duration", "100ms", "--timeout", "1ms", &job.pid()]).output().unwrap();
    assert!(matches!(hurried.status.code(), Some(1 | 3)) && stderr(&hurried).contains("--timeout"), "{hurried:?}");
}
