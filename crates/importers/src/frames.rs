//! What every importer does with the frames and units that it finds.

use model::profile::{Kind, Location, Measure, Profile, Unit};

use crate::error::Error;

const MOST_STACKS: usize = 20_000_000;

pub fn new_profile(measure: Measure) -> Profile {
    let mut profile = Profile::new(measure);
    profile.quality.is_imported = true;
    profile
}

pub fn check_size(profile: &Profile) -> Result<(), Error> {
    if profile.stacks.calls().len() > MOST_STACKS { Err(Error::TooLarge("20 million distinct stacks")) } else { Ok(()) }
}

pub fn location(name: &str, file: Option<&str>, line: Option<u64>) -> Location {
    let file = file.filter(|file| !file.is_empty());
    let line = line.and_then(|line| line.try_into().ok()).filter(|&line| line > 0 && file.is_some());
    Location { file: file.map(Into::into), line, ..Location::new(Kind::of_text(name, file), name) }
}

/// The unit of this name, and how many of ours make one of it.
pub fn unit(name: &str) -> Option<(Unit, u64)> {
    Some(match name.to_ascii_lowercase().trim_end_matches('s') {
        "nanosecond" | "n" => (Unit::Nanoseconds, 1),
        "microsecond" | "u" => (Unit::Nanoseconds, 1_000),
        "millisecond" | "m" => (Unit::Nanoseconds, 1_000_000),
        "second" => (Unit::Nanoseconds, 1_000_000_000),
        "byte" => (Unit::Bytes, 1),
        "kilobyte" => (Unit::Bytes, 1 << 10),
        "megabyte" => (Unit::Bytes, 1 << 20),
        _ => return None,
    })
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
