//! The fuzz targets, on their seeds and on every input that has broken one.

use std::path::Path;

use super::*;

fn inputs(folder: &Path) -> Vec<std::path::PathBuf> {
    folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn every_seed_gets_past_its_parser() {
    if ["clang++", "gdb", "llvm-objcopy", "musl-gcc", "perf", "xz"].into_iter().any(lacks_program) {
        return;
    }
    for (name, target) in fuzz::TARGETS {
        let scratch = Scratch::new();
        scratch.shell(&format!("mkdir seeds; cd seeds; \"$REPO/crates/fuzz/seeds/make\" {name} \"$OLDPWD\""));
        let seeds = inputs(&scratch.path("seeds"));
        assert!(!seeds.is_empty(), "{name}");
        seeds.iter().for_each(|seed| assert!(target(&std::fs::read(seed).unwrap()), "{}", seed.display()));
    }
}

#[test]
fn no_input_that_has_broken_a_target_breaks_it_again() {
    for (name, target) in fuzz::TARGETS {
        for path in inputs(&repository("crates/fuzz/found").join(name)) {
            let input = std::fs::read(&path).unwrap();
            assert!(std::panic::catch_unwind(|| target(&input)).is_ok(), "{}", path.display());
        }
    }
}
