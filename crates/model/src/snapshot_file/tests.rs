use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::python::PythonProcess;
use crate::{Look, Scene};

fn job(processes: u32) -> Snapshot {
    let stack = |name: String| Stack::from([Frame::python(name.into(), "a\n.py".into(), Some(3))]);
    let track = || Track {
        has_returned: Some(false),
        looks: vec![Look { times: 11, state: 'S', ..Look::default() }],
        scenes: vec![Scene { frames: stack("earlier".into()), ..Scene::default() }],
        spins: false,
    };
    let process = |pid: u32| Process {
        pid,
        records: RuntimeRecord::new("runtime", &[pid], vec![stack("recorded".into())]).into_iter().collect(),
        threads: vec![
            Thread { tid: pid, frames: stack("shared".into()), track: Some(track().into()), ..Thread::default() },
            Thread { frames: stack(format!("own {}", pid.wrapping_mul(0x9e37_79b9))), ..Thread::default() },
            Thread::default(),
        ],
        python: Some(PythonProcess {
            tasks: vec![Task { id: 8, name: "task".into(), frames: stack("await".into()), awaits: Vec::new() }],
            ..PythonProcess::default()
        }),
        ..Process::default()
    };
    let failures = vec![Failure { host: "b".into(), pid: None, reason: "no answer".into() }];
    Snapshot { processes: (0..processes).map(process).collect(), failures }
}

fn saved(snapshot: &Snapshot) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(snapshot, &mut bytes).unwrap();
    bytes
}

fn packed(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

fn read(bytes: &[u8]) -> Result<Snapshot, Error> {
    Reader::default().read(bytes)
}

#[test]
fn a_snapshot_comes_back_whole_and_files_share_their_stacks() {
    let mut reader = Reader::default();
    let [first, second] = [3, 2].map(|size| reader.read(&saved(&job(size))[..]).unwrap());
    assert_eq!(first, job(3));
    assert!(Arc::ptr_eq(&first.processes[0].threads[0].frames, &second.processes[1].threads[0].frames));
}

/// A field that was renamed or dropped would be skipped without a word.
#[test]
fn nothing_in_the_sample_of_any_version_is_lost() {
    assert_nothing_is_lost(include_bytes!("../../../../tests/samples/snapshot-v1.snap"));
    assert_nothing_is_lost(include_bytes!("../../../../tests/samples/snapshot-v2.snap"));
}

fn assert_nothing_is_lost(sample: &[u8]) {
    use serde_json::Value;
    fn is_kept(old: &Value, new: &Value) -> bool {
        match (old, new) {
            (Value::Object(old), _) => old.iter().all(|(name, value)| is_kept(value, &new[name])),
            (Value::Array(old), Value::Array(new)) => {
                old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_kept(old, new))
            }
            _ => old == new,
        }
    }
    // Each line but those of frames and stacks, with its stack written out.
    let records = |file: &[u8]| {
        let (mut frames, mut stacks, mut records) = (Vec::new(), Vec::new(), Vec::new());
        let at = |place: &Value| place.as_u64().unwrap() as usize;
        for line in serde_json::Deserializer::from_reader(GzDecoder::new(file)).into_iter::<Value>().skip(1) {
            let (kind, mut body) = line.unwrap().as_object().unwrap().clone().into_iter().next().unwrap();
            match &*kind {
                "frame" => frames.push(body),
                "frames" => stacks.push(body.as_array().unwrap().iter().map(|it| frames[at(it)].clone()).collect()),
                "stack" => stacks.push(body),
                "thread" | "task" => {
                    body[0] = Value::clone(&stacks[at(&body[0])]);
                    records.push(body);
                }
                _ => records.push(body),
            }
        }
        records
    };
    let (old, new) = (records(sample), records(&saved(&read(sample).unwrap())));
    assert_eq!(old.len(), new.len());
    old.iter().zip(&new).for_each(|(old, new)| assert!(is_kept(old, new), "{old}\nbecame\n{new}"));
}

#[test]
fn every_cut_is_an_error_or_a_marked_part() {
    let whole = job(12);
    let bytes = saved(&whole);
    let mut partial = 0;
    for length in 0..bytes.len() {
        match read(&bytes[..length]) {
            Ok(part) => {
                assert!(whole.processes.starts_with(&part.processes) && part.failures[1].reason.contains("cut off"));
                partial += 1;
            }
            Err(error) => assert!(matches!(error, Error::Cut), "{length}: {error}"),
        }
    }
    assert!(partial > 0);
}

#[test]
fn newer_foreign_and_oversized_files_are_named() {
    let header = |version| format!("{{\"format\":\"{FORMAT}\",\"version\":{version}}}\n");
    assert!(matches!(read(&packed(header(3).as_bytes())), Err(Error::Newer(3))));
    assert!(matches!(read(&packed(b"hello\n")), Err(Error::Foreign)));
    assert!(matches!(read(b"{\"schema\": 1, \"processes\": []}"), Err(Error::Foreign)));
    let endless = header(1) + &" ".repeat(LONGEST_LINE as usize);
    assert!(matches!(read(&packed(endless.as_bytes())), Err(Error::TooLarge(_))));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_file_is_never_taken_for_a_whole_one(place: prop::sample::Index, flip in 1..=u8::MAX) {
        let mut bytes = saved(&job(4));
        *place.get_mut(&mut bytes) ^= flip;
        if let Ok(snapshot) = read(&bytes) {
            prop_assert!(snapshot == job(4) || snapshot.failures.iter().any(|failure| failure.reason.contains("cut off")));
        }
    }

    #[test]
    fn no_contents_make_the_reader_panic(edits: [(prop::sample::Index, prop::sample::Index); 2], swap_lines: bool) {
        let mut text = Vec::new();
        GzDecoder::new(&saved(&job(2))[..]).read_to_end(&mut text).unwrap();
        let mut parts: Vec<&[u8]> = text.split_inclusive(|&byte| byte == if swap_lines { b'\n' } else { b',' }).collect();
        for (from, to) in edits {
            *to.get_mut(&mut parts) = *from.get(&parts.clone());
        }
        if let Ok(snapshot) = read(&packed(&parts.concat())) {
            prop_assert_eq!(read(&saved(&snapshot)).unwrap(), snapshot);
        }
    }
}
