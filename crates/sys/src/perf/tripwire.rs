//! Whether a thread gets to an instruction.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;

use perf_event_open_sys::{bindings, ioctls};

use super::event::{open, software_event};
use crate::descriptors::Kept;
use crate::result::checked;

/// A debug register that counts and stops nothing. It turns itself off at the first pass.
pub struct Tripwire(Kept<File>);

impl Tripwire {
    pub fn set(tid: u32, address: u64) -> io::Result<Self> {
        let mut attributes = software_event(0);
        attributes.type_ = bindings::PERF_TYPE_BREAKPOINT;
        attributes.bp_type = bindings::HW_BREAKPOINT_X;
        attributes.bp_addr = address;
        attributes.bp_len = size_of::<u64>() as u64;
        attributes.sample_period = 1;
        attributes.set_exclude_kernel(1);
        attributes.set_disabled(1);
        let event = open(&mut attributes, tid, None)?;
        // SAFETY: the descriptor is a perf event, and the argument is a count.
        checked(unsafe { ioctls::REFRESH(event.as_raw_fd(), 1) })?;
        Kept::new(event.into()).map(Self).map_err(|_| io::ErrorKind::QuotaExceeded.into())
    }

    pub fn was_passed(&self) -> io::Result<bool> {
        let mut count = [0; 8];
        (&*self.0).read_exact(&mut count).map(|()| count != [0; 8])
    }
}
