//! Our own commands see the job, and not the watch.

use crate::*;

#[test]
fn a_diagnosis_from_above_finds_the_job_and_not_the_watch() {
    let scratch = Scratch::new();
    // The caller waits for the job, which waits for the caller to read.
    let caller = "import os, subprocess, sys
job = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, env=dict(os.environ, RANK='3'))
print(job.stdout.readline().decode(), end='', flush=True)
job.wait()";
    let found = as_alone(|wrapper| {
        let mut caller = Target::spawn(&mut command(
            &scratch,
            &[&[PYTHON, "-c", caller], wrapper, &["sh", "-c", "echo $$; exec yes"]],
        ));
        let job: u32 = caller.line().parse().unwrap();
        let wait = || std::fs::read_to_string(format!("/proc/{job}/wchan")).unwrap();
        wait_until("the pipe is full", || wait().contains("pipe"));
        let caller = caller.settled();
        let dump = json(&mut stallscope(&["dump", "--tree", "--json", &caller.pid()]));
        let processes = dump["processes"].as_array().unwrap();
        assert!(processes.len() <= 3, "{dump}");
        let ranks: Vec<_> = processes.iter().filter(|it| it["rank"] == 3).map(|it| it["pid"] == job).collect();
        (ranks, json(&mut stallscope(&["why", "--json", &caller.pid()]))["verdict"].clone())
    });
    assert_eq!(found, (vec![true], "deadlock".into()));
}

#[test]
fn the_pid_stands_for_the_job_in_our_own_commands() {
    let scratch = listener();
    for wrapper in [WATCHDOG, RECORD] {
        let mut job = Target::spawn(&mut command(&scratch, &[wrapper, &["./listener"]]));
        let pid: u32 = job.line().parse().unwrap();
        let dump = json(&mut stallscope(&["dump", "--json", &job.pid()]));
        let pids: Vec<_> = dump["processes"].as_array().unwrap().iter().map(|process| &process["pid"]).collect();
        assert_eq!(pids, [pid]);
        assert_eq!(json(&mut stallscope(&["inspect", "--json", &job.pid()]))["pid"], pid);
    }
}

#[test]
fn a_diagnosis_of_the_pid_gives_the_jobs_verdict() {
    let scratch = Scratch::new();
    let verdict = |wrapper: &[&str], job: &str, call: &str| {
        let script = r#"sh -c 'echo $$ >pid; exec "$@"' sh "$@" | { read job; echo $job; exec sleep 600; }"#;
        let job = ["sh", "-c", &format!("echo $$; exec {job}")];
        let mut pipeline = Target::spawn(&mut command(&scratch, &[&["sh", "-c", script, "sh"], wrapper, &job]));
        let wchan = format!("/proc/{}/wchan", pipeline.line());
        wait_until("the job waits", || std::fs::read_to_string(&wchan).unwrap().contains(call));
        let why = json(&mut stallscope(&["why", "--json", scratch.shell("cat pid").trim()]));
        let pipes = why["waits"].as_array().unwrap().iter().filter(|wait| wait["via"] == "pipe").count();
        (why["verdict"].clone(), pipes)
    };
    assert_eq!(as_alone(|wrapper| verdict(wrapper, "yes", "pipe")).1, 1);
    assert_eq!(as_alone(|wrapper| verdict(wrapper, "sleep 600", "sleep")).1, 0);
}
