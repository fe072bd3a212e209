//! Timed samples of chosen threads, and of every thread and process that they start.
//!
//! The kernel lets an inherited event have a ring only if it is bound to one processor. So each thread gets one event
//! for each processor, and all of a processor's events share one ring.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use perf_event_open_sys::bindings::{self, perf_event_attr};
use perf_event_open_sys::ioctls;

use super::event::{open, software_event};
use super::ring::Ring;
use crate::descriptors::Reservation;
use crate::result::checked;

/// The most that the kernel copies of a stack. Each sample takes this much of the ring, however little is used.
const STACK_BYTES: u32 = 65528;
const SMALLEST_RING: usize = 128 << 10;
const ALL_RINGS: usize = 64 << 20;

pub struct Sampling {
    attributes: perf_event_attr,
    /// Each with its processor and its event.
    rings: Vec<(u32, OwnedFd, Ring)>,
    ring_bytes: usize,
    events: Vec<(OwnedFd, Reservation)>,
    program: Option<OwnedFd>,
}

impl Sampling {
    /// A BPF `program`, if given, copies each sample's stack in the kernel's place.
    /// With `switches`, there is a record whenever a thread takes or leaves a processor.
    /// The rings belong to the calling thread, which must outlive the sampling.
    pub fn new(period_ns: u64, register_mask: u64, switches: bool, program: Option<BorrowedFd>) -> io::Result<Self> {
        let mut attributes = timed_by_monotonic_clock(bindings::PERF_COUNT_SW_CPU_CLOCK);
        attributes.sample_period = period_ns;
        let fields = bindings::PERF_SAMPLE_TID | bindings::PERF_SAMPLE_TIME | bindings::PERF_SAMPLE_CALLCHAIN;
        attributes.sample_type = (fields | bindings::PERF_SAMPLE_ID | bindings::PERF_SAMPLE_REGS_USER).into();
        attributes.sample_regs_user = register_mask;
        attributes.set_exclude_callchain_user(1);
        attributes.set_inherit(1);
        // A record of each heir's count as it exits.
        attributes.set_inherit_stat(1);
        attributes.set_sample_id_all(1);
        attributes.set_task(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_context_switch(switches.into());
        // A quarter of a second of samples, with room for a burst of other records.
        let mut bytes = (250_000_000 / period_ns as usize * 512).max(if switches { 2 << 20 } else { 512 << 10 });
        if program.is_none() {
            attributes.sample_type |= u64::from(bindings::PERF_SAMPLE_STACK_USER);
            attributes.sample_stack_user = STACK_BYTES;
            // Python frames have to be read before they change.
            attributes.wakeup_events = 1;
            bytes = bytes.max(250_000_000 / period_ns as usize * STACK_BYTES as usize);
        }

        let mut probe = timed_by_monotonic_clock(bindings::PERF_COUNT_SW_DUMMY);
        let is_denied = open(&mut probe, 0, None).is_err().into();
        attributes.set_exclude_kernel(is_denied);
        attributes.set_exclude_callchain_kernel(is_denied);
        let processors = crate::cpu::online();
        bytes = bytes.min(ALL_RINGS / processors.len().max(1)).max(SMALLEST_RING).next_power_of_two();
        let rings = loop {
            match processors.iter().map(|&cpu| ring(cpu, bytes)).collect::<io::Result<_>>() {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && bytes > SMALLEST_RING => bytes /= 2,
                result => break result?,
            }
        };
        Ok(Self {
            attributes,
            rings,
            ring_bytes: bytes,
            events: Vec::new(),
            program: program.map(|fd| fd.try_clone_to_owned()).transpose()?,
        })
    }

    /// How many descriptors each thread takes.
    pub fn processors(&self) -> usize {
        self.rings.len()
    }

    /// Starts sampling a thread, now or when it next calls `exec`.
    pub fn attach(&mut self, tid: u32, at_exec: bool) -> io::Result<()> {
        self.attributes.set_enable_on_exec(at_exec.into());
        let mut events = Vec::new();
        for (cpu, ring, _) in &self.rings {
            let event = open(&mut self.attributes, tid, Some(*cpu))?;
            // SAFETY: the descriptor is a perf event, and the argument is another's.
            checked(unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), ring.as_raw_fd()) })?;
            if let Some(program) = &self.program {
                // SAFETY: the descriptor is a perf event, and the argument is a BPF program's.
                checked(unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) })?;
            }
            events.push(event);
        }
        for event in events.iter().filter(|_| !at_exec) {
            // SAFETY: the descriptor is a perf event.
            checked(unsafe { ioctls::ENABLE(event.as_raw_fd(), 0) })?;
        }
        self.events.extend(events.into_iter().map(|event| (event, Reservation::new(1))));
        Ok(())
    }

    /// Gives a thread one more event, which is not inherited. Where a child has just its parent's events, the kernel
    /// swaps the two sets to save work, and a short-lived child takes with it the time that the parent had run towards
    /// its next sample.
    pub fn set_apart_from_children(&mut self, tid: u32) {
        let mut own = timed_by_monotonic_clock(bindings::PERF_COUNT_SW_DUMMY);
        own.set_exclude_kernel(1);
        self.events.extend(open(&mut own, tid, None).map(|event| (event, Reservation::new(1))));
    }

    /// The `PERF_SAMPLE_*` bits, which say what a sample holds.
    pub fn sample_type(&self) -> u64 {
        self.attributes.sample_type
    }

    /// Whether time in the kernel is sampled too.
    pub fn sees_kernel(&self) -> bool {
        self.attributes.exclude_kernel() == 0
    }

    /// How long the rings can go unread, with room to spare.
    pub fn patience(&self) -> Duration {
        let samples = self.ring_bytes as u64 / (u64::from(self.attributes.sample_stack_user) + 512);
        Duration::from_nanos(samples * self.attributes.sample_period / 4)
    }

    pub fn rings(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(|(_, event, _)| event.as_fd())
    }

    /// Shows each waiting record to `visit`, as its processor, type, `misc` bits and body.
    pub fn drain(&mut self, mut visit: impl FnMut(u32, u32, u16, &[u8])) {
        for (cpu, _, ring) in &mut self.rings {
            ring.drain(|kind, misc, body| visit(*cpu, kind, misc, body));
        }
    }
}

fn timed_by_monotonic_clock(config: u32) -> perf_event_attr {
    let mut attributes = software_event(config);
    attributes.set_disabled(1);
    attributes.set_use_clockid(1);
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes
}

/// A ring on an idle event of our own. One on the target's event would read as hung up once that thread had exited.
fn ring(cpu: u32, bytes: usize) -> io::Result<(u32, OwnedFd, Ring)> {
    let mut attributes = timed_by_monotonic_clock(bindings::PERF_COUNT_SW_DUMMY);
    attributes.set_exclude_kernel(1);
    let event = open(&mut attributes, 0, Some(cpu))?;
    let ring = Ring::new(&event, bytes).map_err(|_| {
        io::Error::new(ErrorKind::OutOfMemory, "too little memory may be locked for its buffers; raise `ulimit -l`")
    })?;
    Ok((cpu, event, ring))
}

/// Asks for short turns on the processor, which since Linux 6.12 lets the calling thread run as soon as it wakes.
pub fn ask_to_wake_promptly() {
    const SLICE_NS: u64 = 100_000;
    // SAFETY: zeroes are a valid `sched_attr`, and both calls are given its size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let known = libc::syscall(libc::SYS_sched_getattr, 0, &mut attributes, size_of::<libc::sched_attr>(), 0) == 0;
        if known && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0);
        }
    }
}

/// Nanoseconds on the clock that samples are timed by.
pub fn now() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
