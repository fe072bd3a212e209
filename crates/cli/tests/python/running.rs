//! Threads that run while they are read.

use crate::*;

#[test]
fn a_torn_chain_is_never_shown() {
    let chains = [
        &["<module>", "flip", "left_1", "left_2", "left_3"][..],
        &["<module>", "flip", "right_1", "right_2", "<lambda>", "right_3"],
    ];
    for (_, python) in interpreters(&["3.8", "3.11", "3.12", "3.14t"]) {
        let target = Target::ready(&mut script(&python, "flipping.py"));
        let mut deep = 0;
        for _ in 0..15 {
            let dump = dump(&target.pid());
            let thread = &threads(&dump)[0];
            let mut calls: Vec<&str> = python_frames(thread).map(|frame| frame["function"].as_str().unwrap()).collect();
            calls.reverse();
            assert!(!calls.is_empty() && chains.iter().any(|chain| chain.starts_with(&calls)), "{calls:?}");
            deep += usize::from(calls.len() > 2);
        }
        assert!(deep > 0);
    }
}

#[test]
fn the_gils_holder_and_waiter_are_named() {
    for (_, python) in interpreters(&["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14"]) {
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
