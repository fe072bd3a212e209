use std::io::{Read, Write};

use super::*;
use crate::profile::*;

/// Ten chunks of ten samples, with the end of each chunk in the file.
fn recording() -> (Vec<u8>, Vec<usize>) {
    let start = Start { measure: Measure::samples("CPU time", Some(10_000_000)), started_at_ms: 7 };
    let mut writer = Writer::new(Vec::new(), &start).unwrap();
    let process = writer.add_process(&Process { pid: 5, host: "a".into(), rank: Some(2), ..Process::default() });
    let threads = [5, 6].map(|tid| writer.add_thread(&Thread::named(process, tid, "early")));
    writer.update_thread(threads[1], &Thread::named(process, 6, "late"));
    let mut ends = Vec::new();
    for chunk in 0..10 {
        for step in 0..10 {
            let outer = writer.stacks.push(StackId::EMPTY, &Location::new(Kind::Native, "main"));
            let stack = writer.stacks.push(outer, &Location::new(Kind::Native, format!("f{}", (step + chunk) % 5)));
            let time_us = (chunk * 10 + step) * 10_000;
            writer.add(Sample { time_us, weight: 1, thread: threads[step as usize % 2], stack });
        }
        writer.quality.lost += 1;
        writer.flush((chunk + 1) * 100_000).unwrap();
        ends.push(writer.bytes_written() as usize);
        if chunk == 4 {
            writer.forget_stacks();
        }
    }
    writer.finish(1_000_000).unwrap();
    (writer.into_inner(), ends)
}

#[test]
fn what_is_written_is_read() {
    let profile = read(&recording().0[..], ALL_TIME).unwrap();
    assert_eq!((profile.total(), profile.duration_us, profile.started_at_ms), (100, 1_000_000, 7));
    assert_eq!(profile.quality, Quality { lost: 10, ..Quality::default() });
    assert_eq!((profile.processes[0].rank, &*profile.processes[0].host), (Some(2), "a"));
    assert_eq!(profile.labels(), ["early".into(), "late".into()]);
    assert_eq!(profile.stacks.calls().len(), 6);
    for sample in profile.timeline().samples() {
        let (chunk, step) = (sample.time_us / 100_000, sample.time_us / 10_000 % 10);
        let names: Vec<_> = profile.stacks.frames(sample.stack).map(|id| &*profile.stacks.location(id).name).collect();
        assert_eq!(names, [&format!("f{}", (step + chunk) % 5), "main"]);
    }
    assert_eq!(read(&recording().0[..], 250_000..500_000).unwrap().total(), 25);
}

#[test]
fn a_cut_at_any_byte_keeps_every_chunk_before_it() {
    let (bytes, ends) = recording();
    for cut in 0..bytes.len() {
        let profile = read(&bytes[..cut], ALL_TIME).unwrap();
        assert_eq!(profile.total(), 10 * ends.iter().filter(|&&end| end <= cut).count() as u64, "cut at {cut}");
        assert!(profile.quality.notices[0].contains("cut short"));
    }
}

#[test]
fn a_damaged_byte_is_never_read_as_data() {
    let (bytes, ends) = recording();
    for at in MAGIC.len() + 4..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x55;
        let profile = read(&damaged[..], ALL_TIME).unwrap();
        assert!(profile.total() >= 10 * ends.iter().filter(|&&end| end <= at).count() as u64, "byte {at}");
        assert!(profile.total() == 100 || !profile.quality.notices.is_empty(), "byte {at}");
    }
}

#[test]
fn records_that_lie_under_a_sound_checksum_do_not_panic() {
    let (bytes, _) = recording();
    let (header, mut chunks) = bytes.split_at(MAGIC.len() + 4);
    let mut records = Vec::new();
    for _ in 0..3 {
        let length = u32::from_le_bytes(chunks.split_off(..4).unwrap().try_into().unwrap());
        flate2::read::ZlibDecoder::new(chunks.split_off(..length as usize).unwrap()).read_to_end(&mut records).unwrap();
    }
    for (at, value) in (0..records.len()).flat_map(|at| [0, b'9', 0x7f, 0xff].map(|value| (at, value))) {
        let mut lying = records.clone();
        lying[at] = value;
        let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::none());
        packer.write_all(&lying).unwrap();
        let packed = packer.finish().unwrap();
        let file = [header, &(packed.len() as u32).to_le_bytes(), &packed].concat();
        let profile = read(&file[..], ALL_TIME).unwrap();
        assert!(profile.truncated() <= profile.total());
        assert!(profile.totals().all(|(thread, ..)| profile.process_of(thread).pid < 10));
    }
}

#[test]
fn a_small_file_cannot_define_stacks_without_end() {
    let start = Start { measure: Measure::samples("CPU time", None), started_at_ms: 0 };
    let mut writer = Writer::new(Vec::new(), &start).unwrap();
    let again = writer.stacks.location_id(&Location::new(Kind::Native, "again"));
    let process = writer.add_process(&Process::default());
    let thread = writer.add_thread(&Thread::named(process, 1, "deep"));
    let stack = (0..100_000).fold(StackId::EMPTY, |stack, _| writer.stacks.call(stack, again));
    writer.add(Sample { time_us: 0, weight: 1, thread, stack });
    writer.finish(0).unwrap();
    let bytes = writer.into_inner();
    assert_eq!(read(&bytes[..], ALL_TIME).unwrap().total(), 1);

    let mut reader = Reader::new(&bytes[..]).unwrap();
    reader.most_stacks = 0;
    while reader.read_chunk().unwrap() {}
    assert!(reader.profile.stacks.calls().len() <= 8 * bytes.len() && reader.profile.total() == 0);
}

#[test]
fn foreign_and_newer_files_are_refused() {
    assert!(matches!(read(&b"PERFILE2 and more"[..], ALL_TIME), Err(Error::Foreign)));
    assert!(matches!(read(&[&MAGIC[..], &[3, 0, 0, 0]].concat()[..], ALL_TIME), Err(Error::Newer(3))));
}
