//! What the commands share: finding a probe, and waiting for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use capture::dump::tree::descendants;
use capture::gpu::{Error, LIBRARY, Probe, has_library};
use capture::space::Modules;

use crate::{output, wrapper};

/// How often a client empties its buffer.
pub const POLL: Duration = Duration::from_millis(2);
/// How long the loader is given to map the probe.
const LOADING: Duration = Duration::from_millis(300);

/// The probe of this process or, for a shell or a launcher, of the one process under it that uses a GPU. Nothing if
/// the probe is loaded and has not been used yet.
pub fn find(pid: u32, modules: &Arc<Modules>) -> anyhow::Result<Option<Probe>> {
    let pid = wrapper::job_of(pid);
    let error = match Probe::open(pid, modules) {
        Err(error @ (Error::Unused(_) | Error::NotLoaded(_))) => error,
        result => return Ok(Some(result?)),
    };
    let mut below: Vec<_> = descendants(pid).into_iter().filter_map(|pid| Probe::find(pid, modules).ok()?).collect();
    match (&below[..], error) {
        ([], Error::Unused(_)) => Ok(None),
        ([], _) if soon_has_probe(pid) => Ok(None),
        ([], error) => Err(error.into()),
        ([only], _) => {
            output::note(&format!("process {pid} makes no GPU calls, so this is of process {} under it", only.pid));
            Ok(below.pop())
        }
        _ => {
            let pids: Vec<_> = below.iter().map(|probe| probe.pid.to_string()).collect();
            bail!(
                "process {pid} makes no GPU calls, but these under it do: {}; name one, or trace with --tree",
                pids.join(" ")
            )
        }
    }
}

/// Likewise, but waits for the first GPU call until the deadline, the end of the process or an interrupt.
pub fn wait_for(pid: u32, deadline: Option<Instant>) -> anyhow::Result<Option<Probe>> {
    let modules = Arc::default();
    let mut probe = find(pid, &modules)?;
    while probe.is_none() && !is_over(deadline) {
        std::thread::sleep(POLL);
        probe = match find(pid, &modules) {
            Err(error) if matches!(error.downcast_ref(), Some(Error::Gone(_) | Error::NotLoaded(_))) => break,
            result => result?,
        };
    }
    Ok(probe)
}

/// A process that is starting, or calling `exec`, is without the probe for a moment.
pub fn soon_has_probe(pid: u32) -> bool {
    let deadline = Instant::now() + LOADING;
    loop {
        match has_library(pid, &[LIBRARY]) {
            Ok(false) if Instant::now() < deadline => std::thread::sleep(POLL),
            found => return found.unwrap_or(false),
        }
    }
}

pub fn is_over(deadline: Option<Instant>) -> bool {
    sys::signals::asked_to_finish() || deadline.is_some_and(|deadline| Instant::now() >= deadline)
}
