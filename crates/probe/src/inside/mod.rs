//! What runs inside the job.
//!
//! Nothing happens until the first GPU call. [`bind`] steers each call to [`call`], which hands it to a back end
//! ([`cuda`], [`opencl`]). Both feed one event manager ([`streams`], [`poller`], [`worker`]) and one [`ledger`].

mod arch;
mod bind;
mod cache;
mod call;
pub mod callback;
pub mod cuda;
mod failure;
mod guests;
mod intern;
mod ledger;
mod library;
pub mod opencl;
mod poller;
mod resolve;
mod stack;
mod streams;
mod threads;
mod worker;

use core::ffi::c_int;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use crate::os;
use crate::shared::ring::Word;
use crate::shared::{MAGIC, MEMFD_NAME, Shared, VERSION};

/// The probe's private state. It starts as all zeroes, and pages take memory only once they are touched.
struct Probe {
    shared: AtomicPtr<Shared>,
    fd: AtomicU64,
    /// A call has gone to a runtime, whose state a forked child cannot use.
    used: AtomicBool,
    last_correlation: AtomicU64,
    threads: threads::Threads,
    interned: intern::Interned,
    rules: stack::Rules,
    streams: streams::Streams,
    poller: poller::Poller,
    worker: worker::Worker,
    ledger: ledger::Ledger,
    failures: failure::Failures,
    cuda: cuda::State,
    opencl: opencl::State,
}

static PROBE: AtomicPtr<Probe> = AtomicPtr::new(null_mut());
/// After a fork, at exit, or for want of memory: every call passes straight through.
static OFF: AtomicBool = AtomicBool::new(false);

const GET_SEALS: c_int = 1034;
/// No more seals, no shrinking and no growing.
const SEALS: c_int = 7;

impl Probe {
    #[inline]
    fn current() -> Option<&'static Self> {
        // SAFETY: a published probe is never unmapped.
        unsafe { PROBE.load(Acquire).as_ref() }.filter(|_| !OFF.load(Relaxed))
    }

    #[inline]
    fn started() -> Option<&'static Self> {
        Self::current().or_else(Self::start)
    }

    /// Threads that race here each make a probe and all but one are dropped, so that none waits for another.
    #[cold]
    fn start() -> Option<&'static Self> {
        if OFF.load(Relaxed) {
            return None;
        }
        // Only glibc has it. Under another C library, calls pass through.
        let register_atfork = library::Library::NEXT.symbol(c"__register_atfork");
        let Some((register_atfork, probe)) = register_atfork.and_then(|register| Some((register, Self::create()?)))
        else {
            OFF.store(PROBE.load(Acquire).is_null(), Relaxed);
            return Self::current();
        };
        let won = PROBE.compare_exchange(null_mut(), core::ptr::from_ref(probe).cast_mut(), AcqRel, Acquire).is_ok();
        if won {
            probe.shared().header.magic.set(MAGIC);
            type Register =
                extern "C" fn(before: usize, parent: usize, child: extern "C" fn(), library: usize) -> c_int;
            // SAFETY: that is its signature, and the handler is code of a preloaded library, which stays loaded.
            unsafe { core::mem::transmute::<u64, Register>(register_atfork)(0, 0, after_fork, 0) };
        } else {
            probe.let_go();
        }
        Self::current()
    }

    fn create() -> Option<&'static Self> {
        // SAFETY: every field of a probe is valid as zeroes.
        let probe = unsafe { os::map_zeroed::<Self>(None)?.as_ref() };
        probe.threads.prepare()?;
        let fd = shared_file()?;
        let Some(shared) = os::map_zeroed::<Shared>(Some(fd)) else {
            // SAFETY: our own descriptor.
            unsafe { os::close(fd) };
            return None;
        };
        probe.fd.set(fd as u64);
        probe.shared.store(shared.as_ptr(), Release);
        let header = &probe.shared().header;
        header.version.set(VERSION);
        header.kept.pid.set(os::getpid() as u64);
        header.private_stream.set((os::variable(c"STALLSCOPE_PRIVATE_STREAM") == b"1").into());
        Some(probe)
    }

    #[inline]
    fn shared(&self) -> &'static Shared {
        // SAFETY: set before anybody else sees the probe, and never unmapped.
        unsafe { &*self.shared.load(Relaxed) }
    }

    /// Nothing if the program has closed the descriptor, whose number may now be one of its own files.
    fn fd(&self) -> Option<c_int> {
        let fd = self.fd.get() as c_int;
        // SAFETY: this command takes no pointer.
        (unsafe { os::fcntl(fd, GET_SEALS) } & SEALS == SEALS).then_some(fd)
    }

    fn let_go(&self) {
        // SAFETY: our own descriptor and our own mapping.
        unsafe {
            self.fd().map(|fd| os::close(fd));
            os::disown(self.shared());
        }
    }
}

fn shared_file() -> Option<c_int> {
    const DUPLICATE_FROM: c_int = 1030;
    const ADD_SEALS: c_int = 1033;
    os::may_write(size_of::<Shared>()).then_some(())?;
    let first = Some(os::memfd(MEMFD_NAME)).filter(|&fd| fd >= 0)?;
    // SAFETY: calls on our own descriptors, with no pointers.
    unsafe {
        let is_ready = os::fchmod(first, 0o600) == 0
            && os::ftruncate(first, size_of::<Shared>() as i64) == 0
            && os::fcntl(first, ADD_SEALS, SEALS) == 0;
        // Out of the way of programs that count on low numbers, and above all of a closed stdout.
        let moved = |lowest: c_int| Some(os::fcntl(first, DUPLICATE_FROM, lowest)).filter(|&fd| fd >= 0);
        let fd = if is_ready { moved(900).or_else(|| moved(3)) } else { None };
        os::close(first);
        fd
    }
}

/// A child starts afresh if its parent had only looked up entry points.
extern "C" fn after_fork() {
    // SAFETY: a published probe is never unmapped.
    if let Some(probe) = unsafe { PROBE.swap(null_mut(), AcqRel).as_ref() } {
        OFF.fetch_or(probe.used.load(Relaxed), Relaxed);
        probe.let_go();
    }
}

/// Keeps the compiler from taking the library's code for dead when Cargo builds the crate.
#[cfg(not(preload))]
#[doc(hidden)]
pub fn entry_points() -> [u64; 4] {
    [
        arch::dlsym as *const () as u64,
        threads::pthread_create as *const () as u64,
        guests::__asan_default_options as *const () as u64,
        arch::thunk(0),
    ]
}
