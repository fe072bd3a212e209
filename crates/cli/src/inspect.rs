//! `stallscope inspect`.

use std::process::ExitCode;

use anyhow::Context;
use capture::dump::{Dumper, Options, Pause};

use crate::given::Given;
use crate::{output, wrapper};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stallscope inspect 1234           Cores, threads, modules and memory regions
  stallscope inspect --json 1234    For a script")]
pub struct Arguments {
    #[command(flatten)]
    given: Given,
    /// Write JSON, a line for each process
    #[arg(long)]
    json: bool,
    /// List every thread and region, however many
    #[arg(long)]
    all: bool,
}

pub fn run(Arguments { given, json, all }: Arguments) -> anyhow::Result<ExitCode> {
    // Saying which symbols there are should not download those of every library.
    let dumper = Dumper::new(Options { pause: Pause::Never, download: false, ..Options::default() });
    output::each_process(&given.pids()?, json, |pid| {
        let inspection = dumper.inspect(wrapper::job_of(pid)).with_context(|| format!("pid {pid}"))?;
        match json {
            true => output::json(&inspection),
            false => output::styled(|out| report::inspection::write(&inspection, all, out)),
        }
    })
}
