//! Opening events, and waiting for them.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::LazyLock;
use std::time::Duration;

use perf_event_open_sys::bindings::{self, perf_event_attr};

use crate::descriptors::opening;
use crate::host;
use crate::result::descriptor;

/// A software event, which needs no hardware counter.
pub(super) fn software_event(config: u32) -> perf_event_attr {
    let mut attributes = perf_event_attr {
        size: size_of::<perf_event_attr>() as u32,
        type_: bindings::PERF_TYPE_SOFTWARE,
        config: config.into(),
        ..Default::default()
    };
    attributes.set_exclude_hv(1);
    attributes
}

/// Opens an event on one thread, on one processor or on whichever it runs on.
pub(super) fn open(attributes: &mut perf_event_attr, tid: u32, cpu: Option<u32>) -> io::Result<OwnedFd> {
    let (cpu, flags) = (cpu.map_or(-1, |cpu| cpu as i32), bindings::PERF_FLAG_FD_CLOEXEC.into());
    // SAFETY: `attributes` is as long as its `size` says, and the call returns a new descriptor.
    opening(|| unsafe { descriptor(perf_event_open_sys::perf_event_open(attributes, tid as i32, cpu, -1, flags)) })
        .map_err(name_the_rule)
}

/// Above 2, the kernels of Debian and Ubuntu refuse a user every event.
fn name_the_rule(error: io::Error) -> io::Error {
    static LEVEL: LazyLock<Option<i32>> = LazyLock::new(|| host::setting("kernel/perf_event_paranoid")?.parse().ok());
    match (error.raw_os_error() == Some(libc::EACCES)).then(|| *LEVEL).flatten() {
        Some(level @ 3..) => io::Error::new(error.kind(), format!("kernel.perf_event_paranoid is {level}")),
        _ => error,
    }
}

/// Sleeps until one of the events has something to say, a signal arrives, or the time is up.
pub fn wait<'a>(events: impl IntoIterator<Item = BorrowedFd<'a>>, timeout: Duration) {
    let watch = |event: BorrowedFd| libc::pollfd { fd: event.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let mut events: Vec<_> = events.into_iter().map(watch).collect();
    let timeout = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: the array and the timeout outlive the call.
    unsafe { libc::ppoll(events.as_mut_ptr(), events.len() as _, &timeout, std::ptr::null()) };
}
