//! Recordings, perf.data and other tools' profiles, through to every format of `report`.

use std::io::{Write, sink};

use analysis::profile::CallTree;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use importers::{json, perf_script};
use model::profile::{ALL_TIME, Profile};
use model::recording::{self, MAGIC, VERSION};
use report::profile::{firefox, folded, html, pprof, summary, svg};

/// The input is a whole file, or else the records of one chunk, since no mutation would pass a chunk's checksum.
pub fn recording(input: &[u8]) -> bool {
    let file = if input.starts_with(MAGIC) { input.to_vec() } else { with_one_chunk(input) };
    recording::read(&file[..], ALL_TIME).map(|profile| show(&profile, input.len())).is_ok()
}

pub fn perf_data(input: &[u8]) -> bool {
    capture::sampler::perf_data::read(input, ALL_TIME).map(|profile| show(&profile, input.len())).is_ok()
}

pub fn imported(input: &[u8]) -> bool {
    let profile = match input {
        _ if importers::pprof::is_start(input) => importers::pprof::read(input).ok().map(|sides| sides.now),
        _ if json::is_start(input) => json::read(input, &ALL_TIME).ok(),
        _ if perf_script::is_start(input) => perf_script::read(input, &ALL_TIME).ok(),
        _ => Profile::from_folded(input).ok(),
    };
    profile.map(|profile| show(&profile, input.len())).is_some()
}

fn with_one_chunk(records: &[u8]) -> Vec<u8> {
    let mut packer = ZlibEncoder::new(Vec::new(), Compression::none());
    packer.write_all(records).unwrap();
    let packed = packer.finish().unwrap();
    [&MAGIC[..], &VERSION.to_le_bytes(), &(packed.len() as u32).to_le_bytes(), &packed].concat()
}

/// In one format for each input, which leaves most of the time to the parser.
fn show(profile: &Profile, choice: usize) {
    let (out, tree) = (&mut sink(), || CallTree::new(profile, None, false, runtimes::LEXICON));
    let written = match choice % 8 {
        0 => html::write(out, profile, None, &tree()),
        1 => svg::write(out, profile, &tree()),
        2 => folded::write(out, &profile.measure, &tree()),
        3 => pprof::write(out, profile, None),
        4 => firefox::write(out, profile),
        _ => summary::write(out, profile, &tree()),
    };
    written.unwrap();
}
