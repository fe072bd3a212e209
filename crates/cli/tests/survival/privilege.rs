//! Processes that gain a privilege which we lack.

use super::*;

const REASON: &str = "it is set-user-ID";

/// `./mighty`, which runs as another user than the tests' two.
fn setuid_program() -> Option<Scratch> {
    let scratch = Scratch::new();
    let allows = || scratch.shell("cp \"$(command -v id)\" id; chown 1 id; chmod u+s id; ./id -u") == "1\n";
    if lacks_root() || lacks(allows(), "a temporary folder that honours set-user-ID") {
        return None;
    }
    scratch.compile("tests/workloads/split.c", "");
    scratch.shell("mv split mighty; chown 1 mighty; chmod u+s mighty");
    Some(scratch)
}

const STARTS: [&[&str]; 2] = [&["./mighty", "150"], &["sh", "-c", "./mighty 150; :"]];

#[test]
fn a_setuid_program_is_left_out_for_the_right_reason() {
    let Some(scratch) = setuid_program() else { return };
    for (method, start) in [("perf", STARTS[0]), ("perf", STARTS[1]), ("pause", STARTS[0])] {
        let mut record = scratch.unprivileged_stallscope();
        record.args(["record", "-f", "-o", "out.data", "--method", method, "--"]).args(start);
        let output = record.current_dir(scratch.path("")).output().unwrap();
        assert_ends(&output, 0, REASON);
        assert!(!stderr(&output).contains("was blocked"), "{}", stderr(&output));
    }
}

#[test]
fn root_follows_it_through_its_exec() {
    let Some(scratch) = setuid_program() else { return };
    for start in STARTS {
        let output = inside(&scratch, "record -f -o out.data --").args(start).output().unwrap();
        assert!(folded(&scratch).contains("shallow_path") && !stderr(&output).contains(REASON), "{output:?}");
    }
}

#[test]
fn a_descendant_that_may_not_be_read_is_a_failure_even_where_proc_hides_it() {
    let Some(scratch) = setuid_program() else { return };
    scratch.shell("cp \"$(command -v sleep)\" mighty; chmod u+s mighty");
    scratch.unprivileged_stallscope();
    for (options, words) in [("hidepid=0", "belongs to user 1"), ("hidepid=2", "hidepid")] {
        let job = "./mighty 100 & until [ ! -O /proc/$!/stat ]; do :; done; ./stallscope dump --tree $$";
        let script = format!(
            "mount -t proc -o {options} proc /proc; setpriv --reuid 65534 --regid 65534 --clear-groups sh -c '{job}; exit $?'"
        );
        let mut namespace = Command::new("unshare");
        namespace.args(["-mpf", "--kill-child", "sh", "-ec", &script]).env_remove("DEBUGINFOD_URLS");
        assert_ends(&namespace.current_dir(scratch.path("")).output().unwrap(), 3, words);
    }
}
