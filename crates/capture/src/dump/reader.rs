//! Reading threads without stopping them. Those asleep are read here, those that run in `running`.

use std::fs::File;
use std::hash::Hasher;
use std::io;
use std::time::Instant;

use model::Memory;
use rustc_hash::{FxHashMap, FxHasher};
use sys::bpf::TaskRegisters;
use sys::descriptors::Kept;
use sys::proc::{Blocked, Dir, Schedule, Stat};
use unwind::{RawFrame, Registers, Stop, Unwinder, arch};

use super::python::PythonReader;
use super::reading::{Copies, Extended, Reading};
use super::shared::Shared;
use crate::space::AddressSpace;

/// Most stacks fit, and a copy of this much takes a few microseconds.
const FIRST_COPY: u64 = 32 << 10;
pub const LARGEST_COPY: u64 = 64 << 20;
/// How much of a frame is compared from one look to the next.
const COMPARED_BYTES: u64 = 1024;

const EXITED: &str = "the thread has exited";
const EXITING: &str = "the thread is exiting";
const KERNELS: &str = "the kernel runs this thread, and it has no user stack";
/// The reasons for a missing stack that mean there was none to read.
pub const STACKLESS: [&str; 3] = [EXITED, EXITING, KERNELS];

pub struct Reader<'a> {
    pub shared: &'a Shared,
    pub process: Dir,
    pub space: AddressSpace,
    pub unwinder: Unwinder,
    pub python: Option<PythonReader>,
    pub notices: Vec<String>,
    /// How much to copy of the threads whose stacks have proved deep.
    pub depths: FxHashMap<u32, u64>,
}

pub enum Attempt {
    Read(Reading),
    /// It is running, or ran while it was being read. The reading has no stack.
    Running(Reading),
}

/// Tells whether a thread has run since the witness was called.
pub struct Witness<'a> {
    thread: &'a Dir,
    /// Open, if there is room for that.
    schedstat: Option<Kept<File>>,
    pub first: Schedule,
}

impl<'a> Witness<'a> {
    pub fn call(thread: &'a Dir) -> io::Result<Self> {
        let mut witness =
            Self { thread, schedstat: thread.keep("schedstat").ok().flatten(), first: Schedule::default() };
        witness.first = witness.now()?;
        Ok(witness)
    }

    fn now(&self) -> io::Result<Schedule> {
        match self.thread.schedule(self.schedstat.as_deref())? {
            Some(schedule) if schedule.runs > 0 => Ok(schedule),
            // A kernel without CONFIG_SCHED_INFO counts only the switches away from a processor.
            _ => {
                let stat = self.thread.stat()?;
                let runs = self.thread.status()?.switches() + u64::from(stat.state == 'R');
                Ok(Schedule { cpu_ns: sys::host::ticks(stat.cpu_ticks).as_nanos() as u64, queued_ns: 0, runs })
            }
        }
    }

    pub fn saw_it_run(&self) -> io::Result<bool> {
        Ok(self.now()?.runs != self.first.runs)
    }
}

impl Reader<'_> {
    pub fn notice(&mut self, notice: String) {
        if !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
    }

    /// Reads the thread if it is asleep and stays so meanwhile.
    pub fn asleep(&mut self, thread: &Dir) -> io::Result<Attempt> {
        let witness = Witness::call(thread)?;
        let stat = thread.stat()?;
        let bare = Reading { schedule: witness.first, time: Some(Instant::now()), ..bare(thread.id, &stat) };
        if stat.has_exited() {
            return Ok(Attempt::Read(bare.unread(EXITED)));
        } else if stat.is_kernel_worker() {
            return Ok(Attempt::Read(bare.unread(KERNELS)));
        }
        let blocked = if stat.state == 'R' { None } else { thread.blocked()? };
        let Some(blocked) = blocked else { return Ok(Attempt::Running(Reading { state: 'R', ..bare })) };
        if blocked.pc == 0 {
            return Ok(Attempt::Read(bare.unread(EXITING)));
        }
        let read = self.blocked(&bare, &blocked, &witness)?;
        Ok(read.map_or(Attempt::Running(Reading { state: 'R', ..bare }), Attempt::Read))
    }

    fn blocked(&mut self, bare: &Reading, blocked: &Blocked, witness: &Witness) -> io::Result<Option<Reading>> {
        let tid = bare.tid;
        let depth = self.depths.get(&tid).copied();
        let copies = self.copy_stack(blocked.sp, depth.unwrap_or(FIRST_COPY));
        let chains = self.python.as_ref().map(|python| python.copy(&self.space, tid, true));
        // Loading the program takes longer than many a thread sleeps, but using it does not.
        let all_registers = self.shared.bpf.get().and_then(|_| depth.and_then(|_| self.all_registers(tid, blocked)));
        if witness.saw_it_run()? {
            return Ok(None);
        }

        let known = Registers::from_blocked(blocked.pc, blocked.sp, blocked.syscall.map(|call| call.arguments));
        let mut reading = Reading {
            is_blocked: true,
            syscall: blocked.syscall,
            registers: all_registers.unwrap_or(known),
            ..bare.clone()
        };
        let mut read_late = self.walk_beyond(&mut reading, &copies);
        if reading.walk.lacked_register && all_registers.is_none() && self.bpf().is_some() {
            read_late = true;
            if let Some(registers) = self.all_registers(tid, blocked) {
                reading.registers = registers;
                self.walk_beyond(&mut reading, &copies);
            }
        }
        let mut is_torn = false;
        if let (Some(python), Some(chains)) = (&mut self.python, chains) {
            let stack = chains.and_then(|chains| python.name(&self.space, chains, true));
            (is_torn, read_late) = (stack.is_none(), read_late || python.reads_locals());
            reading.python = stack.unwrap_or_else(super::python_stack::PythonStack::torn);
        }
        if (read_late || is_torn) && witness.saw_it_run()? {
            let top = reading.walk.frames.iter().map(|frame| frame.sp).max().unwrap_or(blocked.sp);
            let needed = top.saturating_sub(blocked.sp).saturating_add(FIRST_COPY);
            self.depths.insert(tid, needed.max(depth.unwrap_or(0) * 2).min(LARGEST_COPY));
            return Ok(None);
        }
        Ok(Some(reading))
    }

    fn bpf(&self) -> Option<&TaskRegisters> {
        self.shared.bpf.get_or_init(|| TaskRegisters::load().ok()).as_ref()
    }

    fn all_registers(&self, tid: u32, blocked: &Blocked) -> Option<Registers> {
        let registers = Registers::from_kernel(&self.bpf()?.read(tid).ok()?);
        ((registers.pc(), registers.sp()) == (Some(blocked.pc), Some(blocked.sp))).then_some(registers)
    }

    /// Up to `depth` bytes above the stack pointer, within its mapping.
    pub fn copy_stack(&self, sp: u64, depth: u64) -> Copies {
        let (start, end) = self.space.mapping_at(sp).map_or((sp & !0xfff, u64::MAX), |stack| (stack.start, stack.end));
        let mut copies = Copies::default();
        copies.add(&self.space, start.max(sp.saturating_sub(arch::RED_ZONE)), end.min(sp.saturating_add(depth)));
        copies
    }

    /// Returns whether it had to read live memory.
    fn walk_beyond(&mut self, reading: &mut Reading, copies: &Copies) -> bool {
        let stack = Extended::new(copies, &self.space);
        walk(&mut self.unwinder, self.shared, &self.space, reading, &stack);
        stack.went_beyond.get()
    }

    /// Fills in the walk from the reading's registers.
    pub fn walk(&mut self, reading: &mut Reading, stack: &Copies) {
        walk(&mut self.unwinder, self.shared, &self.space, reading, stack);
    }

    /// Whether a walk met an address that is in no code we know of, as it does after a `dlopen`.
    pub fn met_unknown_code(&self, reading: &Reading) -> bool {
        let is_unknown = |frame: &RawFrame| !unwind::Code::is_code(&self.space, frame.pc);
        matches!(reading.walk.stop, Stop::NotCode(_)) || reading.walk.frames.first().is_some_and(is_unknown)
    }
}

pub fn bare(tid: u32, stat: &Stat) -> Reading {
    Reading { tid, name: stat.name.clone(), state: stat.state, ..Reading::default() }
}

fn walk(unwinder: &mut Unwinder, shared: &Shared, space: &AddressSpace, reading: &mut Reading, stack: &dyn Memory) {
    if shared.options.watch.is_none() {
        return reading.walk = unwinder.walk(space, &reading.registers, stack);
    }
    let mut saved = Vec::new();
    reading.walk = unwinder.walk_with(space, &reading.registers, stack, |_, registers| saved.push(*registers));
    let frames = &reading.walk.frames;
    let contents = |(index, registers): (usize, Registers)| {
        // A collector moves what a virtual machine's frames point to, while their thread sleeps.
        if frames[index].site != 0 {
            return 0;
        }
        let length = frames.get(index + 1).map_or(0, |caller| caller.sp.saturating_sub(frames[index].sp));
        let mut hasher = FxHasher::default();
        hasher.write(&stack.bytes(frames[index].sp, length.min(COMPARED_BYTES) as usize).unwrap_or_default());
        registers.callee_saved().values().for_each(|value| hasher.write_u64(value));
        hasher.finish()
    };
    reading.contents = saved.into_iter().enumerate().map(contents).collect();
}
