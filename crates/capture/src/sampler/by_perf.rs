//! Sampling by perf events, which stops nothing.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use sys::bpf::copier::Copier;
use sys::descriptors;
use sys::perf::sampling::{Sampling, now};
use sys::proc::{Dir, Stat};
use unwind::arch::PERF_REGISTER_MASK;

use super::copies::{self, Copies};
use super::event::{Change, Event, IN_THE_KERNEL, PythonStack, Seen, State};
use super::look::Thread;
use super::records::{Format, Stamp};
use super::vigil::{self, Vigil};
use super::watched::{PRIVILEGED, Watched};

/// Python's code objects have to be named before they are freed, and a new process opened before it exits.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);
/// The same where a new process wakes us.
const LONGEST_VIGIL: Duration = Duration::from_millis(60);
const QUIET_BYTES: usize = 256 << 10;
const CHECK_NS: u64 = 1_000_000_000;
/// Threads that start while we attach may or may not inherit the events, so the list is read again, this often.
const MOST_PASSES: usize = 4;
/// The inode of the machine's first pid namespace, whose ids are those that BPF sees.
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";
const SPARE_DESCRIPTORS: usize = 48;
/// The ledger pays for dropped samples a few periods late.
const MOST_IN_KERNEL: usize = 8;
/// From one check to the next.
const MOST_MISSED: u32 = 3;

pub struct ByPerf {
    sampling: Sampling,
    format: Format,
    copies: Option<Copies>,
    /// Records from after the last round's horizon, with their processor.
    pending: Vec<(u32, Stamp, Event)>,
    /// The processes whose Python the BPF program has been told of, with the pid that it knows them by.
    hinted: FxHashMap<u32, u32>,
    shares_ids_with_bpf: bool,
    next_check_ns: u64,
    has_lost_records: bool,
    /// The processes that have yet to call their first `exec`, each with its layout, which that changes.
    before_exec: Vec<(u32, [u64; 2])>,
    /// The processes whose last thread was said to exit in this round, and when.
    ended: Vec<(u32, u64)>,
    samples: u64,
    /// How long threads ran between their last sample, or their start, and their exit.
    unsampled_ns: u64,
    /// The Python threads that are on a processor, where samples in the kernel are dropped and wall time counts.
    timed: FxHashSet<u32>,
    /// There were some when this round began.
    was_timed: bool,
    /// The waits that were missed between the last two checks.
    missed_before: u32,
    /// Ticks may be slept through.
    is_sparing: bool,
    vigil: Option<Vigil>,
}

impl ByPerf {
    /// Attaches to every watched thread, to start at once or at the next `exec`.
    pub fn attach(watched: &mut Watched, with_bpf: bool, at_exec: bool) -> io::Result<Self> {
        let copier = with_bpf.then(Copier::load).transpose()?;
        let program = copier.as_ref().map(Copier::program);
        let sampling = Sampling::new(watched.period_ns, PERF_REGISTER_MASK, watched.wall, program)?;
        let (sample_type, register_mask) = (sampling.sample_type(), PERF_REGISTER_MASK);
        let namespace = std::fs::read_link("/proc/self/ns/pid");
        let mut source = Self {
            sampling,
            format: Format { sample_type, register_mask, sample_id_all: true, ..Format::default() },
            copies: copier.map(Copies::new),
            pending: Vec::new(),
            hinted: FxHashMap::default(),
            shares_ids_with_bpf: namespace.is_ok_and(|namespace| namespace.as_os_str() == FIRST_PID_NAMESPACE),
            next_check_ns: 0,
            has_lost_records: false,
            before_exec: Vec::new(),
            ended: Vec::new(),
            samples: 0,
            unsampled_ns: 0,
            timed: FxHashSet::default(),
            was_timed: false,
            missed_before: 0,
            is_sparing: false,
            vigil: None,
        };
        source.hint_at_pythons(watched);
        let pids: Vec<u32> = watched.processes.keys().copied().collect();
        let mut tids: Vec<u32> = watched.threads.keys().copied().collect();
        for _ in 0..MOST_PASSES {
            source.attach_threads(watched, tids, at_exec)?;
            tids = pids.iter().flat_map(|&pid| watched.survey_threads(pid).unwrap_or_default()).collect();
            if tids.is_empty() {
                break;
            }
        }
        // From here on the records tell of each change.
        pids.iter().for_each(|&pid| watched.survey_mappings(pid));
        if watched.wall {
            read_states(watched);
        }
        source.before_exec =
            pids.iter().filter(|_| at_exec).filter_map(|&pid| Some((pid, living(pid)?.layout))).collect();
        Ok(source)
    }

    /// Fails with `QuotaExceeded` if the events would not leave us the descriptors to read /proc with.
    fn attach_threads(&mut self, watched: &mut Watched, mut tids: Vec<u32>, at_exec: bool) -> io::Result<()> {
        let (limit, processors) = (descriptors::limit(), self.sampling.processors());
        let needed = descriptors::needed() + tids.len() * processors + SPARE_DESCRIPTORS;
        let Some(room) = limit.checked_sub(needed) else {
            let threads = watched.threads.len();
            let message = format!(
                "{threads} threads on {processors} processors take {needed} descriptors, and the limit is {limit}; \
                 raise `ulimit -n`, or use `--method pause`"
            );
            return Err(io::Error::new(ErrorKind::QuotaExceeded, message));
        };
        // The oldest threads are the likeliest to start others.
        tids.sort_unstable();
        for (index, tid) in tids.into_iter().enumerate() {
            match self.sampling.attach(tid, at_exec) {
                Ok(()) if index < room / 2 => self.sampling.set_apart_from_children(tid),
                Err(error) if sys::proc::is_gone(&error) => watched.end_thread(tid, now()),
                result => result?,
            }
        }
        Ok(())
    }

    /// The kernel takes our events off a process that gains privilege by `exec`. That reads as its exit, or, before the
    /// first `exec`, as nothing at all.
    fn follow_privileged(&mut self, watched: &mut Watched, pid: u32, name: &str) {
        self.vigil = None;
        let tids = watched.processes.get(&pid).map(|process| process.tids.clone()).unwrap_or_default();
        tids.into_iter().for_each(|tid| watched.end_thread(tid, now()));
        let tids = watched.survey_threads(pid).unwrap_or_default();
        match self.attach_threads(watched, tids.clone(), false) {
            Ok(()) if !sys::proc::is_hidden(pid) => watched.survey_mappings(pid),
            refusal => {
                tids.into_iter().for_each(|tid| watched.end_thread(tid, now()));
                let reason = match refusal {
                    Err(error) if error.kind() != ErrorKind::PermissionDenied => error.to_string(),
                    _ => PRIVILEGED.into(),
                };
                watched.tell(pid, pid, Change::LeftOut(format!("{name} is left out: {reason}")));
            }
        }
    }

    /// Sleeps through ticks from now on, where something else wakes us in time to look at each wait.
    pub fn spare_wakeups(&mut self, watched: &mut Watched) {
        self.is_sparing = true;
        let tids = Vec::from_iter(watched.threads.keys().copied());
        let needed = descriptors::needed() + (tids.len() + 1) * self.sampling.processors() + SPARE_DESCRIPTORS;
        let is_possible = self.sees_kernel() && 2 * needed < descriptors::limit();
        let vigil = is_possible.then(|| Vigil::new(&tids, watched.period_ns)).flatten();
        // A thread that started meanwhile might not ring.
        let threads_of = |&pid: &u32| Dir::of(pid).and_then(|dir| dir.numbers_in("task")).unwrap_or_default();
        self.vigil = vigil.filter(|_| watched.processes.keys().flat_map(threads_of).all(|tid| tids.contains(&tid)));
    }

    pub fn sees_kernel(&self) -> bool {
        self.sampling.sees_kernel()
    }

    /// Each new thread starts a whole period from its first sample, so short-lived ones are missed.
    pub fn tell_of_short_lives(&self, watched: &mut Watched) {
        let missed = self.unsampled_ns / watched.period_ns;
        if missed >= 10 && missed * 20 > self.samples {
            let percent = 100 * missed / (missed + self.samples);
            watched.notice(format!(
                "{percent}% of the CPU time is missing: it was in threads and processes that ended between two samples. \
                 A higher --rate shows more of it"
            ));
        }
    }

    /// `to_tick` is how long a wait may go without a look, and `at_most` how long anything may.
    pub fn sleep(&mut self, watched: &Watched, to_tick: Duration, at_most: Duration) {
        let overdue =
            self.timed.iter().filter_map(|tid| watched.threads.get(tid)?.timers.overdue_ns(watched.period_ns));
        let until_overdue =
            overdue.min().map_or(Duration::MAX, |time_ns| Duration::from_nanos(time_ns.saturating_sub(now())));
        let has_python = watched.processes.values().any(|process| process.python.is_some());
        self.vigil.take_if(|_| watched.threads.len() > 2 * vigil::MOST_THREADS);
        if let Some(vigil) = self.vigil.as_mut().filter(|vigil| vigil.is_listening() && watched.has_seen_all_waits()) {
            let others = match &self.copies {
                Some(copies) => vec![copies.copier.as_fd()],
                None => self.sampling.rings().filter(|_| has_python).collect(),
            };
            let timeout = at_most.min(LONGEST_VIGIL).min(until_overdue).min(self.sampling.patience());
            return vigil.sleep(&others, timeout);
        }
        let skips_tick = self.is_woken_by_samples(watched) && !self.timed.is_empty() && watched.has_seen_all_waits();
        let to_look = if skips_tick { at_most } else { to_tick };
        let timeout = to_look.min(LONGEST_SLEEP).min(until_overdue);
        match &self.copies {
            // Waiting on the rings costs more than sleeping, and is needed only if they fill fast.
            Some(copies) if copies.drained < QUIET_BYTES && timeout <= self.sampling.patience() => {
                std::thread::sleep(timeout)
            }
            Some(copies) => sys::perf::wait(self.sampling.rings().chain([copies.copier.as_fd()]), timeout),
            // These rings wake us at each sample, which only Python needs.
            None if has_python => sys::perf::wait(self.sampling.rings(), timeout),
            None => std::thread::sleep(timeout.min(self.sampling.patience())),
        }
    }

    /// Whether a thread that has blocked is to be looked at before a tick has passed, since we may sleep through that.
    pub fn looks_early(&self, watched: &Watched) -> bool {
        self.vigil.as_ref().is_some_and(Vigil::is_listening) || self.is_woken_by_samples(watched)
    }

    /// A timed thread wakes us once in each period, with its sample or for want of it. That does for the tick, unless
    /// waits are so short that they come and go in between.
    fn is_woken_by_samples(&self, watched: &Watched) -> bool {
        self.is_sparing && self.was_timed && self.missed_before.max(watched.missed_waits) < MOST_MISSED
    }

    /// Takes in every record up to `horizon_ns`. Each processor has its own ring, so later ones may be out of order.
    pub fn collect(&mut self, watched: &mut Watched, horizon_ns: u64) {
        // The record of an `exec` is written before /proc shows it.
        let has_moved = |&mut (pid, layout): &mut _| living(pid).is_none_or(|stat| stat.layout != layout);
        let moved: Vec<_> = self.before_exec.extract_if(.., has_moved).collect();
        let mut pending = std::mem::take(&mut self.pending);
        self.was_timed = !self.timed.is_empty();
        self.sampling.drain(|cpu, kind, misc, body| {
            let Some(stamp) = self.format.stamp(kind, body) else { return };
            pending.extend(self.format.parse(stamp, kind, misc, body).map(|event| (cpu, stamp, event)));
        });
        self.copies.iter_mut().for_each(Copies::drain);
        let is_told =
            |pid| pending.iter().any(|(_, _, event)| event.pid == pid && matches!(event.change, Change::Executed(_)));
        self.before_exec.retain(|&(pid, _)| !is_told(pid));
        self.ended.extend(moved.into_iter().filter(|&(pid, _)| !is_told(pid)).map(|(pid, _)| (pid, now())));
        pending.sort_by_key(|(_, stamp, _)| stamp.time_ns);
        let due = pending.partition_point(|(_, stamp, _)| stamp.time_ns <= horizon_ns);
        for (cpu, stamp, event) in pending.drain(..due) {
            if matches!(event.change, Change::Lost(_)) || !is_duplicate(watched, cpu, stamp) {
                self.apply(watched, cpu, event);
            }
        }
        self.pending = pending;
        self.look_for_dropped(watched, horizon_ns);
        self.check_ended(watched);
        self.hint_at_pythons(watched);
        if horizon_ns >= self.next_check_ns {
            self.next_check_ns = horizon_ns + CHECK_NS;
            self.missed_before = std::mem::take(&mut watched.missed_waits);
            self.copies.iter_mut().for_each(|copies| copies.drop_stale(horizon_ns));
            if std::mem::take(&mut self.has_lost_records) {
                recover(watched);
            }
        }
    }

    fn look_for_dropped(&mut self, watched: &mut Watched, now_ns: u64) {
        self.timed.retain(|&tid| {
            let Some(thread) = watched.threads.get_mut(&tid) else { return false };
            if thread.timers.take_dropped(now_ns, watched.period_ns)
                && let Some(stack) =
                    watched.processes.get_mut(&thread.pid).and_then(|it| thread.python_after(tid, it, now()))
            {
                thread.in_kernel.truncate(MOST_IN_KERNEL);
                thread.in_kernel.push_back(stack);
            }
            thread.ledger.state == State::Running
        });
    }

    /// `state` is absent for a sample.
    fn follow_timer(&mut self, watched: &mut Watched, cpu: u32, event: &Event, state: Option<State>) {
        let is_python = || watched.processes.get(&event.pid).is_some_and(|process| process.python.is_some());
        if self.sees_kernel() || !watched.wall || !is_python() {
            return;
        }
        let Some(Thread { timers, .. }) = watched.threads.get_mut(&event.tid) else { return };
        match state {
            None => timers.fire(cpu, event.time_ns),
            Some(State::Running) => timers.enter(cpu, event.time_ns),
            Some(_) => return timers.leave(event.time_ns, watched.period_ns),
        }
        self.timed.insert(event.tid);
    }

    fn check_ended(&mut self, watched: &mut Watched) {
        let mut ended = std::mem::take(&mut self.ended);
        ended.sort_unstable();
        ended.dedup_by_key(|(pid, _)| *pid);
        for (pid, time_ns) in ended {
            let since = Duration::from_nanos(now().saturating_sub(time_ns));
            let is_older = |stat: &Stat| sys::host::ticks(stat.started_at_ticks) + since <= sys::host::uptime();
            let is_reused = || {
                self.pending
                    .iter()
                    .any(|(_, _, event)| event.pid == pid && matches!(event.change, Change::Started { .. }))
            };
            match living(pid).filter(is_older) {
                Some(_) if is_reused() => {}
                Some(stat) => self.follow_privileged(watched, pid, &stat.name),
                None if sys::proc::is_hidden(pid) => self.follow_privileged(watched, pid, &format!("process {pid}")),
                None => watched.end_thread(pid, now()),
            }
        }
    }

    fn apply(&mut self, watched: &mut Watched, cpu: u32, mut event: Event) {
        let Event { time_ns, pid, tid, .. } = event;
        match event.change {
            Change::Switched(state) => self.follow_timer(watched, cpu, &event, Some(state)),
            Change::Sampled(_) => self.follow_timer(watched, cpu, &event, None),
            _ => {}
        }
        match &mut event.change {
            Change::Switched(state) => return watched.switch(tid, *state, time_ns),
            Change::Exited => {
                watched.end_thread(tid, time_ns);
                return self
                    .ended
                    .extend((pid == tid && !watched.processes.contains_key(&pid)).then_some((pid, time_ns)));
            }
            Change::Executed(name) => {
                self.drop_hint(pid);
                return watched.execute(pid, name.clone(), time_ns);
            }
            &mut Change::Started { pid: parent, .. } => {
                self.ended.retain(|&(ended, _)| ended != pid);
                watched.add_thread(pid, tid, "".into(), State::Queued, time_ns);
                watched.events.push(event);
                if parent != pid {
                    self.drop_hint(pid);
                    let python =
                        watched.processes.get(&parent).and_then(|parent| Some(parent.python.as_ref()?.forked()));
                    watched.processes.entry(pid).or_default().python = python;
                    watched.open(pid);
                }
                return;
            }
            Change::Sampled(seen) => self.complete(watched, cpu, (pid, tid), time_ns, seen),
            Change::Counted(ns) => return self.unsampled_ns += *ns % watched.period_ns,
            Change::Lost(_) => self.has_lost_records = true,
            _ => {}
        }
        watched.events.push(event);
    }

    /// Adds to a sample what the kernel's record lacks.
    fn complete(&mut self, watched: &mut Watched, cpu: u32, (pid, tid): (u32, u32), time_ns: u64, seen: &mut Seen) {
        self.samples += 1;
        if watched.threads.get(&tid).is_none_or(|thread| thread.pid != pid) {
            // The record of its start was lost.
            let _ = watched.survey_threads(pid);
            self.has_lost_records = true;
        }
        let sp = seen.registers.and_then(|registers| registers.sp());
        let copy = self.copies.as_mut().zip(sp).and_then(|(copies, sp)| copies.take(cpu, time_ns, sp));
        let (Some(thread), Some(process)) = (watched.threads.get_mut(&tid), watched.processes.get_mut(&pid)) else {
            seen.stack = copy.map(|copy| copy.stack).unwrap_or_default();
            return;
        };
        seen.python = match copy.as_ref().and_then(|copy| process.python.as_ref()?.copied_chain(copy)) {
            Some(chain) => {
                let is_collecting = copy.as_ref().is_some_and(|copy| copy.summary.is_collecting);
                process.name_python(Some(chain), true).map(|stack| PythonStack { is_collecting, ..stack })
            }
            None => thread.python_after(tid, process, time_ns),
        };
        if let Some(copy) = copy {
            if let Some(interpreter) = process.python.as_ref().and_then(|python| python.interpreter.as_ref()) {
                self.hint(pid, copy.summary.pid, interpreter);
            }
            seen.stack = copy.stack;
        }
        if watched.wall {
            thread.ledger.advance(time_ns);
            thread.ledger.pay(1);
            seen.queued = std::mem::take(&mut thread.ledger.queued);
            // Each processor's timer may be up to a period from its next sample.
            let missed = thread.ledger.unpaid().saturating_sub(thread.perf_events.len() as u64);
            thread.ledger.pay(missed);
            if self.sees_kernel() {
                // A timer that comes late, as when a hypervisor has held the processor, fires only once.
                seen.weight += if self.has_lost_records { 0 } else { missed };
            } else {
                let read = thread.in_kernel.len().min(missed as usize);
                let seen = |python| Seen { weight: 1, python: Some(python), is_in_kernel: true, ..Seen::default() };
                let changes = thread.in_kernel.drain(..read).map(|python| Change::Sampled(seen(python).into()));
                let unread = Some(missed - read as u64).filter(|&unread| unread > 0);
                let changes = changes.chain(unread.map(|unread| Change::Unseen(unread, IN_THE_KERNEL)));
                watched.events.extend(changes.map(|change| Event { time_ns, pid, tid, change }));
            }
        }
    }

    fn hint_at_pythons(&mut self, watched: &Watched) {
        let gone: Vec<u32> = self.hinted.keys().copied().filter(|pid| !watched.processes.contains_key(pid)).collect();
        gone.into_iter().for_each(|pid| self.drop_hint(pid));
        for (&pid, process) in &watched.processes {
            match process.python.as_ref().and_then(|python| python.interpreter.as_ref()) {
                Some(interpreter) if self.shares_ids_with_bpf => self.hint(pid, pid, interpreter),
                _ => {}
            }
        }
    }

    fn hint(&mut self, pid: u32, known_as: u32, interpreter: &python::Interpreter) {
        if let Some(copies) = &self.copies
            && self.hinted.insert(pid, known_as).is_none()
        {
            copies.copier.set_python(known_as, Some(&copies::hint(interpreter)));
        }
    }

    fn drop_hint(&mut self, pid: u32) {
        if let (Some(copies), Some(known_as)) = (&self.copies, self.hinted.remove(&pid)) {
            copies.copier.set_python(known_as, None);
        }
    }
}

fn living(pid: u32) -> Option<Stat> {
    Dir::of(pid).ok()?.stat().ok().filter(|stat| !stat.is_exiting())
}

/// A thread that inherited events and was then attached to has two for each processor, and one has to be ignored.
fn is_duplicate(watched: &mut Watched, cpu: u32, stamp: Stamp) -> bool {
    let Some(thread) = watched.threads.get_mut(&stamp.tid) else { return false };
    match thread.perf_events.iter().find(|event| event.0 == cpu) {
        Some(&(_, id)) => id != stamp.id,
        None => {
            thread.perf_events.push((cpu, stamp.id));
            false
        }
    }
}

/// Reads from /proc what the lost records may have told.
fn recover(watched: &mut Watched) {
    for pid in watched.processes.keys().copied().collect::<Vec<_>>() {
        let _ = watched.survey_threads(pid);
        watched.survey_mappings(pid);
    }
    if watched.wall {
        read_states(watched);
    }
}

fn read_states(watched: &mut Watched) {
    let state = |(&tid, thread): (&u32, &mut Thread)| {
        let is_running = thread.handle(tid)?.dir.stat().ok()?.state == 'R';
        Some((tid, if is_running { State::Running } else { State::Blocked }))
    };
    for (tid, state) in watched.threads.iter_mut().filter_map(state).collect::<Vec<_>>() {
        watched.switch(tid, state, now());
    }
}
