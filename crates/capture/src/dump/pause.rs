//! The last resort: stopping threads just long enough to copy them.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use sys::proc::{Dir, Stat, Syscall};
use sys::ptrace;
use unwind::{Registers, Stop, arch};

use super::calls::Sysno;
use super::options::Selection;
use super::python::Chains;
use super::python_stack::PythonStack;
use super::reader::{self, LARGEST_COPY, Reader, Witness};
use super::reading::{Copies, Reading};
use super::{calls, gpu_threads, running};

/// How long the stopped threads are kept waiting for one that is slow to stop.
const STOP_DEADLINE: Duration = Duration::from_millis(250);
/// How often the list of threads is read again for those that were started meanwhile.
const MOST_LISTINGS: usize = 4;
/// Copied above the outermost frame that an earlier look found.
const MARGIN: u64 = 8 << 10;

/// Everything about a thread that must be read while it stands still.
struct Still {
    reading: Reading,
    stack: Copies,
    chains: Option<Option<Chains>>,
}

/// Whether only a pause could add to the reading.
pub fn is_needed(reading: &Reading) -> bool {
    match (&reading.unread, reading.is_blocked) {
        (Some(reason), _) => reading.state == 'R' && reason != running::NO_PROCESSOR,
        (None, true) => {
            reading.walk.stop != Stop::Complete && reading.walk.lacked_register && !reading.registers.is_full()
        }
        (None, false) => matches!(reading.walk.stop, Stop::Unreadable(_)),
    }
}

/// Whether the thread can be stopped, and will not notice. See signal(7) for the calls that fail with EINTR.
fn is_harmless(process: &Dir, state: char, syscall: Option<Syscall>) -> bool {
    use Sysno::*;
    let Some(syscall) = syscall else { return state == 'R' };
    state == 'S'
        && match calls::number(&syscall) {
            Some(futex | futex_waitv | nanosleep | clock_nanosleep | restart_syscall | pause | rt_sigsuspend) => true,
            Some(poll | ppoll | select | pselect6 | wait4 | waitid | flock | fcntl) => true,
            // A socket with a timeout fails, and a write comes back short.
            Some(read | readv) => process
                .link(&format!("fd/{}", syscall.arguments[0] as i32))
                .is_ok_and(|target| target.starts_with("pipe:") || target == "anon_inode:[eventfd]"),
            _ => false,
        }
}

impl Reader<'_> {
    /// Reads one thread again under a pause, if that does no harm.
    pub fn pause_one(&mut self, reading: &mut Reading) {
        let mut readings = vec![reading.clone()];
        self.pause(&mut readings, None);
        if let Some(paused) = readings.pop() {
            *reading = paused;
        }
    }

    /// Reads all the threads at one instant, and with a selection also those of it that are new. Threads that must
    /// not be paused are read during the pause if they are asleep; otherwise they keep their earlier reading.
    pub fn pause(&mut self, readings: &mut Vec<Reading>, selection: Option<&Selection>) {
        let pid = self.process.id;
        let has_runtime = gpu_threads::is_runtime_loaded(&self.space);
        // A sleeper loses nothing by being stopped early.
        readings.sort_by_key(|reading| !reading.is_blocked);
        let listed = super::gpu::runtime_tids(self.shared, &self.space, pid);
        let is_spared = |reading: &Reading| {
            listed.contains(&reading.tid) || has_runtime && gpu_threads::may_be_runtimes(&self.space, pid, reading)
        };
        let mut queue: Vec<_> = readings.iter().map(|reading| (reading.tid, is_spared(reading))).collect();
        let mut earlier: FxHashMap<_, _> = readings.drain(..).map(|reading| (reading.tid, reading)).collect();

        let copy_all = |pause: &mut ptrace::Pause| {
            let deadline = Instant::now() + STOP_DEADLINE;
            let (mut stats, mut stopped, mut refusal) = (FxHashMap::default(), Vec::new(), None);
            for _ in 0..MOST_LISTINGS {
                for (tid, is_spared) in queue.drain(..) {
                    let look =
                        |thread: Dir| Ok((thread.stat()?, thread.blocked()?.and_then(|blocked| blocked.syscall)));
                    let Ok((stat, syscall)) = self.process.thread(tid).and_then(look) else { continue };
                    if !is_spared && !stat.is_kernel_worker() && is_harmless(&self.process, stat.state, syscall) {
                        refusal = pause.request(tid).err().filter(|error| !sys::proc::is_gone(error)).or(refusal);
                    }
                    stats.insert(tid, stat);
                }
                stopped = pause.wait(deadline);
                let tids = selection.filter(|selection| selection.is_all()).and(self.process.numbers_in("task").ok());
                let new = tids.into_iter().flatten().filter(|tid| !stats.contains_key(tid));
                queue.extend(new.map(|tid| (tid, has_runtime)));
                if queue.is_empty() {
                    break;
                }
            }
            stopped.sort_unstable();
            let copy = |(tid, stat): (u32, Stat)| match stopped.binary_search(&tid) {
                Ok(_) => self.copy_stopped(pause, reader::bare(tid, &stat), earlier.get(&tid)),
                Err(_) => self.copy_asleep(tid, earlier.get(&tid)).filter(|_| selection.is_some()),
            };
            (stats.into_iter().filter_map(copy).collect::<Vec<_>>(), refusal)
        };
        let ((stills, refusal), held) = ptrace::pausing(copy_all);

        for Still { mut reading, stack, chains } in stills {
            self.walk(&mut reading, &stack);
            let before = earlier.remove(&reading.tid);
            if let (Some(python), Some(chains)) = (&mut self.python, chains) {
                let stack = chains.and_then(|chains| python.name(&self.space, chains, false));
                reading.python = stack.unwrap_or_else(PythonStack::torn);
            }
            let reading = match before {
                // The earlier look could read values, and may have had more registers.
                Some(before) if before.is_blocked && is_same_place(&before, &reading) => before,
                Some(before) => Reading { schedule: before.schedule, time: before.time, ..reading },
                None => reading,
            };
            earlier.insert(reading.tid, reading);
        }
        for (tid, time) in held {
            earlier.entry(tid).and_modify(|reading| reading.paused_us += time.as_micros().max(1) as u64);
        }
        readings.extend(earlier.into_values());
        if let Some(error) = refusal {
            self.notice(match self.process.status().ok().and_then(|status| status.tracer()) {
                Some(tracer) => format!("no thread could be paused, because pid {tracer} traces the process"),
                None => format!("a thread could not be paused: {error}"),
            });
        }
    }

    fn copy_stopped(&self, pause: &ptrace::Pause, bare: Reading, earlier: Option<&Reading>) -> Option<Still> {
        let arch::Stopped { registers, syscall } = arch::stopped(&pause.registers(bare.tid).ok()?, &self.space);
        let is_blocked = bare.state != 'R';
        let syscall = syscall.filter(|_| is_blocked).map(|(number, arguments)| Syscall { number, arguments });
        self.copy(Reading { registers, is_blocked, syscall, ..bare }, earlier)
    }

    fn copy_asleep(&self, tid: u32, earlier: Option<&Reading>) -> Option<Still> {
        let thread = self.process.thread(tid).ok()?;
        let witness = Witness::call(&thread).ok()?;
        let (stat, blocked) = (thread.stat().ok()?, thread.blocked().ok()?.filter(|blocked| blocked.pc != 0)?);
        let registers = Registers::from_blocked(blocked.pc, blocked.sp, blocked.syscall.map(|call| call.arguments));
        let reading = Reading { registers, is_blocked: true, syscall: blocked.syscall, ..reader::bare(tid, &stat) };
        self.copy(reading, earlier).filter(|_| witness.saw_it_run().is_ok_and(|ran| !ran))
    }

    fn copy(&self, reading: Reading, earlier: Option<&Reading>) -> Option<Still> {
        let sp = reading.registers.sp()?;
        let here = self.space.mapping_at(sp);
        let is_here = |address: &u64| here.is_some_and(|stack| stack.contains(*address));
        let walk = earlier.map(|earlier| &earlier.walk);
        let pointers = || walk.into_iter().flat_map(|walk| &walk.frames).map(|frame| frame.sp);
        let top = pointers().next_back().filter(|top| is_here(top) && *top >= sp);
        let top = top.filter(|_| walk.is_some_and(|walk| walk.stop == Stop::Complete));
        let mut stack = self.copy_stack(sp, top.map_or(LARGEST_COPY, |top| (top - sp + MARGIN).min(LARGEST_COPY)));
        // A signal handler may be on a stack of its own.
        let unread = walk.and_then(|walk| if let Stop::Unreadable(address) = walk.stop { Some(address) } else { None });
        if let Some(other) = pointers().chain(unread).find(|address| !is_here(address)) {
            stack.0.extend(self.copy_stack(other, LARGEST_COPY).0);
        }
        let chains = self.python.as_ref().map(|python| python.copy(&self.space, reading.tid, true));
        Some(Still { reading, stack, chains })
    }
}

/// Whether the later walk adds nothing to the earlier one.
fn is_same_place(earlier: &Reading, later: &Reading) -> bool {
    let places = |reading: &Reading| reading.walk.frames.iter().map(|frame| (frame.pc, frame.sp)).collect::<Vec<_>>();
    let (earlier_places, later_places) = (places(earlier), places(later));
    let adds = later.walk.frames.iter().map(|frame| frame.found_by).max()
        < earlier.walk.frames.iter().map(|frame| frame.found_by).max();
    earlier.python.has_same_frames(&later.python)
        && earlier_places.starts_with(&later_places)
        && !(adds && later_places.len() == earlier_places.len())
}
