//! One sample of a running thread's registers and stack.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use perf_event_open_sys::{bindings, ioctls};

use super::event::{open, software_event};
use super::ring::Ring;
use crate::descriptors::Kept;
use crate::result::checked;

/// The most that the kernel accepts; it then cuts the copy to fit the record's 16-bit length.
const STACK_BYTES: u32 = 65528;
/// The kernel's least. A thread that keeps yielding its processor takes long to use up more.
const PERIOD_NS: u64 = 10_000;
/// Without privilege, ticks that land in the kernel are dropped and the timer keeps firing: do not go much lower.
const UNPRIVILEGED_PERIOD_NS: u64 = 50_000;

pub struct Sample {
    /// In the order of the mask's bits.
    pub registers: Vec<u64>,
    /// From the stack pointer up.
    pub stack: Vec<u8>,
}

/// An event that fires once the thread has run for a moment, and then turns itself off.
pub struct OneShot {
    ring: Ring,
    event: Option<Kept<OwnedFd>>,
    /// It fires while the thread is in the kernel, too.
    pub is_privileged: bool,
}

impl OneShot {
    pub fn arm(tid: u32, register_mask: u64) -> io::Result<Self> {
        let mut attributes = software_event(bindings::PERF_COUNT_SW_CPU_CLOCK);
        attributes.sample_period = PERIOD_NS;
        attributes.wakeup_events = 1;
        attributes.sample_type = (bindings::PERF_SAMPLE_REGS_USER | bindings::PERF_SAMPLE_STACK_USER).into();
        attributes.sample_regs_user = register_mask;
        attributes.sample_stack_user = STACK_BYTES;
        attributes.set_disabled(1);
        let event = open(&mut attributes, tid, None).or_else(|error| {
            if error.kind() != ErrorKind::PermissionDenied {
                return Err(error);
            }
            attributes.set_exclude_kernel(1);
            attributes.sample_period = UNPRIVILEGED_PERIOD_NS;
            open(&mut attributes, tid, None)
        })?;
        let ring = Ring::new(&event, 1 << 16).map_err(|error| io::Error::new(ErrorKind::OutOfMemory, error))?;
        // SAFETY: the descriptor is a perf event, and the argument is a count.
        checked(unsafe { ioctls::REFRESH(event.as_raw_fd(), 1) })?;
        Ok(Self { ring, event: Kept::new(event).ok(), is_privileged: attributes.exclude_kernel() == 0 })
    }

    /// What becomes readable with the sample, if there was room to keep it.
    pub fn bell(&self) -> Option<BorrowedFd<'_>> {
        self.event.as_ref().map(|event| event.as_fd())
    }

    pub fn take(&mut self, register_count: usize) -> Option<Sample> {
        let mut sample = None;
        self.ring.drain(|kind, _, body| {
            if kind == bindings::PERF_RECORD_SAMPLE && sample.is_none() {
                sample = parse(body, register_count);
            }
        });
        sample
    }
}

fn parse(body: &[u8], register_count: usize) -> Option<Sample> {
    let words = body.as_chunks::<8>().0;
    let word = |index: usize| words.get(index).copied().map(u64::from_ne_bytes);
    if word(0)? != u64::from(bindings::PERF_SAMPLE_REGS_ABI_64) {
        return None;
    }
    let registers = (1..=register_count).map(word).collect::<Option<_>>()?;
    let (room, first) = (word(register_count + 1)? as usize, register_count + 2);
    let copied = if room == 0 { 0 } else { word(first + room / 8)? as usize };
    Some(Sample { registers, stack: body.get(first * 8..)?.get(..copied)?.to_vec() })
}

/// An idle event on the calling thread. The first event on a machine takes the kernel many milliseconds to open,
/// and none does while this one is held.
pub fn hold_ready() -> Option<Kept<OwnedFd>> {
    let mut attributes = software_event(bindings::PERF_COUNT_SW_DUMMY);
    attributes.set_disabled(1);
    attributes.set_exclude_kernel(1);
    Kept::new(open(&mut attributes, 0, None).ok()?).ok()
}
