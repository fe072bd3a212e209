//! `stallscope gpu calls`.

use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use capture::gpu::{CallLog, Error};
use report::gpu::{calls, calls_json};

use super::client::{self, POLL, is_over};
use crate::given::{self, Given};
use crate::{duration, output};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  stallscope gpu calls 4242 --duration 1s | grep Memcpy")]
#[command(mut_arg("targets", |targets| targets.help("A process that was started with `stallscope run`: its pid or its name")))]
pub struct Arguments {
    #[command(flatten)]
    given: Given,
    /// Stop after this long [default: at Ctrl-C, or the end of the process]
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    duration: Option<Duration>,
    /// Leave out the line that made each call, which costs the job less
    #[arg(long)]
    no_stacks: bool,
    /// Write JSON, a line for each call
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let pid = given::only(arguments.given.pids()?);
    sys::signals::catch();
    let deadline = arguments.duration.map(|duration| Instant::now() + duration);
    let Some(probe) = client::wait_for(pid, deadline)? else {
        output::warning(&Error::Unused(pid).to_string());
        return Ok(ExitCode::SUCCESS);
    };
    let (pid, left) = (probe.pid, deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())));
    let mut log = CallLog::start(probe, left, !arguments.no_stacks)?;
    output::note(&format!("logging the calls of process {pid} as they return"));
    let write = |out: &mut dyn Write| {
        loop {
            let is_last = is_over(deadline) || log.has_ended();
            log.poll().iter().try_for_each(|call| match arguments.json {
                true => output::write_json(&mut *out, &calls_json::document(pid, call, log.stack(call))),
                false => calls::write(out, call, log.stack(call)),
            })?;
            out.flush()?;
            if is_last {
                return Ok(());
            }
            std::thread::sleep(POLL);
        }
    };
    if arguments.json { output::plain(write) } else { output::styled(write) }?;
    if let dropped @ 1.. = log.dropped() {
        output::warning(&format!("{dropped} calls were dropped, because they came faster than the log was read"));
    }
    Ok(ExitCode::SUCCESS)
}
