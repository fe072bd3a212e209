//! What is read besides frames: waits, pools, counters, variables and tasks.

use serde_json::json;

use crate::*;

#[test]
fn each_wait_is_named_with_its_owner() {
    for (_, python) in interpreters(&VERSIONS) {
        let (target, tids) = reporting(&mut script(&python, "waits.py"));
        let dump = dump(&target.pid());
        let thread = |name: &str| json!({"thread": tids[name]});
        for (waiter, on, name, owner, inferred) in [
            ("lock", "lock", json!("plain"), thread("holder"), true),
            ("attribute", "lock", json!("self.mutex"), thread("holder"), true),
            ("unowned", "lock", json!("handed_over"), Value::Null, false),
            ("rlock", "rlock", json!("reentrant"), thread("holder"), false),
            ("guarded", "rlock", json!("guarded"), thread("holder"), false),
            ("orphan", "rlock", json!("abandoned"), json!("exited"), false),
            ("join", "thread", json!("holder"), thread("holder"), false),
            ("MainThread", "thread", json!("holder"), thread("holder"), false),
            ("second importer", "import", json!("slow_module"), thread("importer"), false),
            ("condition", "condition", json!("idle"), Value::Null, false),
            ("event", "event", json!("never"), Value::Null, false),
            ("get", "queue-get", json!("empty"), Value::Null, false),
            ("put", "queue-put", json!("full"), Value::Null, false),
            ("drain", "queue-join", json!("full"), Value::Null, false),
            ("semaphore", "semaphore", json!("tokens"), Value::Null, false),
            ("barrier", "barrier", json!("barrier"), Value::Null, false),
            ("queued", "queued-future", Value::Null, Value::Null, false),
        ] {
            let wait = &named(&dump, waiter)["python"]["wait"];
            let found = json!([wait["on"], wait["name"], wait["owner"], wait["inferred"]]);
            assert_eq!(found, json!([on, name, owner, inferred]), "{waiter}");
        }
        let worker = &named(&dump, "running")["python"]["wait"]["owner"];
        assert!([thread("pool_0"), thread("pool_1")].contains(worker), "{worker}");

        let process = &dump["processes"][0];
        let pool = &process["python"]["pools"][0];
        assert_eq!(json!([pool["name"], pool["queued"], pool["workers"][1]["busy"]]), json!(["pool", 3, true]));
        assert_eq!(process["rank"], 5, "set in os.environ after the start");
        let counter = |name, value| json!({"function": "train", "name": name, "value": value});
        assert_eq!(named(&dump, "train")["python"]["counters"], json!([counter("epoch", 2), counter("batch_idx", 7)]));
        assert!(!dump.to_string().contains("hunter2"));
    }
}

#[test]
fn a_process_pool_tells_its_workers_and_backlog() {
    let code = "import concurrent.futures as f, time; pool = f.ProcessPoolExecutor(2); \
                work = [pool.submit(time.sleep, 999) for _ in range(7)]; print(0, flush=True); work[0].result()";
    for (_, python) in interpreters(&["3.8", "3.12", "3.14"]) {
        let (target, _) = reporting(Command::new(python).args(["-c", code]));
        let dump = dump(&target.pid());
        let pool = &dump["processes"][0]["python"]["pools"][0];
        assert_eq!((&pool["queued"], pool["processes"].as_array().unwrap().len()), (&json!(5), 2));
    }
}

#[test]
fn locals_are_written_as_python_would_and_only_on_request() {
    for (_, python) in interpreters(&VERSIONS) {
        let (target, expected) = reporting(&mut script(&python, "values.py"));
        assert!(!dump(&target.pid()).to_string().contains("shard-00003"));
        let dump = json(&mut stallscope(&["dump", "--json", "--locals", &target.pid()]));
        let locals = python_frames(&threads(&dump)[0]).next().unwrap()["locals"].as_array().unwrap();
        let value = |name: &str| locals.iter().find(|local| local["name"] == name).unwrap()["value"].as_str().unwrap();
        for (name, repr) in expected.as_object().unwrap() {
            assert_eq!(value(name), repr, "{name}");
        }
        assert_eq!((value("model"), value("long_list")), ("<Model>", "[0, 1, 2, 3, 4, 5, 6, 7, ...]"));
        assert!(value("long_text").len() < 200);
        assert!(succeed(&mut stallscope(&["dump", "--locals", &target.pid()])).contains("'shard-00003.tar'"));
    }
}

#[test]
fn suspended_tasks_have_their_await_chains() {
    for (_, python) in interpreters(&VERSIONS) {
        let (target, mut expected) = reporting(&mut script(&python, "tasks.py"));
        // Python itself cannot see through an asynchronous generator.
        let through = expected["handler"].as_array().unwrap()[..2].iter().cloned();
        expected["stream"] = through.chain([json!(["rows", 17]), json!(["stream", 22])]).collect();

        let dump = dump(&target.pid());
        let tasks = dump["processes"][0]["python"]["tasks"].as_array().unwrap();
        let task = |name: &str| tasks.iter().find(|task| task["name"] == name).unwrap();
        for (name, chain) in expected.as_object().unwrap() {
            let found = frames(task(name)).iter().map(|frame| json!([frame["function"], frame["line"]]));
            assert_eq!(found.collect::<Value>(), *chain, "{name}");
        }
        assert_eq!(tasks.len(), 7, "the finished task is left out");
        assert_eq!(task("waiter")["awaits"], json!(["handler"]));
        assert_eq!(task("fan-out")["awaits"].as_array().unwrap().len(), 2);
        let text = succeed(&mut stallscope(&["dump", &target.pid()]));
        assert!(text.contains("fan-out") && text.contains("tasks.py:31"), "{text}");
    }
}
