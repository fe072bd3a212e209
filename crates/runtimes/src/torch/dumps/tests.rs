use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

fn dump() -> Value {
    let entry = |number: u64, state: &str| {
        json!({
            "record_id": number - 1, "pg_id": 0, "process_group": ["0", "default_pg"], "collective_seq_id": number,
            "p2p_seq_id": 0, "profiling_name": "nccl:all_reduce", "time_created_ns": 1_700_000_000_000_000_000u64,
            "input_sizes": [[4, 2]], "input_dtypes": ["Float"], "state": state, "retired": state == "completed",
            "timeout_ms": 600_000, "is_p2p": false, "time_discovered_started_ns": null, "duration_ms": 0.5,
            "frames": [{"name": "train", "filename": "train.py", "line": 7}],
        })
    };
    let config = json!({"0": {"name": "0", "desc": "default_pg", "ranks": "[0, 1, 2, 3]"}});
    json!({"version": "2.10", "pg_config": config, "entries": [entry(1, "completed"), entry(2, "scheduled")]})
}

/// With the instructions that PyTorch's own pickler uses.
fn pickled(value: &Value) -> Vec<u8> {
    fn write(value: &Value) -> Vec<u8> {
        let text = |text: &str| [b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat();
        let filled = |start: &[u8], items: Vec<Vec<u8>>, end: &[u8]| [start, &items.concat(), end].concat();
        match value {
            Value::Null => b"N".into(),
            Value::Bool(flag) => vec![0x89 - u8::from(*flag)],
            Value::Number(number) => match number.as_i64() {
                Some(number) => [b"\x8a\x08", &number.to_le_bytes()[..]].concat(),
                None => [b"G", &number.as_f64().unwrap().to_be_bytes()[..]].concat(),
            },
            Value::String(string) => text(string),
            Value::Array(items) => filled(b"](", items.iter().map(write).collect(), b"e"),
            Value::Object(pairs) => {
                filled(b"}(", pairs.iter().flat_map(|(key, it)| [text(key), write(it)]).collect(), b"u")
            }
        }
    }
    [b"\x80\x02", &write(value)[..], b"."].concat()
}

fn read(bytes: &[u8]) -> Result<Process, Error> {
    Reader::default().read(bytes, "trace_3", 0)
}

#[test]
fn a_pickle_and_json_as_anyone_saves_it_give_the_same_rank() {
    let rank = read(&pickled(&dump())).unwrap();
    assert_eq!((rank.rank, rank.world_size, rank.threads[0].frames[0].line), (Some(3), Some(4), Some(7)));
    let ring = &rank.records[0].data::<Evidence>().unwrap().rings[0];
    assert_eq!(
        (ring.count, ring.oldest_pending, &ring.entries[1].tensors),
        (2, Some(1), &vec![("Float".into(), vec![4, 2])])
    );
    let from_windows = format!("\u{feff}\r\n{:#}\r\n", dump()).replace('\n', "\r\n");
    for text in [dump().to_string(), from_windows] {
        assert!(may_be_one(text.as_bytes()));
        assert_eq!(read(text.as_bytes()), Ok(rank.clone()));
    }
}

#[test]
fn the_rank_is_taken_from_the_name() {
    let names = ["nccl_trace_rank_12", "12", "trace_12.json", "job7_Rank12_gpu03.pkl", "run-5-12"];
    assert_eq!(names.map(rank_in), [Some(12); 5]);
    assert_eq!(Reader::default().read(&pickled(&dump()), "trace", 0), Err(Error::NoRank));
}

#[test]
fn every_cut_is_called_one() {
    for whole in [pickled(&dump()), dump().to_string().into_bytes()] {
        (1..whole.len()).for_each(|length| assert_eq!(read(&whole[..length]), Err(Error::Cut), "{length}"));
    }
}

#[test]
fn a_pickle_that_would_run_something_is_refused() {
    assert_eq!(read(b"\x80\x02cos\nsystem\nX\x04\0\0\0true\x85R."), Err(Error::Code));
    assert_eq!(read(b"\x80\x04\x8c\x02os\x8c\x06system\x93."), Err(Error::Code));
}

#[test]
fn other_files_are_named_for_what_they_lack() {
    let edited = |edit: fn(&mut Value)| {
        let mut dump = dump();
        edit(&mut dump);
        read(&pickled(&dump)).unwrap_err()
    };
    assert_eq!(read(br#"{"schema": 1, "processes": []}"#), Err(Error::Foreign));
    assert_eq!(edited(|it| it["version"] = "3.0".into()), Error::Newer("3.0".into()));
    assert_eq!(edited(|it| drop(it.as_object_mut().unwrap().remove("entries"))), Error::NoEntries);
    assert_eq!(edited(|it| it["entries"][1]["state"] = 4.into()), Error::Corrupt("entry 1 lacks state".into()));
    assert!(matches!(edited(|it| it["pg_config"]["0"]["ranks"] = "[0, x]".into()), Error::Corrupt(_)));
}

#[test]
fn depth_and_repetition_cost_no_more_than_the_bytes() {
    let nested = [&b"\x80\x02]"[..], &b"\x85".repeat(1_000_000), b"."].concat();
    assert_eq!(read(&nested), Err(Error::Foreign));
    let nested = format!("{{\"entries\":{}", "[".repeat(1_000_000));
    assert!(matches!(read(nested.as_bytes()), Err(Error::Corrupt(problem)) if problem.contains("recursion limit")));
    // Each tuple holds the one before it twice, and a list holds itself.
    let doubling = [&b"\x80\x02]q\0h\0a"[..], &b"q\0h\0\x86".repeat(200), b"."].concat();
    assert_eq!(read(&doubling), Err(Error::Foreign));
    assert_eq!(read(b"\x80\x04\x8d\xff\xff\xff\xff\xff\xff\xff\xff"), Err(Error::Cut));
}

fn values() -> impl Strategy<Value = Value> {
    let leaves = prop_oneof![Just(Value::Null), any::<i64>().prop_map(Value::from), ".{0,8}".prop_map(Value::from)];
    leaves.prop_recursive(4, 32, 6, |inner| {
        let object = prop::collection::btree_map("[a-z]{0,4}", inner.clone(), 0..6).prop_map(Value::from_iter);
        prop_oneof![prop::collection::vec(inner, 0..6).prop_map(Value::from), object]
    })
}

fn is_equal(node: Node, value: &Value) -> bool {
    match value {
        Value::Array(items) => {
            node.items().len() == items.len() && node.items().zip(items).all(|(a, b)| is_equal(a, b))
        }
        Value::Object(pairs) => pairs.iter().all(|(key, value)| node.get(key).is_some_and(|it| is_equal(it, value))),
        _ => (node.integer(), node.text()) == (value.as_i64(), value.as_str()),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_plain_data_comes_back_from_either_form(value in values()) {
        prop_assert!(is_equal(pickle::parse(&pickled(&value)).unwrap().root(), &value));
        prop_assert!(is_equal(json::parse(value.to_string().as_bytes()).unwrap().root(), &value));
    }

    #[test]
    fn a_damaged_pickle_gives_a_message_or_a_rank_that_can_be_explained(edits: [(prop::sample::Index, u8); 2]) {
        let mut bytes = pickled(&dump());
        edits.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
        match read(&bytes) {
            Ok(rank) => {
                let snapshot = model::Snapshot { processes: vec![rank], ..Default::default() };
                prop_assert!(crate::explain(&snapshot).families[0].log.is_some());
            }
            Err(error) => prop_assert!(error.to_string().contains(';')),
        }
    }

    #[test]
    fn any_value_in_any_field_gives_a_message_or_a_rank(field: prop::sample::Index, value in values()) {
        let mut dump = dump();
        let entry = dump["entries"][1].as_object_mut().unwrap();
        let field = field.index(entry.len());
        *entry.values_mut().nth(field).unwrap() = value;
        match read(&pickled(&dump)) {
            Ok(rank) => prop_assert_eq!(rank.rank, Some(3)),
            Err(error) => prop_assert!(error.to_string().contains("entry 1 lacks")),
        }
    }
}
