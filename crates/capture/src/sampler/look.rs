//! Reading one thread from outside. Only copying happens here; the unwinding comes later, on another thread.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use model::profile::{On, Wakes};
use model::{Memory, Name};
use python::Chain;
use rustc_hash::{FxHashMap, FxHashSet};
use sys::descriptors::Kept;
use sys::perf::sampling::now;
use sys::proc::{Blocked, Dir, Schedule};
use unwind::Registers;
use unwind::arch::RED_ZONE;

use super::event::{PythonStack, Seen, StackCopy};
use super::ledger::Ledger;
use super::python_reader::PythonReader;
use super::timers::Timers;
use crate::dump::calls;
use crate::space::Live;

const LONGEST_STACK: u64 = 8 << 20;
/// How much is copied of a stack whose end is not known, such as a coroutine's.
const BLIND_REACH: u64 = 256 << 10;
/// Python frames that are read later than this after their sample are used only if they have stood still.
const PROMPT_NS: u64 = 2_000_000;
const PAUSE_DEADLINE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Process {
    pub live: Option<Arc<Live>>,
    pub python: Option<PythonReader>,
    pub tids: FxHashSet<u32>,
    pub describe_until_ns: u64,
    /// In a nested pid namespace, the tid that we see for each of its own that has been met.
    outer_ids: FxHashMap<u32, u32>,
    /// The threads that ran last, each with when it stopped, if it has.
    pub recent: Vec<(u32, u64)>,
}

#[derive(Default)]
pub struct Thread {
    pub pid: u32,
    pub name: Name,
    pub ledger: Ledger,
    /// The thread has not run since it was seen blocked.
    pub is_wait_known: bool,
    pub handle: Option<Handle>,
    /// When polling, as of the last tick.
    pub schedule: Option<Schedule>,
    /// For each processor, the perf event that is listened to.
    pub perf_events: Vec<(u32, u64)>,
    pub timers: Timers,
    /// The Python frames that were read when samples were dropped, the oldest first.
    pub in_kernel: VecDeque<PythonStack>,
    pub last_chain: Chain,
    /// What its last wait that was seen was for, and when that was.
    pub awaits: On,
    pub seen_ns: u64,
    /// Since the meter last asked.
    pub wakes: Wakes,
    /// When polling, the time in the queue for a processor that no sample stands for yet.
    pub queued_ns: u64,
}

pub struct Handle {
    pub dir: Dir,
    /// Open, if there is room for that.
    schedstat: Option<Kept<File>>,
    /// The thread's id in its own pid namespace.
    pub inner_tid: u32,
    stack_top: Option<u64>,
}

impl Handle {
    fn open(pid: u32, tid: u32) -> io::Result<Self> {
        let dir = Dir::of(pid)?.thread(tid)?;
        let inner_tid = dir.status()?.inner_id().unwrap_or(tid);
        Ok(Self { schedstat: dir.keep("schedstat").ok().flatten(), inner_tid, stack_top: None, dir })
    }

    pub fn schedule(&self) -> Option<Schedule> {
        match self.dir.schedule(self.schedstat.as_deref()).ok()? {
            Some(schedule) => Some(schedule),
            None => {
                let cpu_ns = sys::host::ticks(self.dir.stat().ok()?.cpu_ticks).as_nanos() as u64;
                Some(Schedule { cpu_ns, queued_ns: 0, runs: self.dir.status().ok()?.switches() })
            }
        }
    }

    fn copy_stack(&mut self, memory: &dyn Memory, sp: u64) -> StackCopy {
        let holds = |top: &u64| top.wrapping_sub(sp) <= LONGEST_STACK;
        // The robust list is in the C library's record of the thread, just above its stack.
        let of_thread = || sys::proc::robust_list(self.dir.id).filter(holds);
        let of_process = || Some(self.dir.stat().ok()?.layout[1].wrapping_add(RED_ZONE)).filter(holds);
        self.stack_top = self.stack_top.filter(holds).or_else(of_thread).or_else(of_process);
        let length = self.stack_top.map_or(BLIND_REACH, |top| top.wrapping_sub(sp));
        StackCopy::of(sp, memory.some_bytes(sp, length as usize))
    }
}

impl Thread {
    pub fn new(pid: u32, name: Name, ledger: Ledger) -> Self {
        Self { pid, name, ledger, ..Self::default() }
    }

    pub fn handle(&mut self, tid: u32) -> Option<&mut Handle> {
        if self.handle.is_none() {
            self.handle = Handle::open(self.pid, tid).ok();
        }
        self.handle.as_mut()
    }

    /// Nothing if the thread is not blocked, or ran while it was read.
    pub fn look_blocked(&mut self, tid: u32, process: &mut Process, weight: u64) -> Option<Box<Seen>> {
        let handle = self.handle(tid)?;
        let before = handle.schedule()?;
        let blocked = match handle.dir.blocked() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return Some(Box::new(Seen { weight, wait: Some("[waiting]".into()), ..Seen::default() }));
            }
            result => result.ok()??,
        };
        let syscall = blocked.syscall.map(|syscall| calls::restarted(syscall, &handle.dir));
        let wait = wait_label(&handle.dir, &Blocked { syscall, ..blocked }, process.live.as_deref());
        let is_on_path = ["[waiting: read /", "[waiting: write /"].iter().any(|start| wait.starts_with(start));
        let is_in_pipe = is_on_path && handle.dir.wait_channel().is_ok_and(|function| function.contains("pipe"));
        let registers = Registers::from_blocked(blocked.pc, blocked.sp, blocked.syscall.map(|call| call.arguments));
        let (mut seen, chain) = handle.copy(process, registers);
        (handle.schedule()?.runs == before.runs).then_some(())?;
        (seen.weight, seen.wait, seen.python) = (weight, Some(wait), process.name_python(chain, true));
        (seen.syscall, seen.is_in_pipe) = (syscall, is_in_pipe);
        Some(seen)
    }

    /// Stops a running thread for as long as the copy takes.
    pub fn look_paused(&mut self, tid: u32, process: &mut Process) -> io::Result<Option<Box<Seen>>> {
        let Some(handle) = self.handle(tid) else { return Ok(None) };
        let (copy, _) = sys::ptrace::pausing(|pause| -> io::Result<_> {
            pause.request(tid)?;
            if pause.wait(Instant::now() + PAUSE_DEADLINE).is_empty() {
                return Ok(None);
            }
            let copy = handle.copy(process, Registers::from_kernel(&pause.registers(tid)?));
            Ok(Some((copy, process.is_collecting(handle.inner_tid))))
        });
        Ok(copy?.map(|((mut seen, chain), is_collecting)| {
            seen.python = process.name_python(chain, true).map(|stack| PythonStack { is_collecting, ..stack });
            seen
        }))
    }

    /// What can be read of a thread that runs, without stopping it: its Python frames.
    pub fn look_running(&mut self, tid: u32, process: &mut Process) -> Box<Seen> {
        Box::new(Seen { python: self.python_after(tid, process, now()), ..Seen::default() })
    }

    /// The Python frames for a sample that came without them. The thread has run on since.
    pub fn python_after(&mut self, tid: u32, process: &mut Process, sampled_ns: u64) -> Option<PythonStack> {
        process.python.as_ref()?;
        let inner_tid = self.handle(tid)?.inner_tid;
        let chain = process.python_chain(inner_tid)?;
        let is_collecting = process.is_collecting(inner_tid);
        let is_usable = now() < sampled_ns + PROMPT_NS || chain.has_same_calls(&self.last_chain);
        self.last_chain.clone_from(&chain);
        process.name_python(is_usable.then_some(chain), false).map(|stack| PythonStack { is_collecting, ..stack })
    }
}

impl Handle {
    fn copy(&mut self, process: &mut Process, registers: Registers) -> (Box<Seen>, Option<Chain>) {
        let mut seen = Box::<Seen>::default();
        // An exiting thread, or one that the kernel runs for the process, has no user stack.
        if let (Some(live), Some(sp @ 1..)) = (&process.live, registers.sp()) {
            (seen.registers, seen.stack) = (Some(registers), self.copy_stack(&**live, sp));
        }
        process.outer_ids.extend((self.inner_tid != self.dir.id).then_some((self.inner_tid, self.dir.id)));
        (seen, process.python_chain(self.inner_tid))
    }
}

impl Process {
    /// The tid that we see, for one that was read from the process's memory.
    pub fn outer_id(&self, inner: u32) -> Option<u32> {
        if self.outer_ids.is_empty() { Some(inner) } else { self.outer_ids.get(&inner).copied() }
    }

    pub fn inner_id(&self, tid: u32) -> u32 {
        self.outer_ids.iter().find(|ids| *ids.1 == tid).map_or(tid, |ids| *ids.0)
    }

    pub fn forget(&mut self, tid: u32) {
        self.tids.remove(&tid);
        self.outer_ids.retain(|_, outer| *outer != tid);
        self.recent.retain(|recent| recent.0 != tid);
    }

    fn is_collecting(&self, inner_tid: u32) -> bool {
        self.python
            .as_ref()
            .zip(self.live.as_deref())
            .is_some_and(|(python, live)| python.is_collecting(live, inner_tid))
    }

    fn python_chain(&mut self, inner_tid: u32) -> Option<Chain> {
        self.python.as_mut()?.chain(&**self.live.as_ref()?, inner_tid, now())
    }

    pub fn name_python(&mut self, chain: Option<Chain>, exact: bool) -> Option<PythonStack> {
        self.python.as_mut()?.name(&**self.live.as_ref()?, chain?, exact)
    }
}

/// Such as `[waiting: read pipe]`. Inode numbers and ports are left out, so that like waits add up.
fn wait_label(thread: &Dir, blocked: &Blocked, live: Option<&Live>) -> Name {
    let Some(syscall) = blocked.syscall else {
        let label = match thread.stat().map(|stat| stat.state) {
            Ok('T' | 't') => "[waiting: stopped]",
            _ if blocked.sp == 0 => "[waiting: in the kernel]",
            _ => "[waiting: page fault]",
        };
        return label.into();
    };
    let object = |live: &Live| match calls::descriptors(&syscall, live)[..] {
        [(fd, _)] if !calls::is_epoll(&syscall) => Some(match thread.link(&format!("fd/{fd}")).ok()? {
            path if path.starts_with('/') => path,
            link => link.trim_start_matches("anon_inode:").split(':').next()?.trim_matches(['[', ']']).into(),
        }),
        _ => calls::path(&syscall, live),
    };
    let object = live.and_then(object).map(|object| format!(" {object}")).unwrap_or_default();
    format!("[waiting: {}{object}]", calls::name(&syscall)).into()
}
