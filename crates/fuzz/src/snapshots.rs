//! Snapshots and core files, through to the answers of `dump`, `why` and `diff`.

use std::io::{Write, sink};

use capture::core_file::CoreReader;
use flate2::Compression;
use flate2::write::GzEncoder;
use model::Snapshot;
use model::snapshot_file::{MAGIC, Reader};

/// The input is a whole file, or else what it unpacks to, since no mutation would pass gzip's checksum.
pub fn snapshot(input: &[u8]) -> bool {
    let file = if input.starts_with(&MAGIC) { input.to_vec() } else { packed(input) };
    Reader::default().read(&file[..]).map(show).is_ok()
}

pub fn core(input: &[u8]) -> bool {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(input).unwrap();
    CoreReader::new(None, true).read(file.path()).map(show).is_ok()
}

fn packed(lines: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::none());
    packer.write_all(lines).unwrap();
    packer.finish().unwrap()
}

fn show(snapshot: Snapshot) {
    let (job, out) = (analysis::merge::merge(vec![snapshot]).job, &mut sink());
    let facts = runtimes::explain(&job);
    report::dump::write(&job, &facts.roles, false, out).unwrap();
    let diagnosis = analysis::why::diagnose(runtimes::explain(&job));
    report::why::write(&diagnosis, true, out).unwrap();
    serde_json::to_writer(sink(), &report::why::Document::new(&diagnosis)).unwrap();
    report::movement::write(&analysis::motion::between(&facts, &facts), false, out).unwrap();
}
