//! One look at a live process.

use std::io::Read;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use model::{Process, Thread};
use rustc_hash::{FxHashMap, FxHashSet};
use sys::proc::{Dir, is_gone};

use super::describe::{Look, Stacks, describe};
use super::error::Error;
use super::file_locks::FileLocks;
use super::ids::Ids;
use super::liveness::live_thread;
use super::objects::{self, Objects};
use super::options::{Pause, Selection};
use super::python::PythonReader;
use super::reader::{self, Attempt, Reader};
use super::reading::Reading;
use super::returns::Returns;
use super::shared::Shared;
use super::{calls, handlers, pause, rank};
use crate::space::{AddressSpace, Live};

/// Reading this many takes long enough to be worth overlapping with other work.
const MANY_THREADS: usize = 64;
pub const OUT_OF_TIME: &str = "time ran out before this thread was read";

pub struct LiveProcess<'a> {
    pub reader: Reader<'a>,
    pub live: Arc<Live>,
    /// All but the threads.
    pub facts: Process,
    /// It is in another pid namespace.
    pub is_nested: bool,
    layout: [u64; 2],
    stacks: Stacks,
    pub returns: Returns,
    /// It has been looked at before.
    is_repeated: bool,
    pub deadline: Instant,
}

impl<'a> LiveProcess<'a> {
    pub fn open(shared: &'a Shared, pid: u32, deadline: Instant) -> Result<Self, Error> {
        let opening = |error| Error::opening(pid, error);
        let process = Dir::of(pid).map_err(opening)?;
        let (tid, stat) = live_thread(&process)?;
        let live = Arc::new(Live::open(tid, shared.servers.clone()).map_err(opening)?);
        let mut header = [0; 5];
        if sys::files::RegularFile::open(live.dir.path("exe"))
            .and_then(|mut exe| exe.file.read_exact(&mut header))
            .is_ok()
            && header == *b"\x7fELF\x01"
        {
            return Err(Error::Narrow);
        }
        let leader = process.stat().map_err(opening)?;
        let status = live.dir.status().ok();
        let is_nested = status.as_ref().is_some_and(|status| status.inner_id().is_some());
        let facts = Process {
            pid,
            host: sys::host::name(),
            parent: leader.parent,
            is_forked: leader.is_forked(),
            inner_pid: is_nested.then(|| process.status().ok()?.inner_id()).flatten(),
            caught_signals: status.and_then(|status| status.signals("SigCgt")),
            name: leader.name,
            command: live.dir.strings("cmdline").unwrap_or_default(),
            started_at_ticks: leader.started_at_ticks,
            ..Process::default()
        };
        let mut reader = Reader {
            shared,
            space: AddressSpace::new(live.clone(), shared.modules.clone()),
            process,
            unwinder: Default::default(),
            python: None,
            notices: Vec::new(),
            depths: FxHashMap::default(),
        };
        if !live.memory.is_direct() {
            reader.notice("process_vm_readv is denied, so memory is read through /proc, which is slower".into());
        }
        let (stacks, returns) = Default::default();
        Ok(Self { reader, live, facts, is_nested, layout: stat.layout, stacks, returns, is_repeated: false, deadline })
    }

    /// Fails if what was read may be of another program, or of one that was being torn down.
    pub fn check_unchanged(&self) -> Result<(), Error> {
        match live_thread(&self.reader.process) {
            Ok((tid, stat)) if stat.layout == self.layout && tid == self.live.dir.id => Ok(()),
            // An exiting process lets go of its memory first.
            Ok((_, stat)) if stat.layout != [0, 0] => Err(Error::Replaced),
            _ => Err(Error::Exited),
        }
    }

    /// Reads the threads, in order of tid. Those that have not run since `earlier` are not read again.
    pub fn read_threads(&mut self, selection: &Selection, earlier: &[Reading]) -> Result<(Ids, Vec<Reading>), Error> {
        let pid = self.facts.pid;
        self.facts.taken_at_ms = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64);
        // Threads first, so that the maps hold the stack of each.
        let mut tids = self.reader.process.numbers_in("task").map_err(|_| Error::Exited)?;
        tids.sort_unstable();
        self.read_maps().map_err(|error| match Error::opening(pid, error) {
            Error::Missing => Error::Exited,
            error => error,
        })?;
        let ids = self.ids(&tids);
        if self.reader.python.is_none() {
            match PythonReader::find(&self.reader.space, self.reader.shared.options.locals) {
                Some(Ok(python)) => self.reader.python = Some(python),
                Some(Err(error)) => self.reader.notice(error.to_string()),
                None => {}
            }
        }
        if let Some(python) = &mut self.reader.python {
            python.list_threads(&self.reader.space, &ids);
        }

        let mut readings = self.without_stopping(&tids, selection, earlier);
        let lost: Vec<_> =
            readings.iter().filter(|reading| self.reader.met_unknown_code(reading)).map(|r| r.tid).collect();
        if !lost.is_empty() && self.read_maps().unwrap_or(false) {
            readings.retain(|reading| !lost.contains(&reading.tid));
            readings.extend(self.without_stopping(&lost, selection, &[]));
        }
        match self.reader.shared.options.pause {
            Pause::Never => {}
            Pause::All => self.reader.pause(&mut readings, Some(selection)),
            Pause::IfNeeded => {
                // In a watch, pausing a sleeper would count as its own motion.
                let is_watch = self.reader.shared.options.watch.is_some();
                let needy = readings
                    .iter_mut()
                    .filter(|reading| pause::is_needed(reading) && !(is_watch && reading.is_blocked));
                needy.take_while(|_| Instant::now() < self.deadline).for_each(|reading| self.reader.pause_one(reading));
            }
        }
        // Threads that exit are no failure, but a leader that has stays in the list for as long as the process lives.
        readings.retain(|reading| reading.tid == pid || !matches!(reading.state, 'Z' | 'X'));
        readings.sort_unstable_by_key(|reading| (reading.tid != pid, reading.tid));
        Ok((ids, readings))
    }

    pub fn name(&mut self, ids: &Ids, readings: &[Reading], is_thorough: bool) -> Process {
        let mut process = Process { notices: self.reader.notices.clone(), ..self.facts.clone() };
        let environment = || rank::parse(self.live.dir.strings("environ").unwrap_or_default());
        let is_repeated = std::mem::replace(&mut self.is_repeated, true);
        let Reader { space, python, .. } = &mut self.reader;
        let look = Look { space, ids, readings, python: python.as_ref(), is_thorough, is_repeated, is_live: true };
        describe(&mut process, look, &mut self.stacks, environment);
        (self.facts.rank, self.facts.world_size) = (process.rank, process.world_size);
        process
    }

    /// Returns whether the code changed.
    pub fn read_maps(&mut self) -> std::io::Result<bool> {
        let changed = self.reader.space.replace(self.live.dir.maps()?);
        if changed {
            self.reader.unwinder.forget();
            self.stacks = Stacks::default();
        }
        Ok(changed)
    }

    pub fn ids(&self, tids: &[u32]) -> Ids {
        let pair = |&tid: &u32| match self.is_nested {
            true => Some((self.reader.process.thread(tid).ok()?.status().ok()?.inner_id()?, tid)),
            false => Some((tid, tid)),
        };
        Ids(tids.iter().filter_map(pair).collect())
    }

    fn without_stopping(&mut self, tids: &[u32], selection: &Selection, earlier: &[Reading]) -> Vec<Reading> {
        let earlier: FxHashMap<_, _> = earlier.iter().map(|reading| (reading.tid, reading)).collect();
        let (mut readings, mut running, mut perf) = (Vec::with_capacity(tids.len()), Vec::new(), None);
        for &tid in tids.iter().filter(|tid| !selection.states.is_empty() || selection.includes(**tid, '?')) {
            let Ok(thread) = self.reader.process.thread(tid) else { continue };
            let attempt = match earlier.get(&tid).filter(|reading| has_not_run(&thread, reading)) {
                Some(&reading) => Ok(Attempt::Read(reading.clone())),
                None if Instant::now() < self.deadline => self.reader.asleep(&thread),
                None => thread.stat().map(|stat| Attempt::Read(reader::bare(tid, &stat).unread(OUT_OF_TIME))),
            };
            match attempt {
                Ok(Attempt::Read(reading) | Attempt::Running(reading)) if !selection.includes(tid, reading.state) => {}
                Ok(Attempt::Read(reading)) => {
                    if readings.is_empty() && earlier.is_empty() && tids.len() >= MANY_THREADS {
                        self.reader.space.prepare_names(&reading.walk.frames);
                    }
                    readings.push(reading);
                }
                Ok(Attempt::Running(reading)) => {
                    perf.get_or_insert_with(|| std::thread::Builder::new().spawn(sys::perf::hold_ready).ok());
                    running.push(reading);
                }
                Err(error) if is_gone(&error) && thread.stat().is_err() => {}
                Err(error) => {
                    readings.extend(thread.stat().map(|stat| reader::bare(tid, &stat).unread(error.to_string())))
                }
            }
        }
        if let Some(Some(perf)) = &perf {
            // The kernel takes some milliseconds to get perf ready; naming has to be done anyway.
            for reading in readings.iter().take_while(|_| !perf.is_finished()) {
                self.stacks.of(&self.reader.space, reading);
            }
        }
        readings.extend(self.reader.running(running, self.deadline));
        for reading in &mut readings {
            if let Some(call) = reading.syscall.filter(|call| call.number == libc::SYS_restart_syscall as u64) {
                reading.syscall = Some(
                    self.reader.process.thread(reading.tid).map_or(call, |thread| calls::restarted(call, &thread)),
                );
            }
        }
        readings
    }

    /// Adds what only a live process tells. Objects and kernel stacks are slow to read, so they are optional.
    pub fn describe_waits(&self, threads: &mut [Thread], readings: &[Reading], in_full: bool) {
        let (space, objects) = (&self.reader.space, Objects::new(&self.live.dir, &self.reader.shared.sockets));
        let (mut stacks_seen, file_locks) = (FxHashSet::default(), FileLocks::default());
        for (thread, reading) in threads.iter_mut().zip(readings) {
            let Some(wait) = &mut thread.wait else { continue };
            let timeout = reading.syscall.and_then(|call| calls::timeout(&call, space, sys::host::clock));
            wait.timeout_ms = timeout.map(|time| time.as_millis().min(u64::MAX.into()) as u64);
            if !in_full {
                continue;
            }
            thread.signal = handlers::signal_of(&self.reader.process, space, reading);
            wait.object = reading.syscall.and_then(|call| objects.of(&call, space));
            wait.on = wait.on.take().or_else(|| file_locks.blocker(&self.live.dir, self.facts.pid, &reading.syscall?));
            if (stacks_seen.insert(thread.frames.as_ptr()) || thread.state != 'S')
                && let Ok(dir) = self.reader.process.thread(thread.tid)
            {
                // A thread that has moved on has another kernel stack by now.
                let stack = objects::kernel_stack(&dir);
                if dir.blocked().is_ok_and(|now| now.is_some_and(|now| Some(now.sp) == reading.registers.sp())) {
                    wait.kernel_stack = stack;
                }
            }
        }
    }
}

fn has_not_run(thread: &Dir, reading: &Reading) -> bool {
    reading.is_blocked && reader::Witness::call(thread).is_ok_and(|now| now.first.runs == reading.schedule.runs)
}
