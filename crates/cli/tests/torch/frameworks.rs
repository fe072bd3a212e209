//! Ray, JAX and polars, each in a network namespace of its own.

use crate::*;

#[test]
fn programs_that_state_their_own_truth() {
    if lacks_root() {
        return;
    }
    let _alone = alone();
    let python = tool("frameworks/bin/python");
    let start = ["unshare", "-n", "sh", "-c", r#"ip link set lo up; exec "$0" "$1""#, python.to_str().unwrap()];
    for entry in std::fs::read_dir(repository("tests/programs/hangs/frameworks")).unwrap().map(Result::unwrap) {
        if !entry.file_name().to_str().unwrap().starts_with('_') {
            stated::check(&start, &entry.path());
        }
    }
}
