//! The verdict page, in Chromium.

use std::fs::File;
use std::io::BufReader;
use std::process::Command;

use model::{Failure, snapshot_file};

use crate::common::*;

const MARKUP: &str = "</script><img src=x onerror=alert(1)>";
const REPLAYS: &str = "c-lock-order c-chain c-relock c-idle-pool c-computing c-holder-exited gloo-loader gloo-mismatch \
                       gloo-healthy mpi-receives py-tasks-await-each-other py-pool-waits-for-itself";

/// A real job with markup for its names, two more ranks than were read, and a host that did not answer.
fn save_marked(scratch: &Scratch) {
    let file = BufReader::new(File::open(repository("tests/replay/gloo-loader.snap")).unwrap());
    let mut job = snapshot_file::Reader::default().read(file).unwrap();
    for process in &mut job.processes {
        process.host = format!("{MARKUP}{}", process.rank.unwrap_or(2));
        (process.name, process.command) = (MARKUP.into(), vec![MARKUP.into()]);
        process.world_size = process.world_size.map(|_| 6);
        for thread in &mut process.threads {
            thread.name = MARKUP.into();
            let marked = model::Frame::python(MARKUP.into(), MARKUP.into(), None);
            thread.frames = thread.frames.iter().cloned().chain([marked]).collect();
        }
    }
    job.failures.push(Failure { host: MARKUP.into(), pid: None, reason: MARKUP.into() });
    snapshot_file::write(&job, File::create(scratch.path("marked.snap")).unwrap()).unwrap();
}

#[test]
fn the_page_says_what_the_json_does_and_shows_the_stack_of_whatever_is_chosen() {
    if lacks_program("chromium") || lacks_program("python3") {
        return;
    }
    let scratch = Scratch::new();
    let page = |name: &str, target: &std::ffi::OsStr| {
        let mut why = stallscope(&["why", "--json", "-o", &format!("{name}.html")]);
        let output = why.arg(target).current_dir(scratch.path("")).output().unwrap();
        assert!(matches!(output.status.code(), Some(0 | 3)), "{name}: {}", stderr(&output));
        std::fs::write(scratch.path(&format!("{name}.json")), output.stdout).unwrap();
    };
    REPLAYS.split_whitespace().for_each(|name| page(name, repository(&format!("tests/replay/{name}.snap")).as_ref()));
    save_marked(&scratch);
    page("marked", "marked.snap".as_ref());

    let busy =
        Target::ready(Command::new("python3").args(["-c", "def main():\n print(flush=True)\n while 1: pass\nmain()"]));
    succeed(stallscope(&["record", &busy.pid(), "--mode", "wall", "--duration", "2s", "-o"]).arg(scratch.path("data")));
    drop(busy);
    page("slow", "data".as_ref());
    scratch.shell("python3 -B \"$REPO/tests/programs/profile/check_verdict_page.py\"");
}
