//! Whether a process lives, and through which thread it can be read.

use std::time::{Duration, Instant};

use sys::proc::{Dir, Stat};

use super::error::Error;

/// How often a process that calls `exec` meanwhile is begun again.
pub const MOST_RESTARTS: usize = 5;
pub const EXEC_TIME: Duration = Duration::from_millis(1);
const LONGEST_EXEC: Duration = Duration::from_millis(200);

/// The first thread that has not exited. A leader that has, has no memory or files to show.
pub fn live_thread(process: &Dir) -> Result<(u32, Stat), Error> {
    let stat = process.stat().map_err(|error| Error::opening(process.id, error))?;
    if stat.is_kernel_thread() {
        return Err(Error::KernelThread(process.id));
    } else if !stat.has_exited() {
        return Ok((process.id, stat));
    }
    let live = |tid| Some((tid, process.thread(tid).ok()?.stat().ok().filter(|stat| !stat.has_exited())?));
    process.numbers_in("task").unwrap_or_default().into_iter().find_map(live).ok_or(Error::Zombie(stat.parent))
}

/// Of a process that has exited and was not yet waited for.
pub fn failure_of(pid: u32) -> Option<model::Death> {
    let status = Some(Dir::of(pid).ok()?.stat().ok()?.wait_status).filter(|&status| status != 0)?;
    let status = if libc::WIFSIGNALED(status) { -libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) };
    Some(model::Death { pid, status })
}

/// The process of a thread, or of itself.
pub fn owner_of(id: u32) -> Result<u32, Error> {
    let status = || Dir::of(id)?.status();
    let mut found = status();
    for _ in 0..MOST_RESTARTS {
        if found.is_ok() || !comes_back(id) {
            break;
        }
        found = status();
    }
    found.map(|status| status.pid().unwrap_or(id)).map_err(|error| Error::opening(id, error))
}

/// When another thread than the leader calls `exec`, the process looks dead for a moment.
pub fn comes_back(pid: u32) -> bool {
    let (deadline, mut absences) = (Instant::now() + LONGEST_EXEC, 0);
    while absences < MOST_RESTARTS && Instant::now() < deadline {
        std::thread::sleep(EXEC_TIME);
        match Dir::of(pid).ok().and_then(|dir| live_thread(&dir).ok()) {
            Some((_, stat)) if stat.layout != [0, 0] => return true,
            // It has no program: it is between two, or on its way out.
            Some(_) => {}
            None => absences += 1,
        }
    }
    false
}
