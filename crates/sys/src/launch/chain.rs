//! Making the chain of processes, and seeing through one.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::process::Command;

use super::keeper::{self, Keeper};
use super::process::{self, fork};
use super::stand_in::{self, StandIn};
use super::watcher::{self, Held, Job};
use crate::proc::Dir;
use crate::signals::{self, Set};
use crate::streams;

/// What the process that returns from [`split`] is to do.
pub enum Role {
    StandIn(&'static StandIn),
    /// Its signals are blocked, until it catches some.
    Watcher(Held),
}

/// Returns twice, as `fork` does. It must come before our first thread, and before we change our own limits.
pub fn split(command: Command) -> io::Result<Role> {
    let stand_in = std::process::id();
    if Dir::of(stand_in)?.numbers_in("task")?.len() != 1 {
        return Err(io::Error::other("stallscope has started a thread already"));
    }
    Set::all().block_only();
    // With SIGCHLD ignored, a child's status would be thrown away.
    signals::set_ignored(libc::SIGCHLD, false);
    process::adopt_orphans()?;
    // The pids go from the keeper to the stand-in and on to the watcher, so the job starts only if all three stand.
    let ((from_keeper, to_stand_in), (from_stand_in, to_watcher)) = (io::pipe()?, io::pipe()?);
    let (gate, jobs_gate) = UnixStream::pair()?;

    // SAFETY: there is one thread.
    if let Some(watcher) = unsafe { fork() }? {
        drop((to_stand_in, from_stand_in, gate, jobs_gate));
        let job = read(from_keeper)?;
        let stand_in = StandIn::start(watcher, job.keeper, job.pid)?;
        write(to_watcher, job);
        return Ok(Role::StandIn(stand_in));
    }
    drop((from_keeper, to_watcher));
    let watcher = std::process::id();
    // SAFETY: there is still one thread.
    if let Ok(None) = unsafe { fork() } {
        drop((from_stand_in, gate));
        // SAFETY: and so there is here.
        unsafe { keep(command, jobs_gate, to_stand_in, stand_in, watcher) };
        process::leave(0);
    }
    drop((to_stand_in, jobs_gate));
    // A fault with its signal blocked would kill us, whatever handler is there to deal with it.
    Set::of([libc::SIGBUS, libc::SIGSEGV]).unblock();
    match read(from_stand_in) {
        Ok(job) => Ok(Role::Watcher(Held::new(job, gate))),
        Err(_) => {
            // The stand-in tells of it.
            watcher::cancel(&gate);
            process::leave(1)
        }
    }
}

/// The keeper's whole life.
///
/// # Safety
/// The process has one thread.
unsafe fn keep(command: Command, gate: UnixStream, to_stand_in: PipeWriter, stand_in: u32, watcher: u32) {
    // SAFETY: the caller's promise.
    match process::adopt_orphans().and_then(|()| unsafe { fork() }) {
        Ok(None) => {
            drop(to_stand_in);
            watcher::start_when_released(command, gate)
        }
        Ok(Some(job)) => {
            drop(gate);
            streams::release_inherited();
            Keeper::new(job, stand_in, watcher)
                .serve(|| write(to_stand_in, Job { pid: job, keeper: std::process::id() }));
        }
        Err(_) => {}
    }
}

fn write(mut pipe: PipeWriter, job: Job) {
    let _ = pipe.write_all([job.pid, job.keeper].map(u32::to_ne_bytes).as_flattened());
}

fn read(mut pipe: PipeReader) -> io::Result<Job> {
    let mut words = [[0; 4]; 2];
    let read = pipe.read_exact(words.as_flattened_mut());
    read.map_err(|_| io::Error::other("no process or thread could be started; `ulimit -u` may be too low"))?;
    let [pid, keeper] = words.map(u32::from_ne_bytes);
    Ok(Job { pid, keeper })
}

/// If the process is a stand-in, the keeper under it.
pub fn keeper_behind(process: &Dir) -> Option<u32> {
    let children = |pid: u32| Dir::of(pid).ok().and_then(|dir| dir.thread(pid).ok()?.children()).unwrap_or_default();
    if !has_second_thread(process, stand_in::NAME) {
        return None;
    }
    // Once the watcher has ended, the keeper is the stand-in's own child.
    let mut below = children(process.id).into_iter().flat_map(|child| [child].into_iter().chain(children(child)));
    below.find(|&pid| Dir::of(pid).is_ok_and(|dir| has_second_thread(&dir, keeper::NAME)))
}

fn has_second_thread(process: &Dir, name: &str) -> bool {
    let second = || {
        // The count of links gives the count of threads, without a listing of what may be thousands.
        process.path("task").metadata().ok().filter(|tasks| tasks.nlink() == 2 + 2)?;
        let [_, tid] = process.numbers_in("task").ok()?[..] else { return None };
        process.thread(tid).ok()?.stat().ok()
    };
    second().is_some_and(|thread| thread.name == name)
}
