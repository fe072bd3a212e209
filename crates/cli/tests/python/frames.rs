//! Frames against the interpreter's own traceback, for every version and every way to build and run one.

use serde_json::json;

use crate::*;

const LOOP: &str = "_PyEval_EvalFrameDefault";

/// Checks a dump of tracebacks.py against what it reported. Threads are matched by name, as ids may differ.
#[track_caller]
fn assert_equal_tracebacks(dump: &Value, report: &Value) {
    let reported = report["threads"].as_array().unwrap();
    assert_eq!(reported.len(), 11);
    for expected in reported {
        let thread = named(dump, expected["name"].as_str().unwrap());
        let found = python_frames(thread).map(|frame| json!([frame["function"], frame["file"], frame["line"]]));
        assert_eq!(found.collect::<Value>(), expected["frames"], "{}", expected["name"]);
        assert_eq!(thread["paused_us"], 0);
        // The system call is innermost and the thread's entry outermost; Python stands between.
        assert!([frames(thread).first(), frames(thread).last()].iter().all(|end| end.unwrap()["kind"] == "native"));
    }
    let foreign = threads(dump).iter().find(|thread| thread["python"].is_null()).expect("the foreign thread stays in");
    assert_eq!(python_frames(foreign).count(), 0);

    // A callback from C: the C library's frames stand between the lambda and the function that called it.
    let thread = named(dump, "wörker 9");
    let place = |function| functions(thread).iter().position(|found| *found == function).unwrap();
    let between = &frames(thread)[place("<lambda>")..place("callback")];
    assert!(between.iter().any(|frame| frame["module"] == "libc.so.6"), "{between:?}");
}

#[test]
fn frames_equal_the_traceback_on_every_version() {
    for (version, python) in interpreters(&VERSIONS) {
        let (target, report) = reporting(&mut script(&python, "tracebacks.py"));
        let dump = dump(&target.pid());
        assert_equal_tracebacks(&dump, &report);
        let found = dump["processes"][0]["python"]["version"].as_str().unwrap();
        assert!(found.starts_with(version.trim_end_matches('t')) && found.ends_with('t') == version.ends_with('t'));

        for expected in report["threads"].as_array().unwrap() {
            let thread = named(&dump, expected["name"].as_str().unwrap());
            assert_eq!(thread["tid"], expected["tid"]);
            // Each run of Python frames is followed by the call of the evaluation loop that runs it.
            let real: Vec<&Value> = frames(thread).iter().filter(|frame| frame["inlined"] == false).collect();
            for pair in real.windows(2).filter(|pair| pair[0]["kind"] == "python" && pair[1]["kind"] == "native") {
                assert!(pair[1]["function"].as_str().is_none_or(|name| name.starts_with(LOOP)), "{pair:?}");
            }
        }
    }
}

#[test]
fn frames_are_read_through_perf_trampolines() {
    let Some(python) = interpreter("3.12") else { return };
    let (target, report) = reporting(script(&python, "tracebacks.py").env("PYTHONPERFSUPPORT", "1"));
    let dump = dump(&target.pid());
    let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", target.pid()));
    assert_equal_tracebacks(&dump, &report);
}

#[test]
fn a_subinterpreters_frames_stand_inside_those_that_entered_it() {
    let Some(python) = interpreter("3.14") else { return };
    let (target, _) = reporting(&mut script(&python, "subinterpreter.py"));
    let dump = dump(&target.pid());
    let found: Vec<_> = python_frames(&threads(&dump)[0]).map(|frame| &frame["function"]).collect();
    assert_eq!(found, ["inner", "<module>", "exec", "outer", "<module>"]);
}

#[test]
fn a_child_forked_from_a_thread_is_read() {
    for (_, python) in interpreters(&VERSIONS) {
        let (_target, report) = reporting(script(&python, "tracebacks.py").arg("fork").env("PYTHONWARNINGS", "ignore"));
        assert_equal_tracebacks(&dump(&report["pid"].to_string()), &report);
    }
}

#[test]
fn threads_in_a_container_get_our_ids() {
    if lacks_root() {
        return;
    }
    for (_, python) in interpreters(&["3.8", "3.12", "3.14t"]) {
        let mut command = Command::new("unshare");
        command.args(["--pid", "--fork", "--kill-child", "--mount-proc"]).arg(python).arg(program("tracebacks.py"));
        let (target, report) = reporting(&mut command);
        assert_eq!(report["pid"], 1);
        let pid = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", target.pid())).unwrap();
        let dump = dump(pid.trim());
        assert_equal_tracebacks(&dump, &report);
        assert_eq!(named(&dump, "MainThread")["tid"].to_string(), pid.trim());
    }
}

#[test]
fn a_stripped_renamed_and_deleted_interpreter_is_read() {
    for (_, python) in interpreters(&["3.8", "3.9", "3.10", "3.11", "3.14"]) {
        let (scratch, home) = (Scratch::new(), python.ancestors().nth(2).unwrap());
        scratch.shell(&format!("strip -o trainer {}", python.display()));
        let mut command = script(&scratch.path("trainer"), "tracebacks.py");
        let (target, report) = reporting(command.env("PYTHONHOME", home).env("LD_LIBRARY_PATH", home.join("lib")));
        scratch.shell("rm trainer");
        assert_equal_tracebacks(&dump(&target.pid()), &report);
    }
}

#[test]
fn an_interpreter_embedded_as_a_shared_library_is_read() {
    for (version, python) in interpreters(&["3.8", "3.11", "3.13", "3.14t"]) {
        let (scratch, home) = (Scratch::new(), python.ancestors().nth(2).unwrap());
        let flags =
            format!("-I{0}/include/python{1} -L{0}/lib -Wl,-rpath,{0}/lib -lpython{1}", home.display(), version);
        let mut command = Command::new(scratch.compile("tests/programs/python/embed.c", &flags));
        if version == "3.13" {
            // Under a name that does not tell what it is.
            scratch.shell(&format!("cp {}/lib/libpython3.13.so libengine.so", home.display()));
            command.env("LD_PRELOAD", scratch.path("libengine.so"));
        }
        let (target, report) = reporting(command.arg(program("tracebacks.py")).env("PYTHONHOME", home));
        let dump = dump(&target.pid());
        assert_equal_tracebacks(&dump, &report);
        let main = functions(named(&dump, "MainThread"));
        let place = |function| main.iter().position(|found| *found == function).unwrap();
        assert!(place("<module>") < place("run_plugin"));
    }
}

#[test]
fn a_static_interpreter_with_no_symbols_at_all_is_read() {
    if lacks(Path::new("/usr/bin/python3-config").exists(), "python3-dev") {
        return;
    }
    let scratch = Scratch::new();
    let flags = "-s -no-pie $(/usr/bin/python3-config --includes) $(/usr/bin/python3-config --configdir)/libpython3.*[0-9].a \
                 -lexpat -lz -lm";
    let mut command = Command::new(scratch.compile("tests/programs/python/embed.c", flags));
    let (target, _) = reporting(command.arg(program("values.py")).env("PYTHONHOME", "/usr"));
    let dump = dump(&target.pid());
    let main = &threads(&dump)[0];
    assert!(!functions(main).contains(&LOOP));
    assert_eq!(python_frames(main).map(|frame| &frame["function"]).collect::<Vec<_>>(), ["hold", "<module>"]);
    let after = frames(main).iter().skip_while(|frame| frame["function"] != "<module>").nth(1).unwrap();
    assert_eq!(after["module"], "embed");
}

#[test]
fn the_systems_own_interpreter_is_read_without_privilege() {
    let scratch = Scratch::new();
    scratch.shell("cp \"$REPO/tests/programs/python/tracebacks.py\" .");
    let (target, report) = reporting(unprivileged(Command::new("/usr/bin/python3").arg(scratch.path("tracebacks.py"))));
    assert_equal_tracebacks(&json(scratch.unprivileged_stallscope().args(["dump", "--json", &target.pid()])), &report);
}

#[test]
fn an_unknown_version_gets_native_frames_and_a_notice() {
    let Some(python) = interpreter("3.7") else { return };
    let (target, _) = reporting(&mut script(&python, "values.py"));
    let dump = dump(&target.pid());
    assert!(functions(&threads(&dump)[0]).contains(&LOOP));
    assert_eq!(python_frames(&threads(&dump)[0]).count(), 0);
    assert!(dump["processes"][0]["notices"].to_string().contains("3.8 to 3.15"), "{dump}");
}
