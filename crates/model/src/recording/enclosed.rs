//! A recording that travels inside a snapshot, among the records of the first process that it holds.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::runtime_record::RuntimeRecord;
use crate::snapshot::Process;

const NAME: &str = "recording";
/// Each record is one line of the snapshot, and those are bounded.
const PIECE: usize = 3 << 20;

pub fn enclose(process: &mut Process, recording: &[u8]) {
    let record = |piece| RuntimeRecord::new(NAME, &STANDARD.encode(piece), Vec::new());
    process.records.extend(recording.chunks(PIECE).filter_map(record));
}

/// The bytes up to the first piece that is damaged. Nothing if the process has no recording.
pub fn enclosed(process: &Process) -> Option<Vec<u8>> {
    let pieces = process.records.iter().filter(|record| &*record.runtime == NAME);
    let bytes: Vec<u8> =
        pieces.map_while(|record| STANDARD.decode(record.data::<&str>().ok()?).ok()).flatten().collect();
    (!bytes.is_empty()).then_some(bytes)
}
