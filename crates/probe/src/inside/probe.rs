//! The state of the process, which is made at its first GPU call and ends with a fork or its exit.

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use super::cuda::captures::Captures;
use super::cuda::contexts::Contexts;
use super::cuda::handles::Handles;
use super::failure::Failures;
use super::ledger::Ledger;
use super::library::Library;
use super::opencl::tables::Tables;
use super::progress::Collector;
use super::stack::Stacks;
use super::store::Store;
use super::streams::Streams;
use super::threads::{Thread, Threads};
use super::worker::Worker;
use crate::os;
use crate::shared::ring::Word;
use crate::shared::{Allocation, MAGIC};

pub struct Probe {
    pub store: Store,
    pub threads: Threads,
    pub stacks: Stacks,
    pub streams: Streams,
    pub worker: Worker,
    pub ledger: Ledger,
    failures: Failures,
    pub contexts: Contexts,
    pub captures: Captures,
    pub handles: &'static Handles,
    pub opencl: &'static Tables,
    /// A call has gone to a runtime, whose state a forked child cannot use.
    pub used: AtomicBool,
    pub poller_started: AtomicU64,
    pub poller_in_pass: AtomicU64,
    pub last_correlation: AtomicU64,
}

static PROBE: AtomicPtr<Probe> = AtomicPtr::new(null_mut());
/// After a fork, at exit, or for want of memory: every call passes straight through.
static OFF: AtomicBool = AtomicBool::new(false);

impl Probe {
    #[inline]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: a published probe is never unmapped.
        unsafe { PROBE.load(Acquire).as_ref() }.filter(|_| !OFF.load(Relaxed))
    }

    #[inline]
    pub fn started() -> Option<&'static Self> {
        Self::current().or_else(Self::start)
    }

    /// Threads that race here each make a probe and all but one are dropped, so that none waits for another.
    #[cold]
    fn start() -> Option<&'static Self> {
        if OFF.load(Relaxed) {
            return None;
        }
        // Only glibc has it. Under another C library, calls pass through.
        let register_atfork = Library::NEXT.symbol(c"__register_atfork");
        let Some((register_atfork, probe)) = register_atfork.and_then(|register| Some((register, Self::create()?)))
        else {
            OFF.store(PROBE.load(Acquire).is_null(), Relaxed);
            return Self::current();
        };
        let won = PROBE.compare_exchange(null_mut(), core::ptr::from_ref(probe).cast_mut(), AcqRel, Acquire).is_ok();
        if won {
            probe.store.shared.header.magic.set(MAGIC);
            type Register =
                extern "C" fn(before: usize, parent: usize, child: extern "C" fn(), library: usize) -> c_int;
            // SAFETY: that is its signature, and the handler is code of a preloaded library, which stays loaded.
            unsafe { core::mem::transmute::<u64, Register>(register_atfork)(0, 0, after_fork, 0) };
        } else {
            probe.store.let_go();
        }
        Self::current()
    }

    fn create() -> Option<&'static Self> {
        let store = Store::create()?;
        let probe = Self::around(store).zip(os::map_zeroed::<Self>(None));
        if probe.is_none() {
            store.let_go();
        }
        // SAFETY: a fresh place of the right size, which is never unmapped.
        probe.map(|(probe, place)| unsafe {
            place.write(probe);
            place.as_ref()
        })
    }

    fn around(store: Store) -> Option<Self> {
        let threads = Threads::new(store, thread_ends)?;
        // SAFETY: both are made of atomics.
        let (handles, opencl) = unsafe { (os::zeroed()?, os::zeroed()?) };
        Some(Self {
            store,
            threads,
            stacks: Stacks::new(store)?,
            streams: Streams::new(store)?,
            worker: Worker::new(store, threads)?,
            ledger: Ledger::new(store)?,
            failures: Failures::new(store),
            contexts: Contexts::new(store)?,
            captures: Captures::default(),
            handles,
            opencl,
            used: AtomicBool::new(false),
            poller_started: AtomicU64::new(0),
            poller_in_pass: AtomicU64::new(0),
            last_correlation: AtomicU64::new(0),
        })
    }

    pub fn is_off() -> bool {
        OFF.load(SeqCst)
    }

    pub fn turn_off() {
        OFF.store(true, SeqCst);
    }

    pub fn collector(&'static self) -> Collector {
        Collector { store: &self.store, worker: &self.worker }
    }

    pub fn allocation_failed(&'static self, allocation: Allocation) {
        self.failures.keep(allocation, &self.ledger, &self.worker);
    }
}

/// A thread's own default streams end with it.
extern "C" fn thread_ends(slot: *mut c_void) {
    // SAFETY: the key holds only our slots.
    let thread = unsafe { &*slot.cast::<Thread>() };
    if let Some(probe) = Probe::current() {
        let own = probe.streams.all().filter(|stream| stream.lane.owner.get() == thread.tid.get().into());
        own.for_each(|stream| stream.retire());
    }
    thread.release();
}

/// A child starts afresh if its parent had only looked up entry points.
extern "C" fn after_fork() {
    // SAFETY: a published probe is never unmapped.
    if let Some(probe) = unsafe { PROBE.swap(null_mut(), AcqRel).as_ref() } {
        OFF.fetch_or(probe.used.load(Relaxed), Relaxed);
        probe.store.let_go();
    }
}
