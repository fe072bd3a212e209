//! The text that a person reads.

use super::*;

#[test]
fn identical_stacks_are_grouped_recursion_is_folded_and_the_unusual_come_first() {
    let scratch = Scratch::new();
    let target = Target::ready(Command::new(scratch.compile("tests/workloads/stall_meter.c", "-g")).args(["50", "30"]));
    wait_until("only the spinner runs", || target.states().iter().filter(|&&state| state == 'R').count() == 1);
    let text = succeed(&mut stallscope(&["dump", &target.pid()]));
    let headings: Vec<_> = text.lines().filter(|line| line.contains("): ") || line.contains("\": ")).collect();
    assert_eq!(headings.len(), 4, "{text}");
    assert!(headings[0].ends_with("\"spinner\": running (R)"), "{text}");
    assert!(headings[1].contains("sleeping (S) in read on pipe:["), "{text}");
    assert!(headings[3].starts_with("50 threads \"sleeper\""), "{text}");
    assert!(text.contains("none paused") && text.contains("×30") && !text.contains('\x1b'), "{text}");

    let all = succeed(&mut stallscope(&["dump", "--all", &target.pid()]));
    assert_eq!(all.matches("    descend ").count(), 50 * 30);
}

#[test]
fn a_terminal_gets_colour_but_never_a_targets_escapes() {
    let scratch = Scratch::new();
    let name = "a\x1b]0;b\x07\nc";
    std::fs::rename(scratch.compile(SHAPES, ""), scratch.path(name)).unwrap();
    let target = shape(&mut Command::new(scratch.path(name)), "plain");
    assert_eq!(threads(&dump(&target, &[]))[0]["name"], name);
    for command in ["dump", "inspect"] {
        let script =
            format!("env -u NO_COLOR -u CI TERM=xterm script -qec '{BINARY} {command} {}' /dev/null", target.pid());
        let text = scratch.shell(&script);
        assert!(
            text.contains("\x1b[1m") && text.contains(r"a\u{1b}]0;b\u{7}\nc") && !text.contains('\x07'),
            "{text:?}"
        );
    }
}

#[test]
fn a_wait_names_its_socket_or_file() {
    let scratch = Scratch::new();
    let script = "import os, socket, threading\n\
                  os.mkfifo('fifo'); server = socket.create_server(('127.0.0.1', 0))\n\
                  threading.Thread(target=open, args=['fifo']).start()\n\
                  print(server.getsockname()[1], flush=True); server.accept()";
    let mut target = Target::spawn(Command::new("python3").args(["-c", script]).current_dir(scratch.path("")));
    let port = target.line();
    let target = target.settled();
    let text = succeed(&mut stallscope(&["dump", &target.pid()]));
    assert!(
        text.contains(&format!("on tcp 127.0.0.1:{port} (listening)")) && text.contains("in openat on fifo"),
        "{text}"
    );
}

#[test]
fn every_command_has_an_example_and_a_completion() {
    let completions = succeed(&mut stallscope(&["completions", "bash"]));
    for command in ["dump", "why", "inspect", "doctor", "demo"] {
        assert!(succeed(&mut stallscope(&[command, "--help"])).contains(&format!("  stallscope {command}")));
        assert!(completions.contains(command));
    }
}
