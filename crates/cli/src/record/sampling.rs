//! The arguments that `record` and `top` share.

use std::time::Duration;

use capture::sampler::{self, Options, Targets};
use clap::ValueEnum;

use crate::{duration, wrapper};

#[derive(clap::Args)]
#[group(skip)]
pub struct Sampling {
    /// Samples a second, for each thread
    #[arg(long, value_name = "HZ", default_value_t = 99, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    rate: u32,
    /// Stop after this long; the target runs on
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    duration: Option<Duration>,
    /// Which time counts
    #[arg(long, value_enum, ignore_case = true, default_value = "cpu")]
    mode: Mode,
    /// Include the descendants that the process has already; new ones are always followed
    #[arg(long)]
    tree: bool,
    /// How to sample; the default is the first that this machine permits
    #[arg(long, value_enum, ignore_case = true)]
    method: Option<Method>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    /// Time on a processor
    Cpu,
    /// All time, with what each blocked thread waited on
    Wall,
}

#[derive(Clone, Copy, ValueEnum)]
enum Method {
    /// perf events and BPF: whole stacks and exact Python frames; needs root
    Bpf,
    /// perf events alone: 64 KiB of each stack
    Perf,
    /// Pause each running thread with ptrace
    Pause,
    /// Only read /proc and memory: a running thread has just its Python frames
    Read,
}

impl Sampling {
    pub fn options(&self, at_exec: bool) -> Options {
        let method = self.method.map(|method| match method {
            Method::Bpf => sampler::Method::Bpf,
            Method::Perf => sampler::Method::Perf,
            Method::Pause => sampler::Method::Pause,
            Method::Read => sampler::Method::Read,
        });
        Options { rate: self.rate, wall: self.mode == Mode::Wall, duration: self.duration, method, at_exec }
    }

    pub fn targets(&self, pids: &[u32]) -> Result<Targets, sampler::Error> {
        let mut targets = Targets::check(&pids.iter().copied().map(wrapper::job_of).collect::<Vec<_>>())?;
        if self.tree {
            targets.add_descendants();
        }
        Ok(targets)
    }
}
