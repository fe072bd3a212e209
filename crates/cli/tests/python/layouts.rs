//! The table of offsets against each interpreter's own headers.

use std::collections::BTreeMap;

use python::Layout;

use crate::*;

/// These move in patch releases from 3.13 on, and are then taken from the interpreter.
const PUBLISHED: [&str; 8] = [
    "runtime_interpreters",
    "interpreter_next",
    "interpreter_threads",
    "interpreter_sys",
    "interpreter_gil",
    "interpreter_gc",
    "gc_collecting",
    "thread_size",
];

#[test]
fn offsets_equal_those_in_the_headers() {
    let scratch = Scratch::new();
    for (version, python) in interpreters(&VERSIONS) {
        let headers = python.parent().unwrap().join(format!("../include/python{version}"));
        let flags = format!("-w -I{0} -I{0}/internal -I{0}/internal/mimalloc", headers.display());
        let printed = succeed(&mut Command::new(scratch.compile("tests/programs/python/offsets.c", &flags)));
        let mut real: BTreeMap<&str, &str> = printed.lines().filter_map(|line| line.split_once(' ')).collect();

        let layout = Layout::of(version[2..].trim_end_matches('t').parse().unwrap(), version.ends_with('t')).unwrap();
        for (name, offset) in layout.fields() {
            let real = real.remove(name).unwrap_or("0");
            if layout.minor < 13 || !PUBLISHED.contains(&name) {
                assert_eq!(offset.to_string(), real, "{name}");
            }
        }
        assert!(real.is_empty(), "not in the table: {real:?}");
    }
}
