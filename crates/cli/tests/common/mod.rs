//! What the end-to-end tests share: building programs, starting them, and running the binary on them.
#![allow(dead_code)] // Each test binary uses its own part.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_stallscope");
const NOBODY: u32 = 65534;

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A path under the folder that `scripts/test` installs tools into.
pub fn tool(path: &str) -> PathBuf {
    let default = || Path::new(&std::env::var_os("HOME").unwrap()).join(".cache/stallscope-tests");
    std::env::var_os("STALLSCOPE_TEST_TOOLS").map_or_else(default, PathBuf::from).join(path)
}

/// For `if lacks(..) { return; }`: says that the test is skipped and why. In CI it fails the test instead.
pub fn lacks(present: bool, what: &str) -> bool {
    if !present {
        assert!(std::env::var_os("CI").is_none(), "CI must provide {what}");
        // Straight to stderr, because the harness hides what a passing test prints.
        let note = format!("SKIPPED {}: needs {what}\n", std::thread::current().name().unwrap_or("test"));
        std::io::Write::write_all(&mut std::io::stderr(), note.as_bytes()).unwrap();
    }
    !present
}

pub fn lacks_root() -> bool {
    lacks(is_root(), "root")
}

pub fn lacks_program(name: &str) -> bool {
    lacks(Command::new("sh").args(["-c", "command -v \"$0\"", name]).output().unwrap().status.success(), name)
}

pub fn is_root() -> bool {
    std::os::unix::fs::MetadataExt::uid(&std::fs::metadata("/proc/self").unwrap()) == 0
}

/// Makes the command run without privilege, if we have any.
pub fn unprivileged(command: &mut Command) -> &mut Command {
    if is_root() { command.uid(NOBODY).gid(NOBODY).env("HOME", "/nonexistent") } else { command }
}

/// A temporary folder that an unprivileged user can use too.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o777)).unwrap();
        Self(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a shell script in the folder, with `$REPO` set, and returns what it printed.
    pub fn shell(&self, script: &str) -> String {
        succeed(Command::new("sh").args(["-ec", script]).env("REPO", repository("")).current_dir(self.0.path()))
    }

    /// Compiles a C or C++ file of the repository; the program is named after it.
    pub fn compile(&self, source: &str, flags: &str) -> PathBuf {
        let name = Path::new(source).file_stem().unwrap().to_str().unwrap();
        let compiler = if source.ends_with(".cpp") { "g++" } else { "gcc" };
        self.shell(&format!("{compiler} -O2 -pthread -o {name} \"$REPO/{source}\" {flags}"));
        self.path(name)
    }

    /// The binary, run without privilege from a copy that such a user can reach.
    pub fn unprivileged_stallscope(&self) -> Command {
        if !self.path("stallscope").exists() {
            // Copied by another process: a file that we had open for writing while another test forked is busy.
            succeed(Command::new("cp").arg(BINARY).arg(self.path("stallscope")));
        }
        let mut command = Command::new(self.path("stallscope"));
        unprivileged(&mut command).env_remove("DEBUGINFOD_URLS");
        command
    }
}

/// A program that a test started. It and its process group are killed on drop.
pub struct Target {
    pub child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Target {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        Self { child, stdout }
    }

    /// Starts the program and waits for its first line.
    pub fn ready(command: &mut Command) -> Self {
        let mut target = Self::spawn(command);
        target.line();
        target
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.stdout.read_line(&mut line).unwrap() > 0, "the target closed its output");
        line.trim_end().into()
    }

    pub fn pid(&self) -> String {
        self.child.id().to_string()
    }

    /// The kernel's state letter for each thread.
    pub fn states(&self) -> Vec<char> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
        let stats = threads.filter_map(|thread| std::fs::read(thread.path().join("stat")).ok());
        stats.filter_map(|stat| Some(stat[stat.iter().rposition(|&byte| byte == b')')? + 2] as char)).collect()
    }

    /// Waits until no thread has been running for a moment.
    pub fn settled(self) -> Self {
        let mut quiet = 0;
        wait_until("the target is asleep", || {
            quiet = if self.states().contains(&'R') { 0 } else { quiet + 1 };
            quiet > 5
        });
        self
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        signal("KILL", &format!("-{}", self.pid()));
        let _ = self.child.wait();
    }
}

pub fn signal(name: &str, pid: &str) {
    Command::new("sh").args(["-c", "kill -s $0 -- $1", name, pid]).output().unwrap();
}

/// Polls until the condition holds. The limit only turns a hang into a failure.
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn stallscope(arguments: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments).env_remove("DEBUGINFOD_URLS");
    command
}

/// Runs a command that must exit 0, and returns its stdout.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}\n{}{}", output.status, stdout(&output), stderr(&output));
    stdout(&output)
}

pub fn json(command: &mut Command) -> Value {
    serde_json::from_str(&succeed(command)).unwrap()
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// The function of each frame of a thread or an allocation, innermost first; empty where it has no name.
pub fn functions(holder: &Value) -> Vec<&str> {
    holder["frames"].as_array().unwrap().iter().map(|frame| frame["function"].as_str().unwrap_or("")).collect()
}

/// The threads of the first process of a dump.
pub fn threads(dump: &Value) -> &[Value] {
    dump["processes"][0]["threads"].as_array().unwrap()
}
