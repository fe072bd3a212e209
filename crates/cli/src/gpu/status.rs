//! `stallscope gpu status`.

use std::process::ExitCode;
use std::sync::Arc;

use capture::gpu::{Error, describe, devices};
use model::gpu::Status;
use serde_json::json;

use super::client;
use crate::given::Given;
use crate::output;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  stallscope gpu status 4242      which kernel each stream is on, and the line that launched it"
)]
#[command(mut_arg("targets", |targets| targets.help("Processes that were started with `stallscope run`: a pid, several as 1,2, or a name")))]
pub struct Arguments {
    #[command(flatten)]
    given: Given,
    /// How much finished and queued work to list for each stream
    #[arg(long, value_name = "N", default_value_t = 3)]
    recent: u64,
    /// Write JSON, a line for each process
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    output::each_process(&arguments.given.pids()?, arguments.json, |pid| show(pid, &arguments))
}

fn show(pid: u32, arguments: &Arguments) -> anyhow::Result<()> {
    let (pid, mut status) = match client::find(pid, &Arc::default())? {
        Some(mut probe) => (probe.pid, probe.status(arguments.recent)),
        None => {
            let mut status = Status { notices: vec![Error::Unused(pid).to_string()], ..Status::default() };
            status.events.poller_asleep = true;
            (pid, status)
        }
    };
    let devices = devices().unwrap_or_else(|| {
        status.notices.push("NVML does not answer, so there are no device figures".into());
        Vec::new()
    });
    status.notices.iter().for_each(|notice| output::warning(notice));
    let (process, _) = describe(pid);
    if arguments.json {
        let mut document = json!(status);
        [document["schema"], document["process"], document["devices"]] =
            [json!(model::SCHEMA), json!(process), json!(devices)];
        output::plain(|out| writeln!(out, "{document}"))?;
    } else {
        output::styled(|out| report::gpu::status::write(out, &process, &status, &devices))?;
    }
    Ok(())
}
