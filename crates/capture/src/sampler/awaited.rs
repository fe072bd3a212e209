//! What a sampled wait is for: a lock and its holder, a queue, or the other end of a channel.

use std::hash::BuildHasher;
use std::time::Duration;

use model::Via;
use model::profile::{Awaiting, On};
use model::python::{Awaited, Owner, PythonWait};
use rustc_hash::{FxBuildHasher, FxHashMap};
use sys::proc::Syscall;

use super::budget::Budget;
use super::channels::{Call, Channels};
use super::event::Seen;
use super::event_loop::{self, Awaiter};
use super::look::Process;
use crate::dump::calls::Sysno;
use crate::dump::{calls, futex};

const MOST_PLACES: usize = 1 << 14;
/// The thread may have moved on when its objects are read, so a place gets this many tries.
const TRIES: u8 = 3;

pub struct Explainer {
    channels: Channels,
    budget: Budget,
    /// By a hash of the pid and the Python frames: what was last waited for there, or how often nothing was found.
    places: FxHashMap<u64, Result<Awaiting, u8>>,
    /// By tid, what each event loop was last seen to wait for.
    loops: FxHashMap<u32, Awaiter>,
}

impl Explainer {
    pub fn new() -> Self {
        let (places, loops) = Default::default();
        Self { channels: Channels::new(), budget: Budget::new(50, 50_000_000), places, loops }
    }

    pub fn explain(
        &mut self,
        processes: &mut FxHashMap<u32, Process>,
        pid: u32,
        tid: u32,
        seen: &mut Seen,
    ) -> Option<()> {
        let (syscall, live) = (seen.syscall?, processes.get(&pid)?.live.clone()?);
        let mut awaiting = match (futex::address(&syscall), calls::number(&syscall)?) {
            (Some(address), _) => self.futex(processes.get_mut(&pid)?, (pid, tid), address, &syscall, seen)?,
            (_, Sysno::nanosleep | Sysno::clock_nanosleep) => return None,
            (_, call @ (Sysno::flock | Sysno::fcntl)) => {
                let waits =
                    call == Sysno::flock || matches!(syscall.arguments[1] as i32, libc::F_SETLKW | libc::F_OFD_SETLKW);
                let name = live.dir.link(&format!("fd/{}", syscall.arguments[0] as i32)).ok().map(Into::into);
                waits.then(|| Awaiting { name, ..Awaiting::new(On::Lock) })?
            }
            _ => {
                let sp = seen.registers?.sp()?;
                let call = Call { pid, live: &live, syscall: &syscall, sp, is_in_pipe: seen.is_in_pipe };
                let job = || {
                    let mut pids: Vec<u32> = processes.keys().copied().collect();
                    pids.sort_unstable();
                    pids
                };
                let mut awaiting = self.channels.explain(&call, &job)?;
                self.in_event_loop(processes.get_mut(&pid)?, tid, seen, &mut awaiting);
                awaiting
            }
        };
        if matches!(awaiting.on, On::Signal | On::Time | On::Lock) {
            awaiting.is_timed = calls::timeout(&syscall, &*live, |_| Duration::ZERO).is_some();
            // Without a timeout or a descriptor, only a signal ends it.
            if awaiting.on == On::Time && !awaiting.is_timed && calls::is_poll(&syscall) {
                awaiting.on = On::Client;
            }
        }
        seen.awaiting = Some(awaiting);
        Some(())
    }

    fn in_event_loop(
        &mut self,
        process: &mut Process,
        tid: u32,
        seen: &mut Seen,
        awaiting: &mut Awaiting,
    ) -> Option<()> {
        let runs =
            &seen.python.as_ref().filter(|it| awaiting.on != On::Client && event_loop::is_at_rest(&it.runs))?.runs;
        let (live, python) = (process.live.as_deref()?, process.python.as_mut()?);
        if self.loops.len() > MOST_PLACES {
            self.loops.clear();
        }
        let read = self.budget.spend(|| python.awaiter(live, runs, awaiting.on));
        let is_inferred = read.is_none();
        self.loops.extend(read.map(|awaiter| (tid, awaiter.unwrap_or_default())));
        let awaiter = self.loops.get(&tid)?;
        if awaiter.only_sleeps {
            *awaiting = Awaiting::new(On::Time);
        }
        awaiting.is_inferred |= is_inferred;
        seen.task.clone_from(&awaiter.frames);
        Some(())
    }

    fn futex(
        &mut self,
        process: &mut Process,
        ids: (u32, u32),
        address: u64,
        syscall: &Syscall,
        seen: &mut Seen,
    ) -> Option<Awaiting> {
        let live = process.live.clone()?;
        let inner_tid = process.inner_id(ids.1);
        if let Some(holder) = process.python.as_ref().and_then(|python| python.gil_at(&*live, inner_tid, address)) {
            return Some(Awaiting { thread: holder.and_then(|tid| process.outer_id(tid)), ..Awaiting::new(On::Gil) });
        }
        if let Some((via, start, owner)) = futex::lock(&*live, syscall) {
            seen.variable = (via != Via::Join).then_some(start);
            let on = if via == Via::Join { On::Thread } else { On::Lock };
            return Some(Awaiting { thread: owner.and_then(|tid| process.outer_id(tid)), ..Awaiting::new(on) });
        }
        let in_python = self.in_python(process, ids.0, inner_tid, address, seen);
        seen.variable = in_python.is_none().then_some(address);
        in_python.or(Some(Awaiting::new(On::Signal)))
    }

    fn in_python(
        &mut self,
        process: &mut Process,
        pid: u32,
        inner_tid: u32,
        address: u64,
        seen: &Seen,
    ) -> Option<Awaiting> {
        let runs = &seen.python.as_ref().filter(|python| !python.runs.is_empty())?.runs;
        let lines: Vec<_> =
            runs.iter().flat_map(|run| &run.frames).map(|frame| (frame.code.address, frame.line)).collect();
        if self.places.len() > MOST_PLACES {
            self.places.clear();
        }
        let known = self.places.entry(FxBuildHasher.hash_one((pid, lines))).or_insert(Err(0));
        // Only a lock's holder changes from one wait to the next.
        if known.as_ref().map_or_else(|&tries| tries < TRIES, |known| known.on == On::Lock) {
            let (live, python) = (process.live.as_deref()?, process.python.as_mut()?);
            match (self.budget.spend(|| python.wait(live, inner_tid, address, runs)), &mut *known) {
                (Some(Some(wait)), _) => {
                    let awaiting = from_python(wait, process);
                    *known = Ok(Awaiting {
                        thread: awaiting.thread.filter(|_| awaiting.on != On::Lock),
                        ..awaiting.clone()
                    });
                    return Some(awaiting);
                }
                (Some(None), Err(tries)) => *tries += 1,
                _ => {}
            }
        }
        known.clone().ok()
    }
}

fn from_python(wait: PythonWait, process: &Process) -> Awaiting {
    let on = match wait.on {
        Awaited::Lock | Awaited::RLock | Awaited::Import | Awaited::Semaphore => On::Lock,
        Awaited::Thread => On::Thread,
        _ => On::Signal,
    };
    let thread = match wait.owner {
        Some(Owner::Thread(tid)) if on != On::Signal => process.outer_id(tid),
        _ => None,
    };
    Awaiting { name: wait.name.map(Into::into), thread, is_inferred: wait.inferred, ..Awaiting::new(on) }
}
