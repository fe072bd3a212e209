//! Wakes a sampler when a thread leaves its processor or the job changes, so that it need not look at every tick.
//!
//! Each record costs the thread an interrupt. The rings are tiny and a full one takes no more, so a bell that nobody
//! answers falls silent by itself.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use perf_event_open_sys::bindings;
use perf_event_open_sys::ioctls;

use super::event::{open, software_event};
use super::ring::Ring;
use crate::descriptors::Reservation;
use crate::result::checked;

const RING_BYTES: usize = 4096;

pub struct Doorbell {
    /// Each with its processor and its event.
    rings: Vec<(u32, OwnedFd, Ring)>,
    events: Vec<(OwnedFd, Reservation)>,
}

impl Doorbell {
    /// For these threads and all that they start. The calling thread must outlive it, and may sample the kernel.
    pub fn new(tids: &[u32]) -> io::Result<Self> {
        let mut bell = Self { rings: Vec::new(), events: Vec::new() };
        for cpu in crate::cpu::online() {
            let mut own = software_event(bindings::PERF_COUNT_SW_DUMMY);
            own.set_disabled(1);
            own.set_watermark(1);
            own.wakeup_watermark = 1;
            let event = open(&mut own, 0, Some(cpu))?;
            let ring = Ring::new(&event, RING_BYTES)?;
            bell.rings.push((cpu, event, ring));
        }
        // Records of switches need no privilege, but come on the way in too. On a processor that it shares with the
        // thread, the sampler would ring the bell each time that it went to sleep.
        let mut attributes = software_event(bindings::PERF_COUNT_SW_CONTEXT_SWITCHES);
        attributes.sample_period = 1;
        attributes.set_inherit(1);
        attributes.set_task(1);
        attributes.set_comm(1);
        attributes.set_mmap(1);
        for (&tid, (cpu, ring, _)) in tids.iter().flat_map(|tid| bell.rings.iter().map(move |ring| (tid, ring))) {
            let event = open(&mut attributes, tid, Some(*cpu))?;
            // SAFETY: the descriptor is a perf event, and the argument is another's.
            checked(unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), ring.as_raw_fd()) })?;
            bell.events.push((event, Reservation::new(1)));
        }
        Ok(bell)
    }

    pub fn rings(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(|(_, event, _)| event.as_fd())
    }

    /// Whether it has rung since the last call.
    pub fn answer(&mut self) -> bool {
        let mut has_rung = false;
        self.rings.iter_mut().for_each(|(_, _, ring)| ring.drain(|_, _, _| has_rung = true));
        has_rung
    }
}
