//! `why` on real PyTorch jobs: on gloo, and on NCCL with a stand-in for the GPU.
#![cfg(feature = "torch-tests")]

#[path = "../common/mod.rs"]
mod common;
mod frameworks;
mod gloo;
mod nccl;
#[cfg(feature = "torch-full")]
mod releases;
#[path = "../common/stated.rs"]
mod stated;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use common::*;
use serde_json::{Value, json};

/// Each job takes seconds to start, so variations on one are left to `scripts/test --torch-full`.
const IS_FULL: bool = cfg!(feature = "torch-full");

/// Ranks spin while they wait, so two jobs at once would starve each other.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn why(target: impl AsRef<std::ffi::OsStr>) -> Value {
    let output = stallscope(&["why", "--json"]).arg(target).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", stderr(&output)))
}

fn list<'a>(diagnosis: &'a Value, field: &str) -> &'a [Value] {
    diagnosis[field].as_array().unwrap()
}

fn is_hung(diagnosis: &Value) -> bool {
    matches!(diagnosis["verdict"].as_str(), Some("stuck" | "deadlock"))
}

/// The guilty rank says when it goes wrong, and the others may then still be on their way to waiting for it.
fn until_hung(pid: &str) -> Value {
    std::iter::repeat_with(|| why(pid)).take(5).find(is_hung).unwrap_or_else(|| why(pid))
}

#[track_caller]
fn assert_blames(diagnosis: &Value, rank: u32, words: &str) {
    let summary = diagnosis["summary"].as_str().unwrap();
    assert!(is_hung(diagnosis) && diagnosis["culprits"][0]["rank"] == rank, "{summary}");
    assert!(regex_lite::Regex::new(words).unwrap().is_match(summary), "no /{words}/ in: {summary}");
}

/// A program of `tests/programs/torch`, once it has printed READY.
struct Job {
    target: Target,
    folder: Scratch,
    _alone: MutexGuard<'static, ()>,
}

impl Job {
    /// `release` is the folder of a PyTorch among the tools.
    fn on_stand_in(release: &str, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(repository("tests/programs/torch/with-stand-in"));
        command.arg(tool(release).join("bin/python")).arg(repository("tests/programs/torch").join(program));
        command.args(arguments).env("STAND_IN_FOLDER", Path::new(env!("CARGO_TARGET_TMPDIR")).join(release));
        command
    }

    fn mode(mode: &str, guilty: u32) -> Command {
        Self::on_stand_in("torch", "nccl_hang.py", &[mode, &guilty.to_string()])
    }

    fn scene(backend: &str, scene: &str) -> Command {
        if backend == "nccl" {
            return Self::on_stand_in("torch", "scenes.py", &[backend, scene]);
        }
        let mut command = Command::new(tool("torch/bin/python"));
        command.arg(repository("tests/programs/torch/scenes.py")).args([backend, scene]);
        command
    }

    fn start(command: &mut Command) -> Self {
        let (_alone, folder) = (alone(), Scratch::new());
        command.env("DUMPS", folder.path("")).env("PYTHONDONTWRITEBYTECODE", "1").env("OMP_NUM_THREADS", "1");
        let log = std::fs::File::create(folder.path("log")).unwrap();
        let mut target = Target::spawn(command.current_dir(folder.path("")).stderr(log));
        while target.line() != "READY" {}
        Self { target, folder, _alone }
    }

    fn watched(command: &Command) -> Self {
        let mut run = stallscope(&["run", "--watchdog", "4s", "--"]);
        run.arg(command.get_program()).args(command.get_args());
        Self::start(run.envs(command.get_envs().map(|(name, value)| (name, value.unwrap()))))
    }

    #[track_caller]
    fn assert_blames(&self, rank: u32, words: &str) -> Value {
        let diagnosis = until_hung(&self.target.pid());
        assert_blames(&diagnosis, rank, words);
        diagnosis
    }

    fn snapshots(&self) -> Vec<PathBuf> {
        let files = std::fs::read_dir(self.folder.path("")).unwrap().map(|entry| entry.unwrap().path());
        files.filter(|path| path.extension().is_some_and(|it| it == "snap")).collect()
    }

    /// The folders of pickles and of JSON that PyTorch writes when asked.
    fn dumps(&self) -> [PathBuf; 2] {
        std::fs::write(self.folder.path("now"), "").unwrap();
        wait_until("every rank has dumped", || (0..4).all(|rank| self.folder.path(&format!("done-{rank}")).exists()));
        ["pickle", "json"].map(|form| self.folder.path(form))
    }
}
