//! Reading threads that run, each by one perf sample, or the moment that it sleeps.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use sys::perf::{self, OneShot, Sample};
use sys::proc::{Dir, is_gone};
use unwind::{Registers, Stop, arch};

use super::python_stack::PythonStack;
use super::reader::{Attempt, LARGEST_COPY, Reader};
use super::reading::{Copies, Reading};

/// Each event locks 68 KiB while it waits.
const MOST_ARMED: usize = 64;
const POLL: Duration = Duration::from_micros(500);
/// How many samples are taken in the hope of a complete stack, and of Python frames that fit it.
const NATIVE_TRIES: u32 = 4;
const PYTHON_TRIES: u32 = 50;
/// How long a thread is watched for a sleep when perf cannot be used.
const WAIT_FOR_SLEEP: Duration = Duration::from_millis(20);
/// A thread that ran this long without a sample is in the kernel, where only a privileged event fires.
const MOST_UNSAMPLED_NS: u64 = 50_000_000;
/// How long a thread may wait for a processor.
const WAIT_FOR_PROCESSOR: Duration = Duration::from_secs(5);
/// How far below a stack's uncopied part a later sample's copy may end.
const SLACK: u64 = 256 << 10;

pub const NO_PROCESSOR: &str = "the thread is ready to run, and got no processor";

struct Pending {
    thread: Dir,
    /// The best so far.
    reading: Reading,
    event: Option<OneShot>,
    /// When the wait began, and the thread's processor time then.
    since: (Instant, u64),
    samples: u32,
    /// The part of its stack that a sample does not reach, copied before the sample.
    outer: Copies,
}

impl Reader<'_> {
    /// Completes readings that `asleep` gave up on. Threads that exit meanwhile are dropped.
    pub fn running(&mut self, bare: Vec<Reading>, deadline: Instant) -> Vec<Reading> {
        let (mut done, mut pending, mut queue) = (Vec::new(), Vec::new(), bare.into_iter());
        let mut denial = None;
        loop {
            while pending.len() < MOST_ARMED
                && let Some(reading) = queue.next()
            {
                let Ok(thread) = self.process.thread(reading.tid) else { continue };
                let since = (Instant::now(), reading.schedule.cpu_ns);
                pending.push(Pending { thread, reading, since, event: None, samples: 0, outer: Copies::default() });
            }
            let is_any_armed = pending.iter().any(|thread| thread.event.is_some());
            pending.retain_mut(|thread| match self.advance(thread, &mut denial, is_any_armed, deadline) {
                Ok(false) => true,
                Ok(true) => {
                    done.push(std::mem::take(&mut thread.reading));
                    false
                }
                Err(error) => {
                    done.extend((!is_gone(&error)).then(|| thread.reading.clone().unread(error.to_string())));
                    false
                }
            });
            if pending.is_empty() && queue.len() == 0 {
                return done;
            }
            perf::wait(pending.iter().filter_map(|thread| thread.event.as_ref()?.bell()), POLL);
        }
    }

    /// Returns whether the thread's reading is final.
    fn advance(
        &mut self,
        pending: &mut Pending,
        denial: &mut Option<io::Error>,
        is_any_armed: bool,
        deadline: Instant,
    ) -> io::Result<bool> {
        let register_count = arch::PERF_REGISTER_MASK.count_ones() as usize;
        if let Some(sample) = pending.event.as_mut().and_then(|event| event.take(register_count)) {
            if self.use_sample(pending, sample) {
                return Ok(true);
            }
            pending.event = None;
        }
        let now = match self.asleep(&pending.thread)? {
            Attempt::Read(reading) => {
                pending.reading = reading;
                return Ok(true);
            }
            Attempt::Running(bare) => bare.schedule,
        };
        (pending.reading.schedule, pending.reading.time) = (now, Some(Instant::now()));
        if pending.event.is_none() && denial.is_none() {
            match OneShot::arm(pending.thread.id, arch::PERF_REGISTER_MASK) {
                Ok(event) => (pending.event, pending.since) = (Some(event), (Instant::now(), now.cpu_ns)),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Err(error),
                // The locked memory comes back as other threads answer.
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    if !is_any_armed && pending.since.0.elapsed() > WAIT_FOR_PROCESSOR {
                        *denial = Some(error);
                    }
                }
                Err(error) => *denial = Some(error),
            }
        }
        let waited = pending.since.0.elapsed();
        // A guest counts the time that its host takes away, so a sample that is sure to come is worth more patience.
        let is_due = !pending.outer.0.is_empty() || pending.event.as_ref().is_some_and(|event| event.is_privileged);
        let most_unsampled_ns = MOST_UNSAMPLED_NS * if is_due { 10 } else { 1 };
        let reason = match (&pending.event, &*denial) {
            (None, Some(error)) if waited > WAIT_FOR_SLEEP => {
                self.notice(format!(
                    "perf events cannot be used ({error}), so a running thread can be read only by pausing it; \
                     `stallscope doctor` tells how to allow them"
                ));
                "the thread is running, and perf events cannot be used"
            }
            (Some(_), _) if now.cpu_ns.saturating_sub(pending.since.1) > most_unsampled_ns => {
                "the thread is running inside the kernel, where only root can sample it"
            }
            (Some(_), _) if waited > WAIT_FOR_PROCESSOR => NO_PROCESSOR,
            _ if Instant::now() >= deadline => NO_PROCESSOR,
            _ => return Ok(false),
        };
        if pending.samples == 0 {
            pending.reading.unread = Some(reason.into());
            if let Some(reading) = self.visit(&pending.thread, &pending.reading, false) {
                pending.reading = reading;
            }
        }
        Ok(true)
    }

    /// Returns whether no further sample is wanted.
    fn use_sample(&mut self, pending: &mut Pending, sample: Sample) -> bool {
        let tid = pending.thread.id;
        // Python's frames are on the heap, and move on: copy them before anything else.
        let chains = self.python.as_ref().map(|python| python.copy(&self.space, tid, false));
        let registers = Registers::from_perf(arch::PERF_REGISTER_MASK, sample.registers);
        let inner = (registers.sp().unwrap_or(0), sample.stack);
        let mut inner_after = Copies::default();
        if self.python.as_ref().is_some_and(|python| python.knows(tid)) {
            inner_after.add(&self.space, inner.0, inner.0.saturating_add(inner.1.len() as u64));
        }
        let mut outer_after = Copies::default();
        for (start, bytes) in &pending.outer.0 {
            outer_after.add(&self.space, *start, start + bytes.len() as u64);
        }
        pending.samples += 1;

        let mut walk_over = |outer: Copies| {
            let mut reading = Reading { registers, ..pending.reading.clone() };
            self.walk(&mut reading, &Copies(std::iter::once(inner.clone()).chain(outer.0).collect()));
            reading
        };
        // Outer frames that are the same before the sample and after it were there during it.
        let has_outer = !outer_after.0.is_empty();
        let mut reading = walk_over(outer_after);
        if has_outer && walk_over(std::mem::take(&mut pending.outer)).walk != reading.walk {
            reading = walk_over(Copies::default());
        }
        if let Stop::Unreadable(address) = reading.walk.stop
            && let Some(stack) = self.space.mapping_at(address).filter(|stack| stack.writable)
        {
            let start = stack.start.max(address.saturating_sub(SLACK));
            pending.outer.add(&self.space, start, stack.end.min(start.saturating_add(LARGEST_COPY)));
        }
        if let Some(chains) = chains {
            let then = model::MemoryCopy { start: inner.0, bytes: &inner.1 };
            match chains.and_then(|chains| self.python_after_sample(chains, &reading.walk, &then, &inner_after)) {
                Some(stack) => reading.python = stack,
                None => {
                    reading.python = PythonStack::torn();
                    reading = self.visit(&pending.thread, &reading, true).unwrap_or(reading);
                }
            }
        }

        let merit = |reading: &Reading| (!reading.python.is_torn, reading.walk.stop == Stop::Complete);
        if pending.samples == 1 || merit(&reading) >= merit(&pending.reading) {
            pending.reading = reading;
        }
        match merit(&pending.reading) {
            (true, true) => true,
            (true, false) => pending.samples >= NATIVE_TRIES,
            (false, _) => pending.samples >= PYTHON_TRIES,
        }
    }
}
