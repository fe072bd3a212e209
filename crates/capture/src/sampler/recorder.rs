//! Turns events into a recording: it follows processes and threads, and stores each sample under its names.

use std::io::{self, Write};
use std::sync::Arc;

use model::Name;
use model::profile::{
    self, Awaiting, Kind, Location, Naming, On, ProcessId, Quality, Sample, StackId, Stacks, ThreadId,
};
use model::recording::Writer;
use rustc_hash::FxHashMap;
use sys::proc::Mapping;

use super::entry;
use super::event::{Change, Event, IN_THE_KERNEL, Seen};
use super::frames::{Limits, Namer};
use super::kernel::KernelNames;
use super::watched::QUEUED;
use crate::dump::python::runtime_in;
use crate::dump::rank;
use crate::space::{AddressSpace, Modules, Origin};

/// Binaries that nothing maps are kept this long, since the next short-lived process is likely to use them.
const KEEP_UNUSED_US: u64 = 60_000_000;
const MOST_GAPS: usize = 1000;
const FOR_A_TASK: &str = "[for a task]";

/// What has been recorded so far.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub elapsed_us: u64,
    pub samples: u64,
    pub truncated: u64,
    pub quality: Quality,
    pub bytes: u64,
    /// A notice tells of a process that could not be sampled.
    pub has_left_out: bool,
}

/// Where the binaries and names of one kind of source come from.
pub struct Surroundings {
    pub limits: Limits,
    pub host: String,
    pub modules: Arc<Modules>,
    /// For a process whose memory has not been opened.
    pub origin: Box<dyn Fn(u32) -> Arc<dyn Origin>>,
    pub kernel: std::cell::LazyCell<KernelNames, Box<dyn FnOnce() -> KernelNames>>,
}

pub struct Recorder<W> {
    writer: Writer<W>,
    pub start_ns: u64,
    pub tally: Tally,
    /// Pids, each with the address of a `_PyRuntime` that was found since this was last emptied.
    pub pythons: Vec<(u32, u64)>,
    surroundings: Surroundings,
    processes: FxHashMap<u32, Process>,
    threads: FxHashMap<u32, Thread>,
    kernel_locations: FxHashMap<u64, Option<profile::LocationId>>,
    has_title: bool,
    next_sweep_us: u64,
}

/// Processes and threads are written when they first have weight, as most short-lived ones never do.
struct Process {
    id: Option<ProcessId>,
    facts: profile::Process,
    namer: Namer,
    origin: Arc<dyn Origin>,
    runtime: Option<u64>,
    parent: u32,
    threads: usize,
    /// A process may be given its rank after it has started. We look ever more rarely.
    flushes: u64,
    is_launcher: bool,
}

impl Process {
    fn new(facts: profile::Process, origin: Arc<dyn Origin>, space: AddressSpace) -> Self {
        let (id, runtime, parent, threads, flushes, is_launcher) = Default::default();
        Self { id, facts, namer: Namer::new(space), origin, runtime, parent, threads, flushes, is_launcher }
    }
}

struct Thread {
    id: Option<ThreadId>,
    pid: u32,
    facts: profile::Thread,
    last_wait: Option<(StackId, bool)>,
}

impl<W: Write> Recorder<W> {
    pub fn new(writer: Writer<W>, start_ns: u64, surroundings: Surroundings) -> Self {
        let (tally, pythons, processes, threads, kernel_locations, has_title) = Default::default();
        let next_sweep_us = KEEP_UNUSED_US;
        Self {
            writer,
            start_ns,
            tally,
            pythons,
            surroundings,
            processes,
            threads,
            kernel_locations,
            has_title,
            next_sweep_us,
        }
    }

    pub fn apply(&mut self, Event { time_ns, pid, tid, change }: Event) {
        let time_us = time_ns.saturating_sub(self.start_ns) / 1000;
        match change {
            Change::Found(name) => {
                self.add_thread(pid, tid, name, if pid == tid { Naming::Own } else { Naming::Unknown });
                // The order of these tells whose a shared name is.
                if self.threads.contains_key(&pid) {
                    self.thread_id(pid, pid);
                }
                self.thread_id(pid, tid);
            }
            Change::Started { pid: parent, tid: creator } => self.start(pid, tid, parent, creator),
            Change::Renamed(name) => self.rename(pid, tid, name),
            Change::Executed(name) => self.execute(pid, name),
            Change::Exited => self.end_thread(tid),
            Change::Described(facts, parent) => {
                let process = self.process(pid);
                (process.facts, process.parent) = (*facts, parent);
                self.update_process(pid);
                // The first process gives the recording its title, whether or not it ever runs.
                if !std::mem::replace(&mut self.has_title, true) {
                    self.process_id(pid);
                }
            }
            Change::Opened(live) => {
                let process = self.process(pid);
                process.namer.space = process.namer.space.forked(live.clone());
                process.origin = live;
            }
            Change::Mapped(mapping) => {
                let namer = &mut self.process(pid).namer;
                namer.space.insert(mapping.clone());
                namer.forget();
                self.look_for_python(pid, &[mapping]);
            }
            Change::Surveyed(mappings) => {
                let namer = &mut self.process(pid).namer;
                if namer.space.replace(mappings.clone()) {
                    namer.forget();
                    self.look_for_python(pid, &mappings);
                }
            }
            Change::Sampled(seen) => self.sample(pid, tid, time_us, &seen),
            Change::StillWaiting(weight) => {
                if let Some(wait) = self.threads.get(&tid).and_then(|thread| thread.last_wait) {
                    self.add(pid, tid, time_us, weight, wait);
                }
            }
            Change::Unseen(weight, name) => {
                let kind = if name.starts_with("[waiting") { Kind::Wait } else { Kind::Marker };
                let root = self.writer.stacks.push(StackId::EMPTY, &Location::truncated());
                let stack = self.writer.stacks.push(root, &Location::new(kind, name));
                self.add(pid, tid, time_us, weight, (stack, false));
                self.note_gap(&format!("{name} has no stack"), weight);
            }
            Change::Gauged(gauge) => {
                if let Some(id) = self.processes.get(&pid).and_then(|process| process.id) {
                    self.writer.add_gauge(&profile::Gauge { process: id.0, time_us, ..*gauge });
                }
            }
            Change::Lost(count) => {
                self.writer.quality.lost = self.writer.quality.lost.saturating_add(count);
                self.tally.quality.lost = self.tally.quality.lost.saturating_add(count);
            }
            Change::Notice(notice) => self.notice(notice),
            Change::LeftOut(notice) => {
                self.tally.has_left_out = true;
                self.notice(notice);
            }
            Change::Switched(_) | Change::Counted(_) => {}
        }
    }

    pub fn output(&mut self) -> &mut W {
        self.writer.output()
    }

    pub fn limits(&mut self) -> &mut Limits {
        &mut self.surroundings.limits
    }

    pub fn notice(&mut self, notice: String) {
        let known = self.tally.quality.notices.len();
        self.tally.quality.notice(notice.clone());
        if self.tally.quality.notices.len() > known {
            self.writer.quality.notice(notice);
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.look_for_ranks();
        if let Some(old) = self.writer.flush(self.tally.elapsed_us)? {
            self.kernel_locations.clear();
            self.processes.values_mut().for_each(|process| process.namer.forget());
            for (stack, _) in self.threads.values_mut().filter_map(|thread| thread.last_wait.as_mut()) {
                let frames = outermost_first(&old, *stack);
                *stack = frames.into_iter().fold(StackId::EMPTY, |stack, frame| self.writer.stacks.push(stack, frame));
            }
        }
        if self.tally.elapsed_us >= self.next_sweep_us {
            self.next_sweep_us = self.tally.elapsed_us.saturating_add(KEEP_UNUSED_US);
            self.surroundings.modules.drop_unused();
        }
        self.tally.bytes = self.writer.bytes_written();
        Ok(())
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.processes.values_mut().for_each(|process| process.flushes = 0);
        self.look_for_ranks();
        self.writer.finish(self.tally.elapsed_us)?;
        self.tally.bytes = self.writer.bytes_written();
        Ok(())
    }

    fn process(&mut self, pid: u32) -> &mut Process {
        self.processes.entry(pid).or_insert_with(|| {
            let Surroundings { host, modules, origin, .. } = &self.surroundings;
            let (facts, origin) = (profile::Process { pid, host: host.clone(), ..Default::default() }, origin(pid));
            Process::new(facts, origin.clone(), AddressSpace::new(origin, modules.clone()))
        })
    }

    /// Writes what has changed. A launcher has a rank from its scheduler, and is none of the ranks that it starts.
    fn update_process(&mut self, pid: u32) {
        const MOST_ANCESTORS: usize = 64;
        let (mut next, mut rank) = (pid, None);
        for _ in 0..MOST_ANCESTORS {
            let Some(process) = self.processes.get_mut(&next) else { break };
            let is_launcher = rank.is_some() && process.facts.rank.is_some_and(|own| Some(own) != rank);
            if is_launcher {
                (process.facts.rank, process.is_launcher) = (None, true);
            }
            if let Some(id) = process.id.filter(|_| is_launcher || next == pid) {
                self.writer.update_process(id, &process.facts);
            }
            rank = if next == pid { process.facts.rank } else { rank };
            next = process.parent;
        }
    }

    fn look_for_ranks(&mut self) {
        let mut changed = Vec::new();
        for (&pid, process) in self.processes.iter_mut().filter(|(_, process)| process.id.is_some()) {
            process.flushes += 1;
            if process.flushes.is_power_of_two()
                && !process.is_launcher
                && let Some((rank, _)) = rank::of(&rank::current_environment(&process.namer.space))
                && process.facts.rank.replace(rank) != Some(rank)
            {
                changed.push(pid);
            }
        }
        changed.into_iter().for_each(|pid| self.update_process(pid));
    }

    fn process_id(&mut self, pid: u32) -> ProcessId {
        self.process(pid);
        let process = self.processes.get_mut(&pid).expect("it was just added");
        *process.id.get_or_insert_with(|| self.writer.add_process(&process.facts))
    }

    fn thread(&mut self, pid: u32, tid: u32) -> &mut Thread {
        if self.threads.get(&tid).is_none_or(|thread| thread.pid != pid) {
            self.add_thread(
                pid,
                tid,
                if tid == 0 { "[idle]" } else { "" }.into(),
                if tid == 0 { Naming::Own } else { Naming::Inherited },
            );
        }
        self.threads.get_mut(&tid).expect("it was just added")
    }

    fn thread_id(&mut self, pid: u32, tid: u32) -> ThreadId {
        if let Some(id) = self.thread(pid, tid).id {
            return id;
        }
        let process = self.process_id(pid);
        let thread = self.threads.get_mut(&tid).expect("it was just added");
        thread.facts.process = process;
        *thread.id.insert(self.writer.add_thread(&thread.facts))
    }

    fn add_thread(&mut self, pid: u32, tid: u32, name: Name, naming: Naming) {
        let process = self.process(pid);
        process.threads += 1;
        if pid == tid && process.facts.name.is_empty() {
            process.facts.name = name.to_string();
        }
        self.end_thread(tid);
        let facts = profile::Thread { process: ProcessId::default(), tid, name, naming, entry: None };
        self.threads.insert(tid, Thread { id: None, pid, facts, last_wait: None });
    }

    fn end_thread(&mut self, tid: u32) {
        let Some(Thread { pid, .. }) = self.threads.remove(&tid) else { return };
        let process = self.process(pid);
        process.threads = process.threads.saturating_sub(1);
        if process.threads == 0 {
            self.processes.remove(&pid);
        }
    }

    fn remove_process(&mut self, pid: u32) -> Option<Process> {
        let process = self.processes.remove(&pid)?;
        self.threads.retain(|_, thread| thread.pid != pid);
        Some(process)
    }

    fn start(&mut self, pid: u32, tid: u32, parent: u32, creator: u32) {
        let name = self.threads.get(&creator).map(|creator| creator.facts.name.clone()).unwrap_or_default();
        if pid == parent {
            return self.add_thread(pid, tid, name, Naming::Inherited);
        }
        self.remove_process(pid);
        if let Some(Process { facts, origin, namer, runtime, .. }) = self.processes.get(&parent) {
            // Until the child is opened, and for good if it has exited by then, its files are found as its parent's.
            let child =
                Process::new(profile::Process { pid, parent, ..facts.clone() }, origin.clone(), namer.space.clone());
            self.pythons.extend(runtime.map(|runtime| (pid, runtime)));
            self.processes.insert(pid, Process { runtime: *runtime, parent, ..child });
        }
        self.add_thread(pid, tid, name, Naming::Own);
    }

    fn execute(&mut self, pid: u32, name: Name) {
        if let Some(Process { facts, origin, .. }) = self.remove_process(pid) {
            let space = AddressSpace::new(origin.clone(), self.surroundings.modules.clone());
            let process = self.process(pid);
            (process.facts.rank, process.origin, process.namer) = (facts.rank, origin, Namer::new(space));
            process.facts.parent = facts.parent;
        }
        self.add_thread(pid, pid, name, Naming::Own);
    }

    fn rename(&mut self, pid: u32, tid: u32, name: Name) {
        if !self.threads.contains_key(&tid) {
            // This is how a perf.data file tells of the threads that were there at its start.
            return self.apply(Event { time_ns: 0, pid, tid, change: Change::Found(name) });
        }
        let of_process = self.process(pid).facts.name.clone();
        let thread = self.thread(pid, tid);
        let was_own = match thread.facts.naming {
            Naming::Unknown => *thread.facts.name != of_process,
            naming => naming == Naming::Own,
        };
        // What a thread did under an earlier name of its own stays under that name.
        if was_own && thread.facts.name != name {
            thread.id = None;
        }
        (thread.facts.name, thread.facts.naming) = (name, Naming::Own);
        self.update_thread(tid);
    }

    fn update_thread(&mut self, tid: u32) {
        if let Some(Thread { id: Some(id), facts, .. }) = self.threads.get(&tid) {
            self.writer.update_thread(*id, facts);
        }
    }

    fn look_for_python(&mut self, pid: u32, mappings: &[Mapping]) {
        if self.surroundings.limits.no_python.is_none() {
            return;
        }
        let process = self.process(pid);
        let space = &process.namer.space;
        // An interpreter is the program itself, which is mapped first, or a library that has Python in its name.
        let program = space.code_mappings().find(|mapping| mapping.is_file()).map(|mapping| mapping.start);
        let candidates = mappings.iter().filter(|mapping| {
            let name = mapping.path.file_name().unwrap_or_default().to_string_lossy();
            mapping.executable
                && (name.starts_with("libpython") || name.starts_with("python") || Some(mapping.start) == program)
        });
        if let Some(runtime) = candidates.into_iter().find_map(|mapping| runtime_in(space.module_at(mapping.start)?)) {
            process.runtime = Some(runtime);
            self.pythons.push((pid, runtime));
        }
    }

    fn sample(&mut self, pid: u32, tid: u32, time_us: u64, seen: &Seen) {
        self.thread(pid, tid);
        let namer = &mut self.processes.get_mut(&pid).expect("each thread has a process").namer;
        let mut gaps = Vec::new();
        let user = namer.user_stack(&mut self.writer.stacks, seen, self.surroundings.limits, &mut gaps);
        if std::mem::take(&mut namer.has_problems) {
            namer.space.problems().into_iter().for_each(|problem| self.notice(problem));
        }
        gaps.iter().for_each(|gap| self.note_gap(gap, seen.weight + seen.queued));

        let stacks = &self.writer.stacks;
        let complete = stacks.frames(user).last().is_none_or(|root| !stacks.location(root).is_truncated());
        let thread = self.threads.get_mut(&tid).expect("it was just added");
        if complete && thread.facts.entry.is_none() && pid != tid {
            thread.facts.entry = entry::of(&outermost_first(stacks, user));
            if thread.facts.entry.is_some() {
                self.update_thread(tid);
            }
        }
        let mut stack = self.push_kernel_frames(user, &seen.kernel);
        if seen.is_in_kernel {
            stack = self.writer.stacks.push(stack, &Location::new(Kind::Marker, IN_THE_KERNEL));
        }
        if !seen.task.is_empty() {
            stack = self.writer.stacks.push(stack, &Location::new(Kind::Marker, FOR_A_TASK));
            for frame in seen.task.iter().rev() {
                stack = self.writer.stacks.push(stack, &Location::from(&frame.to_model()));
            }
        }
        if let Some(wait) = &seen.wait {
            let mut awaiting = seen.awaiting.clone();
            if let Some((awaiting, address)) = awaiting.as_mut().zip(seen.variable) {
                let name = self.process(pid).namer.variable_at(address);
                // A condition variable has several words, and its waiters use them in turn.
                let whole =
                    name.as_deref().filter(|_| awaiting.on != On::Lock).and_then(|name| name.rsplit_once("+0x"));
                awaiting.name = whole.map(|(whole, _)| whole.into()).or(name);
            }
            let mut push = |awaiting: Option<Awaiting>| {
                let location = Location { awaiting: awaiting.map(Arc::new), ..Location::new(Kind::Wait, wait.clone()) };
                self.writer.stacks.push(stack, &location)
            };
            // The holder of a lock is known only for this moment.
            let is_held = |awaiting: &&Awaiting| awaiting.thread.is_some() && awaiting.on != On::Thread;
            let later = awaiting.as_ref().filter(is_held).map(|it| push(Some(Awaiting { thread: None, ..it.clone() })));
            stack = push(awaiting);
            self.thread(pid, tid).last_wait = Some((later.unwrap_or(stack), complete));
        }
        self.add(pid, tid, time_us, seen.weight, (stack, complete));
        if seen.queued > 0 {
            let stack = self.writer.stacks.push(user, &Location::new(Kind::Wait, QUEUED));
            self.add(pid, tid, time_us, seen.queued, (stack, complete));
        }
    }

    fn push_kernel_frames(&mut self, user: StackId, chain: &[u64]) -> StackId {
        let (stacks, names) = (&mut self.writer.stacks, &self.surroundings.kernel);
        let mut stack = user;
        for (index, &pc) in chain.iter().enumerate().rev() {
            let address = pc.wrapping_sub((index > 0).into());
            let name = || names.location(address).map(|location| stacks.location_id(&location));
            match *self.kernel_locations.entry(address).or_insert_with(name) {
                Some(location) => stack = stacks.call(stack, location),
                None if stack == user => stack = stacks.push(stack, &Location::new(Kind::Kernel, "[kernel]")),
                None => {}
            }
        }
        stack
    }

    fn add(&mut self, pid: u32, tid: u32, time_us: u64, weight: u64, (stack, complete): (StackId, bool)) {
        if weight > 0 {
            let thread = self.thread_id(pid, tid);
            self.writer.add(Sample { time_us, weight, thread, stack });
            self.tally.samples += weight;
            self.tally.truncated += if complete { 0 } else { weight };
        }
    }

    fn note_gap(&mut self, gap: &str, weight: u64) {
        for gaps in [&mut self.writer.quality.gaps, &mut self.tally.quality.gaps].into_iter().filter(|_| weight > 0) {
            if let Some(samples) = gaps.get_mut(gap) {
                *samples += weight;
            } else if gaps.len() < MOST_GAPS {
                gaps.insert(gap.into(), weight);
            }
        }
    }
}

fn outermost_first(stacks: &Stacks, stack: StackId) -> Vec<&Location> {
    let mut frames: Vec<_> = stacks.frames(stack).map(|id| stacks.location(id)).collect();
    frames.reverse();
    frames
}
