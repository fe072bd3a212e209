//! The probe changes nothing that a name is bound to, and still sees the calls however they are linked.

use std::process::Command;

use crate::common::*;
use crate::job::*;

const LAZY: &str = "1";
const NOW: &str = "2";
const DEEPBIND_LAZY: &str = "9";
const GLOBAL_NOW: &str = "258";

/// The answer, which is the same with the probe and without, and the job that has the probe.
#[track_caller]
fn answer(scratch: &Scratch, command: &[&str]) -> (String, Job) {
    let mut alone = Command::new(scratch.path(command[0]));
    let expected = Target::spawn(with_driver(&mut alone).args(&command[1..]).current_dir(scratch.path(""))).line();
    let mut target = Target::spawn(probed().args(command).current_dir(scratch.path("")));
    assert_eq!(target.line(), expected, "{command:?}");
    (expected, Job { target, scratch: Scratch::new() })
}

#[test]
fn weak_references_variables_and_namesakes_are_bound_as_without_the_probe() {
    for (kind, expected) in [("WEAK", "0"), ("VARIABLE", "11"), ("NAMESAKE", "42")] {
        if lacks_tools() {
            return;
        }
        let scratch = Scratch::new();
        let script = format!(
            r#"gcc -shared -fPIC -D{kind} "$HERE/binding.c" -o library.so
               gcc -DMAIN "$HERE/binding.c" -o opener
               gcc -DMAIN "$HERE/binding.c" -Wl,--no-as-needed ./library.so -o linked
               gcc -DMAIN -D{kind} -rdynamic "$HERE/binding.c" -o whole"#
        );
        build(&scratch.path(""), &script);
        let opened = [LAZY, NOW, GLOBAL_NOW].map(|flags| vec!["./opener", "./library.so", flags]);
        for command in opened.into_iter().chain([vec!["./linked"], vec!["./whole"]]) {
            assert_eq!(answer(&scratch, &command).0, expected, "{kind} {command:?}");
        }
    }
}

#[test]
fn a_library_that_needs_a_missing_driver_still_fails_to_load() {
    if lacks_tools() {
        return;
    }
    let scratch = Scratch::new();
    let script =
        r#"gcc -shared -fPIC -DMISSING "$HERE/binding.c" -o library.so; gcc -DMAIN "$HERE/binding.c" -o opener"#;
    build(&scratch.path(""), script);
    assert_has(&answer(&scratch, &["./opener", "./library.so", NOW]).0, &["undefined symbol: cuInit"]);
    let status =
        Command::new(scratch.path("opener")).arg(scratch.path("library.so")).arg(LAZY).output().unwrap().status;
    let errors =
        fail(probed().arg(scratch.path("opener")).arg(scratch.path("library.so")).arg(LAZY), status.code().unwrap());
    assert_has(&errors, &["undefined symbol: cuInit"]);
}

#[test]
fn linked_calls_are_followed_from_the_first_constructor_on() {
    for flags in ["-Wl,-z,lazy", "-Wl,-z,relro,-z,now", "-fno-plt", "-fcf-protection -Wl,-z,ibtplt"] {
        if lacks_tools() {
            return;
        }
        let (scratch, driver) = (Scratch::new(), BUILT.join("libcuda.so.1"));
        let script = format!(
            r#"gcc {flags} -shared -fPIC -DLINKED $CUDA "$HERE/binding.c" {driver:?} -o library.so
               gcc -DMAIN "$HERE/binding.c" -o opener
               gcc -DMAIN "$HERE/binding.c" -Wl,--no-as-needed ./library.so {driver:?} -o linked
               gcc {flags} -DMAIN -DLINKED $CUDA "$HERE/binding.c" {driver:?} -o whole
               gcc {flags} -no-pie -fno-pic -DMAIN -DLINKED $CUDA "$HERE/binding.c" {driver:?} -o fixed"#
        );
        build(&scratch.path(""), &script);
        let opened = [LAZY, NOW, DEEPBIND_LAZY].map(|flags| vec!["./opener", "./library.so", flags]);
        for command in opened.into_iter().chain(["./linked", "./whole", "./fixed"].map(|program| vec![program])) {
            let (answer, job) = answer(&scratch, &command);
            let bytes: u64 = list(&job.memory()["allocations"]).iter().filter_map(|held| held["bytes"].as_u64()).sum();
            assert_eq!((&*answer, bytes), ("0", 1111), "{flags} {command:?}");
        }
    }
}

#[test]
fn a_lazy_import_that_two_libraries_could_answer_is_left_to_the_loader() {
    if lacks_tools() {
        return;
    }
    let (scratch, driver) = (Scratch::new(), BUILT.join("libcuda.so.1"));
    let script = format!(
        r#"echo 'int cuInit(unsigned flags) {{ return 77; }}' | gcc -shared -fPIC -xc - -o other.so
           gcc -shared -fPIC -Wl,-z,lazy -DMISSING "$HERE/binding.c" {driver:?} -o library.so
           gcc -DMAIN "$HERE/binding.c" -Wl,--no-as-needed ./other.so -o opener"#
    );
    build(&scratch.path(""), &script);
    for (flags, expected) in [(LAZY, "77"), (DEEPBIND_LAZY, "0")] {
        assert_eq!(answer(&scratch, &["./opener", "./library.so", flags]).0, expected);
    }
}

#[test]
fn a_job_that_drops_its_privileges_can_still_load_the_probe() {
    if lacks_root() || lacks_program("setpriv") {
        return;
    }
    let scratch = Scratch::new();
    // The shared cache is this test's own, in a mount namespace.
    let script = r#"mount -t tmpfs -o mode=755 none /var/cache; umask 077; mkdir -p home/.cache
                    HOME=$PWD/home exec "$0" run -- setpriv --reuid 65534 --regid 65534 --clear-groups \
                      grep -c libstallscope_probe /proc/self/maps"#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", script, BINARY]).env_remove("XDG_CACHE_HOME").current_dir(scratch.path(""));
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
