//! Wakes a sampler when one of its threads blocks, so that it need not look at every tick.
//!
//! Each record costs the thread an interrupt. The rings are tiny and a full one takes no more, so a bell that nobody
//! answers falls silent by itself.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use perf_event_open_sys::bindings::{self, perf_event_attr};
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
    /// For these threads and all that they start. The calling thread must outlive it.
    pub fn new(tids: &[u32]) -> io::Result<Self> {
        let mut bell = Self { rings: Vec::new(), events: Vec::new() };
        for cpu in crate::cpu::online() {
            let mut own = idle_event();
            own.set_disabled(1);
            own.set_watermark(1);
            own.wakeup_watermark = 1;
            let event = open(&mut own, 0, Some(cpu))?;
            let ring = Ring::new(&event, RING_BYTES)?;
            bell.rings.push((cpu, event, ring));
        }
        let mut attributes = idle_event();
        attributes.set_inherit(1);
        attributes.set_context_switch(1);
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

    /// Nothing if it has not rung. Otherwise, whether more has happened than threads taking turns on the processors.
    pub fn answer(&mut self) -> Option<bool> {
        let mut is_news = None;
        for (_, _, ring) in &mut self.rings {
            ring.drain(|kind, misc, _| {
                let has = |bit: u32| u32::from(misc) & bit != 0;
                let blocks =
                    has(bindings::PERF_RECORD_MISC_SWITCH_OUT) && !has(bindings::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT);
                *is_news.get_or_insert(false) |= blocks || kind != bindings::PERF_RECORD_SWITCH;
            });
        }
        is_news
    }
}

fn idle_event() -> perf_event_attr {
    let mut attributes = software_event(bindings::PERF_COUNT_SW_DUMMY);
    attributes.set_exclude_kernel(1);
    attributes
}
