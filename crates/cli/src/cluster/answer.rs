//! `stallscope answer`: what runs on each host, and the request and the reply that it exchanges.

use std::process::ExitCode;
use std::time::Duration;

use capture::dump::{Options, Target};
use model::{Failure, Snapshot, snapshot_file};
use serde::{Deserialize, Serialize};

use super::select::Selection;
use crate::pause::When;
use crate::{output, target};

/// Stands before the snapshot, since login scripts print greetings on the same stream.
const MARK: &[u8] = b"\nstallscope answers:\n";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub pids: Vec<u32>,
    pub selection: Selection,
    pub locals: bool,
    pub pause: When,
    pub watch_ms: u64,
    /// After this, nobody is listening.
    pub deadline_ms: u64,
}

impl Request {
    /// JSON in hexadecimal, which comes unchanged through any number of shells.
    pub fn encode(&self) -> String {
        serde_json::to_vec(self).unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    fn decode(text: &str) -> Result<Self, String> {
        let byte = |index: usize| u8::from_str_radix(text.get(2 * index..2 * index + 2)?, 16).ok();
        let bytes: Option<Vec<u8>> = (0..text.len() / 2).map(byte).collect();
        bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).ok_or("only `why --hosts` writes this".into())
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = Request::decode)]
    request: Request,
}

pub fn run(Arguments { request }: Arguments) -> anyhow::Result<ExitCode> {
    // Neither ssh nor srun ends us when the asker gives up.
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(request.deadline_ms));
        std::process::exit(1)
    });
    let snapshot = look(&request).unwrap_or_else(|error| {
        let failure = Failure { host: sys::host::name(), pid: None, reason: format!("{error:#}") };
        Snapshot { failures: vec![failure], ..Snapshot::default() }
    });
    output::plain(|out| out.write_all(MARK).and_then(|()| snapshot_file::write(&snapshot, out)))?;
    Ok(ExitCode::SUCCESS)
}

fn look(request: &Request) -> anyhow::Result<Snapshot> {
    let mut targets: Vec<Target> = request.pids.iter().copied().map(Target::process).collect();
    if targets.is_empty() || request.selection.is_given() {
        targets.extend(request.selection.roots()?);
    }
    // The other half of the time is for reaching this host, and for the way back.
    let timeout = Duration::from_millis(request.deadline_ms.saturating_sub(request.watch_ms) / 2);
    let options = target::watching(Duration::from_millis(request.watch_ms));
    Ok(crate::slow::watch(
        Options { locals: request.locals, pause: request.pause.into(), timeout, ..options },
        &targets,
    ))
}

/// The snapshot in a host's output.
pub fn find(output: &[u8]) -> Option<&[u8]> {
    output.windows(MARK.len()).position(|window| window == MARK).map(|start| &output[start + MARK.len()..])
}
