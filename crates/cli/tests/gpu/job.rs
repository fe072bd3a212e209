//! Building the test programs, starting them under the probe, and driving clients.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;

use crate::common::*;

/// A path among the packages of a virtual environment that `scripts/test` made.
pub fn package(environment: &str, path: &str) -> PathBuf {
    let python = tool(environment).join("lib").read_dir().into_iter().flatten().flatten().next();
    python.map_or_else(|| tool(environment), |python| python.path()).join("site-packages").join(path)
}

pub fn lacks_tools() -> bool {
    lacks(package("gpu", "nvidia/cu13/include/cuda.h").exists(), "scripts/setup/gpu.sh")
}

/// Runs a script with `$CUDA` set to the flag for NVIDIA's headers, and `$HERE` to the folder of the programs.
pub fn build(folder: &Path, script: &str) {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).env("HERE", repository("tests/programs/gpu")).current_dir(folder);
    succeed(shell.env("CUDA", format!("-I{}", package("gpu", "nvidia/cu13/include").display())));
}

/// The simulated driver and the programs. Each is renamed into place, since another run may be using the old one.
pub static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("gpu");
    std::fs::create_dir_all(&folder).unwrap();
    build(
        &folder,
        r#"make() {
             out=$1 source=$HERE/$2; shift 2
             [ "$out" -nt "$source" -a "$out" -nt "$HERE/sim.h" ] || { g++ -std=c++20 -O1 -g -pthread $CUDA "$source" "$@" -o $$ && mv $$ $out; }
           }
           make libcuda.so.1 driver.cpp -shared -fPIC -Wl,-Bsymbolic,-soname,libcuda.so.1
           make cuda_job cuda_job.cpp libcuda.so.1
           make cuda_cases cuda_cases.cpp libcuda.so.1
           make random_job random_job.cpp libcuda.so.1
           make opencl_job opencl_job.cpp -lOpenCL"#,
    );
    folder
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Runtime {
    Cuda,
    OpenCl,
}

impl Runtime {
    pub const BOTH: [Self; 2] = [Self::Cuda, Self::OpenCl];

    pub fn program(self) -> PathBuf {
        BUILT.join(if self == Self::Cuda { "cuda_job" } else { "opencl_job" })
    }
}

/// Gives a command the simulated driver, and caches that are the tests' own.
pub fn with_driver(command: &mut Command) -> &mut Command {
    command.env("LD_LIBRARY_PATH", &*BUILT).env("XDG_CACHE_HOME", &*BUILT).env("POCL_MAX_PTHREAD_COUNT", "2")
}

/// `stallscope run`, to which the caller adds the command.
pub fn probed() -> Command {
    let mut command = stallscope(&["run"]);
    with_driver(&mut command);
    command
}

pub fn python(environment: &str, script: &str) -> [PathBuf; 2] {
    [tool(environment).join("bin/python"), repository("tests/programs/gpu").join(script)]
}

/// A program that answers each line with a line.
pub struct Job {
    pub target: Target,
    pub scratch: Scratch,
}

impl Job {
    pub fn start(runtime: Runtime) -> Self {
        Self::of(probed().arg(runtime.program()))
    }

    /// One of the programs in [`BUILT`], under the probe.
    pub fn probed(program: &str) -> Self {
        Self::of(probed().arg(BUILT.join(program)))
    }

    pub fn alone(program: &str) -> Self {
        Self::of(with_driver(&mut Command::new(BUILT.join(program))))
    }

    /// Its temporary files go to `scratch`.
    pub fn of(command: &mut Command) -> Self {
        let scratch = Scratch::new();
        Self { target: Target::ready(command.env("TMPDIR", scratch.path(""))), scratch }
    }

    pub fn pid(&self) -> String {
        self.target.pid()
    }

    pub fn tell(&mut self, line: &str) {
        writeln!(self.target.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn ask(&mut self, line: &str) -> String {
        self.tell(line);
        self.target.line()
    }

    pub fn number(&mut self, line: &str) -> u64 {
        self.ask(line).parse().unwrap()
    }

    /// Closes its input, and expects it to exit cleanly.
    pub fn end(&mut self) {
        self.target.child.stdin.take();
        assert!(self.target.child.wait().unwrap().success());
    }

    pub fn gpu(&self, command: &str) -> Command {
        let mut command = stallscope(&["gpu", command, &self.pid()]);
        command.current_dir(self.scratch.path(""));
        command
    }

    pub fn status(&self) -> Value {
        json(self.gpu("status").arg("--json"))
    }

    pub fn why(&self) -> Value {
        json(&mut stallscope(&["why", "--json", &self.pid()]))
    }

    /// On a loaded machine the work before a hang may have seemed slow, which makes a short stall no news.
    pub fn why_stuck(&self) -> Value {
        let mut why = Value::Null;
        wait_until("the verdict is in", || {
            why = self.why();
            why["verdict"] == "stuck"
        });
        why
    }

    pub fn memory(&self) -> Value {
        json(self.gpu("memory").arg("--json"))
    }

    pub fn read(&self, name: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.scratch.path(name)).unwrap()).unwrap()
    }

    /// The trace of what `work` has the job do, and its summary.
    pub fn traced(&mut self, work: impl FnOnce(&mut Self)) -> (Value, String) {
        let client = Client::start(self.gpu("trace").args(["-o", "trace.json"]));
        work(self);
        let summary = client.stop();
        (self.read("trace.json"), summary)
    }

    pub fn logged(&mut self, work: impl FnOnce(&mut Self)) -> String {
        let client = Client::start(&mut self.gpu("calls"));
        work(self);
        client.stop()
    }
}

/// A request that lasts until it is interrupted, so that no test depends on how long anything takes.
pub struct Client {
    pub child: Child,
    stderr: BufReader<ChildStderr>,
}

impl Client {
    /// Returns once the request is open.
    pub fn start(command: &mut Command) -> Self {
        let mut child =
            command.args(["--duration", "10m"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stderr, mut line) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        while !["tracing", "logging", "watching"].iter().any(|start| line.starts_with(start)) {
            let before = std::mem::take(&mut line);
            assert!(stderr.read_line(&mut line).unwrap() > 0, "the client ended: {before}");
        }
        Self { child, stderr }
    }

    pub fn stop(self) -> String {
        signal("INT", &self.child.id().to_string());
        self.wait()
    }

    pub fn wait(mut self) -> String {
        let (mut output, mut errors) = (String::new(), String::new());
        self.child.stdout.take().unwrap().read_to_string(&mut output).unwrap();
        self.stderr.read_to_string(&mut errors).unwrap();
        assert!(self.child.wait().unwrap().success(), "{errors}");
        output
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("not a list: {value}"))
}

pub fn events<'a>(trace: &'a Value, category: &str) -> Vec<&'a Value> {
    list(&trace["traceEvents"]).iter().filter(|event| event["cat"] == category).collect()
}

pub fn names<'a>(items: impl IntoIterator<Item = &'a Value>) -> Vec<&'a str> {
    items.into_iter().map(|item| item["name"].as_str().unwrap()).collect()
}

pub fn stack_of<'a>(trace: &'a Value, event: &Value) -> &'a Value {
    &trace["stallscope"]["stacks"][event["args"]["stack"].as_u64().unwrap() as usize]
}

/// The number of the line of a test program that holds this text.
pub fn line_of(program: &str, text: &str) -> usize {
    let source = std::fs::read_to_string(repository("tests/programs/gpu").join(program)).unwrap();
    source.lines().position(|line| line.contains(text)).unwrap() + 1
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Runs a command that must exit with this status, and returns its stderr.
#[track_caller]
pub fn fail(command: &mut Command, status: i32) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{}", stderr(&output));
    stderr(&output)
}
