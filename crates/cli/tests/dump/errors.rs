//! What cannot be read gets a clear message or a marked partial result.

use std::process::Stdio;

use super::*;

/// Above the kernel's limit on pids.
const NO_PID: &str = "5000000";

#[track_caller]
fn assert_fails(command: &mut Command, status: i32, words: &str) {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{}", stderr(&output));
    assert!(stderr(&output).contains(words), "{}", stderr(&output));
}

#[test]
fn a_missing_pid_fails_alone_and_is_partial_among_others() {
    for command in ["dump", "why", "inspect"] {
        assert_fails(&mut stallscope(&[command, NO_PID]), 1, "pid 5000000: no such process");
    }
    let target = Target::spawn(Command::new("sleep").arg("100")).settled();
    let output = stallscope(&["dump", "--json", NO_PID, &target.pid()]).output().unwrap();
    let dump: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), threads(&dump).len()), (Some(3), 1));
    assert_eq!(dump["failures"][0]["pid"].to_string(), NO_PID);
    assert_fails(&mut stallscope(&["dump", &format!("{}/{NO_PID}", target.pid())]), 1, "no thread 5000000");
}

#[test]
fn wrong_usage_is_status_two() {
    assert_fails(&mut stallscope(&["dump"]), 2, "TARGET");
    assert_fails(&mut stallscope(&["dump", "1/Q"]), 2, "states from");
    assert_fails(&mut stallscope(&["dump", "--timeout", "soon", NO_PID]), 2, "such as 500ms");
    assert_fails(&mut stallscope(&["dump", "--pause", "maybe", NO_PID]), 2, "if-needed");
}

#[test]
fn a_32_bit_process_is_named() {
    let scratch = Scratch::new();
    scratch.shell("printf '.globl _start\\n_start: mov $29, %%eax\\nint $0x80\\n' | as --32 -o narrow.o; ld -m elf_i386 -o narrow narrow.o");
    let Ok(child) = Command::new(scratch.path("narrow")).spawn() else {
        // Where the kernel cannot run one, nobody can ask about one.
        return assert!(!std::fs::exists("/proc/sys/abi/vsyscall32").unwrap());
    };
    let mut child = child;
    let output = stallscope(&["dump", &child.id().to_string()]).output().unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr(&output).contains("32-bit"));
}

#[test]
fn a_denial_names_the_capability() {
    if !lacks_root() {
        let target = Target::spawn(Command::new("sleep").arg("100"));
        let words = "belongs to user 0; run with sudo, or with CAP_SYS_PTRACE";
        assert_fails(Scratch::new().unprivileged_stallscope().args(["dump", &target.pid()]), 1, words);
    }
}

#[test]
fn a_zombie_is_named() {
    let target = Target::spawn(&mut Command::new("true"));
    wait_until("it has exited", || target.states() == ['Z']);
    assert_fails(&mut stallscope(&["dump", &target.pid()]), 1, "zombie");
}

#[test]
fn a_target_that_dies_or_execs_midway_is_never_shown_as_whole_and_wrong() {
    let scratch = Scratch::new();
    let program = scratch.compile(SHAPES, "");
    let replacing = shape(&mut Command::new(&program), "exec");
    for round in 0..40 {
        let dying = shape(&mut Command::new(&program), "deep-spinning");
        for target in [&replacing, &dying] {
            let mut command =
                stallscope(&["dump", "--json", "--pause", ["if-needed", "all"][round % 2], &target.pid()]);
            let dumper = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
            if std::ptr::eq(target, &dying) {
                std::thread::sleep(std::time::Duration::from_millis(round as u64));
                signal("KILL", &dying.pid());
            }
            let output = dumper.wait_with_output().unwrap();
            match output.status.code() {
                Some(0) if std::ptr::eq(target, &dying) => {
                    assert_whole(
                        &threads(&serde_json::from_slice(&output.stdout).unwrap())[0],
                        &["descend", "main"],
                        "dying",
                    );
                }
                Some(0) => {}
                Some(1 | 3) => {
                    assert!(["exited", "exec"].iter().any(|word| stderr(&output).contains(word)), "{}", stderr(&output))
                }
                _ => panic!("{output:?}"),
            }
        }
    }
}

#[test]
fn a_corrupt_stack_is_marked() {
    let scratch = Scratch::new();
    let target = shape(&mut Command::new(scratch.compile(SHAPES, "-fno-stack-protector")), "smashed");
    let dump = dump(&target, &[]);
    assert_eq!(functions(&threads(&dump)[0]).last(), Some(&"smash"));
    assert!(threads(&dump)[0]["end"].as_str().unwrap().contains("0x4141414141414141 is not code"));
    assert!(succeed(&mut stallscope(&["dump", &target.pid()])).contains("[incomplete: "));
}

#[test]
fn damage_to_any_part_of_a_binary_that_still_runs_costs_only_names() {
    let scratch = Scratch::new();
    let whole = std::fs::read(scratch.compile(SHAPES, "-g")).unwrap();
    let sections = scratch.shell(
        "readelf -SW shapes | sed 's/.*] //' | awk '/^.(debug|symtab|strtab|shstrtab|eh_frame)/ {print $4, $5}'",
    );
    let hex = |number| usize::from_str_radix(number, 16).unwrap();
    let mut ranges: Vec<_> =
        sections.lines().filter_map(|line| line.split_once(' ')).map(|(at, size)| (hex(at), hex(size))).collect();
    let headers = u64::from_le_bytes(whole.as_chunks().0[5]) as usize;
    ranges.extend([(headers, whole.len() - headers), (40, 8), (58, 6)]);
    let mut random = 1u32;
    for (round, &(start, length)) in ranges.repeat(3).iter().enumerate() {
        let mut damaged = whole.clone();
        for byte in damaged[start..start + length].iter_mut().step_by([1, 7, 61][round / ranges.len()]) {
            random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            *byte = (random >> 24) as u8;
        }
        std::fs::write(scratch.path("bytes"), damaged).unwrap();
        scratch.shell("install bytes damaged");
        let target = shape(&mut Command::new(scratch.path("damaged")), "plain");
        assert!(functions(&threads(&dump(&target, &[]))[0])[0].contains("pause"), "{start:#x}");
        succeed(&mut stallscope(&["inspect", &target.pid()]));
    }
}

#[test]
fn a_closed_pipe_is_quiet_and_a_full_disk_is_not() {
    let target = Target::spawn(Command::new("sleep").arg("100")).settled();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = stallscope(&["dump", &target.pid()]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), stderr(&output)), (Some(0), String::new()));
    assert_fails(
        stallscope(&["dump", &target.pid()]).stdout(std::fs::File::create("/dev/full").unwrap()),
        1,
        "No space",
    );
}

#[test]
fn a_timeout_is_a_failure_that_says_so() {
    let target = Target::spawn(Command::new("sleep").arg("100"));
    let output = stallscope(&["dump", "--timeout", "1ns", &target.pid()]).output().unwrap();
    assert!(matches!(output.status.code(), Some(1 | 3)) && stderr(&output).contains("--timeout"), "{output:?}");
}
