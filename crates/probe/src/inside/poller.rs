//! The thread that asks the runtime which work has ended. It may hang with the runtime, so nothing waits long for it.

use core::ffi::c_void;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::probe::Probe;
use super::{cuda, opencl, threads};
use crate::os::{self, MILLISECOND, SECOND};
use crate::shared;
use crate::shared::ring::Word;

const INTERVAL_NS: u64 = 2 * MILLISECOND;
/// Once nothing has ended for a second, the device is probably stuck.
const STUCK_INTERVAL_NS: u64 = 50 * MILLISECOND;
/// Waking the poller costs a launch a system call, so it stays up between the steps of a busy program.
const LINGER_NS: u64 = 100 * MILLISECOND;

#[inline]
pub fn start(probe: &'static Probe) {
    if probe.poller_started.get() == 0 && probe.poller_started.replace(0, 1) && probe.threads.spawn(run, probe) {
        // SAFETY: a handler that stays loaded. Registered after the runtime's own, it runs before them.
        unsafe { os::__cxa_atexit(at_exit, null_mut(), null_mut()) };
    }
}

fn has_work(probe: &Probe) -> bool {
    probe.streams.all().any(|stream| stream.ring().backlog() != 0 || stream.is_spent())
}

/// Says whether any work ended.
fn poll(probe: &'static Probe) -> bool {
    let (collector, mut advanced) = (probe.collector(), false);
    for stream in probe.streams.all().filter(|stream| stream.try_hold()) {
        if stream.is_orphaned() {
            collector.abandon(stream);
        } else if stream.ring().backlog() != 0 {
            advanced |= match stream.has(shared::Stream::OPENCL) {
                true => opencl::Polling::of(stream).is_some_and(|runtime| collector.advance(stream, &runtime)),
                false => cuda::Polling::of(&probe.contexts, stream)
                    .is_some_and(|runtime| collector.advance(stream, &runtime)),
            };
        }
        stream.let_go();
    }
    probe.worker.wake();
    advanced
}

extern "C" fn run(probe: *mut c_void) -> *mut c_void {
    // SAFETY: `spawn` passes the probe.
    let probe = unsafe { &*probe.cast::<Probe>() };
    threads::set_name(c"stallscope-poll");
    let header = &probe.store.shared.header;
    let (events, mut advanced_ns) = (&header.events, os::now_ns());
    loop {
        let seen = header.poller_bell.load(SeqCst);
        probe.poller_in_pass.write(1, SeqCst);
        if Probe::is_off() {
            probe.poller_in_pass.set(0);
            return null_mut();
        }
        let advanced = poll(probe);
        probe.poller_in_pass.set(0);
        let now = os::now_ns();
        events.free.write(probe.contexts.free_events(), Relaxed);
        events.last_pass_ns.set(now);
        events.passes.add(1);
        advanced_ns = if advanced { now } else { advanced_ns };

        let quiet_ns = now.wrapping_sub(advanced_ns);
        if quiet_ns > LINGER_NS && !has_work(probe) {
            // A launch claims its cell and then reads this; we write this and then read the rings.
            events.asleep.write(1, SeqCst);
            if !has_work(probe) {
                os::wait(&header.poller_bell, seen, None);
            }
            events.asleep.set(0);
            advanced_ns = os::now_ns();
        } else {
            os::wait(&header.poller_bell, seen, Some(if quiet_ns > SECOND { STUCK_INTERVAL_NS } else { INTERVAL_NS }));
        }
    }
}

/// The runtime is about to take itself apart, and must not be called meanwhile.
extern "C" fn at_exit(_: *mut c_void) {
    let Some(probe) = Probe::current() else { return };
    probe.collector().collect_for_traces();
    probe.store.shared.header.exiting.set(1);
    Probe::turn_off();
    os::wait_until(SECOND, || probe.poller_in_pass.read(SeqCst) == 0);
}
