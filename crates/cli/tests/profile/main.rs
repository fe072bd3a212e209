//! `record`, `report` and `top`, on real programs.

#[path = "../common/mod.rs"]
mod common;
mod exports;
mod files;
mod following;
mod foreign;
mod page;
mod perf_data;
mod python;
mod shares;
mod top;

use std::path::{Path, PathBuf};
use std::process::Command;

use common::*;

/// Each way of sampling that this user may use.
fn methods() -> Vec<&'static str> {
    ["bpf", "perf", "pause"].into_iter().filter(|&method| method != "bpf" || !lacks_root()).collect()
}

fn cases(scratch: &Scratch) -> PathBuf {
    scratch.compile("tests/programs/profile/cases.c", "-ldl -fno-stack-clash-protection")
}

/// `record` with these space-separated options, writing `out.data` in the folder.
fn record(scratch: &Scratch, mut stallscope: Command, options: &str) -> Command {
    stallscope.args(["record", "--force", "-o", "out.data"]).args(options.split(' ')).current_dir(scratch.path(""));
    stallscope
}

/// A profile as folded stacks: each with its thread first, and its count.
struct Folded(Vec<(Vec<String>, u64)>);

impl Folded {
    fn of(file: &Path) -> Self {
        Self::parse(&succeed(stallscope(&["report", "--format", "folded"]).arg(file)))
    }

    fn parse(text: &str) -> Self {
        let lines = text.lines().map(|line| line.rsplit_once(' ').unwrap());
        Self(
            lines
                .map(|(stack, count)| (stack.split(';').map(String::from).collect(), count.parse().unwrap()))
                .collect(),
        )
    }

    /// The count of the stacks that have these frames in this order. A Python frame is named without its place.
    fn count(&self, frames: &[&str]) -> u64 {
        let holds = |stack: &[String]| {
            let mut rest = stack.iter();
            frames.iter().all(|wanted| rest.any(|frame| frame == wanted || frame.split(" (").next() == Some(wanted)))
        };
        self.0.iter().filter(|(stack, _)| holds(stack)).map(|(_, count)| count).sum()
    }

    /// The percentage of the stacks with the first frames that also have the second.
    #[track_caller]
    fn share(&self, of: &[&str], frames: &[&str]) -> f64 {
        assert!(self.count(of) >= 10, "too few samples in {of:?}:\n{self}");
        100.0 * self.count(frames) as f64 / self.count(of) as f64
    }

    /// The last of these frames was sampled, and nearly always under the others.
    #[track_caller]
    fn assert_path(&self, frames: &[&str]) {
        assert!(self.share(&frames[frames.len() - 1..], frames) >= 90.0, "{frames:?}:\n{self}");
    }
}

impl std::fmt::Display for Folded {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut heaviest: Vec<_> = self.0.iter().collect();
        heaviest.sort_by_key(|(_, count)| std::cmp::Reverse(count));
        heaviest.iter().take(12).try_for_each(|(stack, count)| writeln!(out, "{count} {:.1500}", stack.join(";")))
    }
}
