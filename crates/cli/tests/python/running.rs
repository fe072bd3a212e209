//! Threads that run while they are read.

use crate::*;

#[test]
fn a_torn_chain_is_never_shown() {
    let chains = [
        &["<module>", "flip", "left_1", "left_2", "left_3"][..],
        &["<module>", "flip", "right_1", "right_2", "<lambda>", "right_3"],
    ];
    for (_, python) in interpreters(&["3.8", "3.11", "3.14t"]) {
        let target = Target::ready(&mut script(&python, "flipping.py"));
        let dumper = capture::dump::Dumper::new(Default::default());
        let mut deep = 0;
        for _ in 0..60 {
            let dump = serde_json::to_value(dumper.dump(&[capture::dump::Target::process(target.child.id())])).unwrap();
            let thread = &threads(&dump)[0];
            let mut calls: Vec<&str> = python_frames(thread).map(|frame| frame["function"].as_str().unwrap()).collect();
            calls.reverse();
            assert!(!calls.is_empty() && chains.iter().any(|chain| chain.starts_with(&calls)), "{calls:?}");
            for (native, caller) in [("zlib_crc32", "left_3"), ("zlib_adler32", "right_3")] {
                assert!(!functions(thread).contains(&native) || calls.last() == Some(&caller), "{thread}");
            }
            assert_eq!(thread["paused_us"], 0);
            deep += usize::from(calls.len() > 2);
        }
        assert!(deep > 0);
    }
}

#[test]
fn a_running_thread_shows_the_values_that_hold_still() {
    let Some(python) = interpreter("3.12") else { return };
    let target = Target::ready(&mut script(&python, "flipping.py"));
    let dump = json(&mut stallscope(&["dump", "--json", "--locals", &target.pid()]));
    let locals = &python_frames(&threads(&dump)[0]).last().unwrap()["locals"];
    assert_eq!(locals[0]["name"], "DATA", "{locals}");
}

#[test]
fn the_gils_holder_and_waiter_are_named() {
    for (_, python) in interpreters(&["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]) {
        let target = Target::ready(script(&python, "flipping.py").arg("hog"));
        wait_until("the second thread waits for the GIL", || {
            let dump = dump(&target.pid());
            named(&dump, "starved")["python"]["gil"] == "waits"
                && named(&dump, "MainThread")["python"]["gil"] == "holds"
        });
    }
}

#[test]
fn a_code_object_at_a_reused_address_gets_its_own_name() {
    struct Memory(sys::RemoteMemory);
    impl model::Memory for Memory {
        fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
            self.0.read(address, buffer)
        }
    }

    for (_, python) in interpreters(&["3.8", "3.11", "3.14"]) {
        let mut target = Target::spawn(&mut script(&python, "recompile.py"));
        let runtime = target.line().parse().unwrap();
        let memory = Memory(sys::RemoteMemory::open(target.child.id()).unwrap());
        let interpreter = python::Interpreter::attach(&memory, runtime).unwrap();
        let (mut names, mut addresses) = (python::Names::default(), std::collections::HashSet::new());
        for _ in 0..20 {
            let expected = target.line();
            target = target.settled();
            names.expire();
            let chain = interpreter.walk(&memory, interpreter.threads(&memory)[0].address).unwrap();
            let code = names.runs(&interpreter, &memory, &chain).unwrap()[0].frames[0].code.clone();
            assert_eq!(*code.function, *expected);
            addresses.insert(code.address);
            std::io::Write::write_all(target.child.stdin.as_mut().unwrap(), b"x").unwrap();
        }
        assert!(addresses.len() < 20, "no address was reused");
    }
}
