//! `top` and `record`'s progress, in a real terminal.

use crate::*;

/// A tmux server of this test's own.
struct Terminal(PathBuf);

impl Terminal {
    fn running(scratch: &Scratch, script: &str) -> Self {
        let terminal = Self(scratch.path("tmux"));
        let script = format!("cd '{}'; {script}; echo status $?; sleep 600", scratch.path("").display());
        terminal.tmux(&["-f", "/dev/null", "new-session", "-d", "-x", "120", "-y", "50", "sh", "-c", &script]);
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        stdout(&Command::new("tmux").arg("-S").arg(&self.0).args(arguments).output().unwrap())
    }

    fn wait_for(&self, text: &str) -> String {
        let mut screen = String::new();
        wait_until(&format!("the screen shows {text}"), || {
            screen = self.tmux(&["capture-pane", "-p"]);
            screen.contains(text)
        });
        screen
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn top_shows_functions_calls_and_threads_and_gives_the_terminal_back() {
    if lacks_program("tmux") {
        return;
    }
    let scratch = Scratch::new();
    let server = Target::ready(Command::new(cases(&scratch)).arg("server"));
    let terminal = Terminal::running(&scratch, &format!("'{BINARY}' top {}", server.pid()));
    assert!(terminal.wait_for("burn  cases").contains("CPU time of cases server"));
    terminal.tmux(&["send-keys", "Tab", "Tab"]);
    terminal.wait_for(r"<b>;\u{1b}[2J</b>");
    terminal.tmux(&["send-keys", "BTab", "/", "POOL", "Enter"]);
    wait_until("only the filtered call is listed", || !terminal.wait_for("pool_worker").contains("burn"));
    terminal.tmux(&["send-keys", "q"]);
    assert!(!terminal.wait_for("status 0").contains("Functions"));

    let piped = stallscope(&["top", &server.pid()]).output().unwrap();
    assert!(piped.status.code() == Some(1) && stderr(&piped).contains("needs a terminal"));
}

#[test]
fn top_in_wall_mode_is_headed_by_the_bottlenecks() {
    if lacks_program("tmux") {
        return;
    }
    let scratch = Scratch::new();
    let job = Target::ready(Command::new("python3").arg("-B").arg(repository("tests/programs/slow/back_off.py")));
    let terminal = Terminal::running(&scratch, &format!("'{BINARY}' top --mode wall {}", job.pid()));
    let screen = terminal.wait_for("% sleep: the main thread sleeps in");
    assert!(screen.contains("Slow: ") && screen.contains("back_off (back_off.py:"), "{screen}");
}

#[test]
fn record_shows_progress_until_ctrl_c() {
    if lacks_program("tmux") {
        return;
    }
    let scratch = Scratch::new();
    let server = Target::ready(Command::new(cases(&scratch)).arg("server"));
    let terminal = Terminal::running(&scratch, &format!("trap : INT; '{BINARY}' record -p {}", server.pid()));
    terminal.wait_for("Ctrl-C finishes");
    terminal.tmux(&["send-keys", "C-c"]);
    let screen = terminal.wait_for("status 0");
    assert!(screen.contains("to stallscope.data") && !screen.contains("Ctrl-C finishes"), "{screen}");
}

#[test]
fn top_ends_when_its_terminal_closes_or_stalls() {
    let job = Target::spawn(Command::new("sleep").arg("600"));
    let mut trials = Command::new("/usr/bin/python3");
    trials.arg(repository("tests/programs/wrappers/terminals.py")).args([BINARY, "top", &job.pid()]);
    let endings = "closed 0\nclosed under nohup 0\nhalf a key 0\ntwo rows 0\nstalled 0\n";
    assert_eq!(succeed(&mut trials), endings);
}
