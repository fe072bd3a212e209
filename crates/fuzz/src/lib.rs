//! Fuzz targets for the parsers. Each goes on to use what was parsed, since a lie may do its harm only there.

mod elf;
mod profiles;
mod snapshots;

pub use profiles::imported;

/// Returns whether the parser accepted the input.
pub type Target = fn(&[u8]) -> bool;

/// Each has a folder under `found` for the inputs that have broken it.
pub const TARGETS: [(&str, Target); 6] = [
    ("recording", profiles::recording),
    ("perf-data", profiles::perf_data),
    ("imported", imported),
    ("snapshot", snapshots::snapshot),
    ("core", snapshots::core),
    ("elf", elf::lookup),
];
