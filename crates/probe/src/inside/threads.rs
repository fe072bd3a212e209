//! What the probe keeps for each thread, and which threads the runtime started.

use core::cell::Cell;
use core::ffi::{CStr, c_int, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::AtomicU64;

use super::bind::Target;
use super::library::{self, Library};
use super::{Probe, cuda};
use crate::os::{self, Start};
use crate::shared::ring::Word;
use crate::shared::{self, MAX_THREADS};

pub struct Threads {
    key: AtomicU64,
    slots: [Thread; MAX_THREADS],
}

#[repr(align(64))]
pub struct Thread {
    shown: Cell<*const shared::Thread>,
    pub tid: Cell<u32>,
    /// The intercepted call that the thread is in.
    pub inside: Cell<*const Target>,
    pub stack: Cell<[u64; 2]>,
    pub recent_rules: super::stack::RecentRules,
    /// How many pieces of work it has queued.
    pub queued: Cell<u64>,
    /// The arguments of its last `cudaConfigureCall`.
    pub configuration: Cell<[u64; 6]>,
}

// SAFETY: a slot is used only by the thread that took it.
unsafe impl Sync for Thread {}

impl Thread {
    #[inline]
    pub fn shown(&self) -> &'static shared::Thread {
        // SAFETY: set when the slot was taken, to a place in the shared memory.
        unsafe { &*self.shown.get() }
    }

    #[inline]
    pub fn outer_call(&self) -> Option<Target> {
        // SAFETY: it points into the frame of a call that this thread has not left.
        unsafe { self.inside.get().as_ref() }.copied()
    }
}

impl Threads {
    pub fn prepare(&self) -> Option<()> {
        let mut key = 0;
        // SAFETY: `key` is a place for the result.
        (unsafe { os::pthread_key_create(&mut key, thread_ends) } == 0).then(|| self.key.set(key.into()))
    }
}

impl Probe {
    #[inline]
    fn known_thread(&self) -> Option<&'static Thread> {
        // SAFETY: the key holds null or one of our slots.
        unsafe { os::pthread_getspecific(self.threads.key.get() as u32).cast::<Thread>().as_ref() }
    }

    #[inline]
    pub fn thread(&'static self) -> Option<&'static Thread> {
        self.known_thread().or_else(|| self.adopt_thread())
    }

    #[cold]
    fn adopt_thread(&'static self) -> Option<&'static Thread> {
        let (shared, tid) = (self.shared(), os::tid());
        let mut slots = shared.threads.iter().zip(&self.threads.slots).zip(1..=MAX_THREADS as u64);
        let is_taken = |shown: &shared::Thread| shown.tid.get() == 0 && shown.tid.replace(0, tid.into());
        let Some(((shown, thread), count)) = slots.find(|((shown, _), _)| is_taken(shown)) else {
            shared.header.untracked_calls.add(1);
            return None;
        };
        shared.header.thread_slots.modify(|used| Some(used.max(count)));
        thread.shown.set(shown);
        thread.tid.set(tid);
        thread.inside.set(null());
        thread.stack.set(stack_bounds());
        // SAFETY: our own key.
        unsafe { os::pthread_setspecific(self.threads.key.get() as u32, core::ptr::from_ref(thread).cast()) };
        Some(thread)
    }

    /// Starts a thread of the probe's own, which takes none of the program's signals.
    pub fn spawn(&'static self, run: Start) -> bool {
        let (mut thread, mut mask) = (0, [0; 16]);
        let library = self.text(os::file_name_at(run as usize as u64));
        // SAFETY: two signal sets, and a thread that nobody else knows of.
        unsafe {
            const SET: c_int = 2;
            os::pthread_sigmask(SET, &[u64::MAX; 16], &mut mask);
            let argument = core::ptr::from_ref(self).cast_mut().cast();
            let started = create_marked(&mut thread, null(), Marked { run, argument, library }) == 0;
            os::pthread_sigmask(SET, &mask, null_mut());
            started && os::pthread_detach(thread) == 0
        }
    }
}

pub fn set_name(name: &CStr) {
    const SET_NAME: c_int = 15;
    // SAFETY: `name` ends in NUL.
    unsafe { os::prctl(SET_NAME, name.as_ptr()) };
}

fn stack_bounds() -> [u64; 2] {
    let (mut attributes, mut low, mut size) = ([0; 16], 0, 0);
    // SAFETY: `attributes` is larger than a pthread_attr_t, and is used only once it is filled in.
    unsafe {
        if os::pthread_getattr_np(os::pthread_self(), &mut attributes) == 0 {
            os::pthread_attr_getstack(&attributes, &mut low, &mut size);
            os::pthread_attr_destroy(&mut attributes);
        }
    }
    [low, low.wrapping_add(size)]
}

extern "C" fn thread_ends(slot: *mut c_void) {
    // SAFETY: the key holds only our slots.
    let thread = unsafe { &*slot.cast::<Thread>() };
    if let Some(probe) = Probe::current() {
        cuda::thread_ends(probe, thread.tid.get());
    }
    let shown = thread.shown();
    [&shown.runtime, &shown.call, &shown.tid].into_iter().for_each(|word| word.set(0));
}

type Create = unsafe extern "C" fn(*mut usize, *const c_void, Start, *mut c_void) -> c_int;
const TRY_AGAIN: c_int = 11;

fn real_create() -> Option<Create> {
    static REAL: AtomicU64 = AtomicU64::new(0);
    let address = library::remembered(&REAL, || Library::NEXT.symbol(c"pthread_create"))?;
    // SAFETY: that is its signature.
    Some(unsafe { core::mem::transmute::<u64, Create>(address) })
}

/// A thread to start, and the text that names the library which it belongs to.
#[derive(Clone, Copy)]
struct Marked {
    run: Start,
    argument: *mut c_void,
    library: u32,
}

/// # Safety
/// As for `pthread_create`.
unsafe fn create_marked(thread: *mut usize, attributes: *const c_void, marked: Marked) -> c_int {
    extern "C" fn begin(block: *mut c_void) -> *mut c_void {
        // SAFETY: the block that `create_marked` filled in and gave up.
        let marked = unsafe {
            let marked = block.cast::<Marked>().read();
            os::free(block);
            marked
        };
        if let Some(thread) = Probe::current().and_then(Probe::thread) {
            thread.shown().runtime.set(marked.library.into());
        }
        // A jump in the library as it is built, so the thread's entry function stays its own.
        (marked.run)(marked.argument)
    }
    let Some(create) = real_create() else { return TRY_AGAIN };
    let block = os::malloc(size_of::<Marked>());
    // SAFETY: the caller's promise, and a block of the right size that has one owner at a time.
    unsafe {
        if block.is_null() {
            return create(thread, attributes, marked.run, marked.argument);
        }
        block.cast::<Marked>().write(marked);
        let result = create(thread, attributes, begin, block);
        if result != 0 {
            os::free(block);
        }
        result
    }
}

/// The runtime's threads start during one of its calls, or from one of its threads. Either may be running a callback
/// of the program's, so the program's own code starts none of them.
fn runtime_starting(run: Start) -> Option<u32> {
    let probe = Probe::current()?;
    let thread = probe.known_thread()?;
    let owner = os::file_name_at(run as usize as u64);
    match thread.outer_call() {
        _ if owner.is_empty() || owner.starts_with(b"libpython") => None,
        Some(call) => Some(probe.text(os::file_name_at(call.real))),
        None => Some(thread.shown().runtime.get() as u32).filter(|&library| library == probe.text(owner)),
    }
}

/// # Safety
/// As for the C library's.
#[cfg_attr(preload, unsafe(no_mangle))]
pub unsafe extern "C" fn pthread_create(
    thread: *mut usize,
    attributes: *const c_void,
    run: Start,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        match runtime_starting(run) {
            Some(library) => create_marked(thread, attributes, Marked { run, argument, library }),
            None => real_create().map_or(TRY_AGAIN, |create| create(thread, attributes, run, argument)),
        }
    }
}
