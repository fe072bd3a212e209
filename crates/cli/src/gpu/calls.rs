//! `stallscope gpu calls`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use capture::gpu::{CallLog, Error};

use super::client::{self, POLL, is_over};
use crate::{duration, output};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  stallscope gpu calls 4242 --duration 1s | grep Memcpy")]
pub struct Arguments {
    /// A process that was started with `stallscope run`
    pid: u32,
    /// Stop after this long [default: at Ctrl-C, or the end of the process]
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    duration: Option<Duration>,
    /// Leave out the line that made each call, which costs the job less
    #[arg(long)]
    no_stacks: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    sys::signals::catch();
    let deadline = arguments.duration.map(|duration| Instant::now() + duration);
    let Some(probe) = client::wait_for(arguments.pid, deadline)? else {
        output::warning(&Error::Unused(arguments.pid).to_string());
        return Ok(ExitCode::SUCCESS);
    };
    let (pid, left) = (probe.pid, deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())));
    let mut log = CallLog::start(probe, left, !arguments.no_stacks)?;
    output::note(&format!("logging the calls of process {pid} as they return"));
    output::styled(|out| {
        loop {
            let is_last = is_over(deadline) || log.has_ended();
            log.poll().iter().try_for_each(|call| report::gpu::calls::write(out, call, log.stack(call)))?;
            out.flush()?;
            if is_last {
                return Ok(());
            }
            std::thread::sleep(POLL);
        }
    })?;
    if let dropped @ 1.. = log.dropped() {
        output::warning(&format!("{dropped} calls were dropped, because they came faster than the log was read"));
    }
    Ok(ExitCode::SUCCESS)
}
