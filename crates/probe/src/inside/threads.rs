//! What the probe keeps for each thread, and starting threads that are marked as a library's.

use core::cell::Cell;
use core::ffi::{CStr, c_int, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::AtomicU64;

use super::bind::Target;
use super::library::{self, Library};
use super::objects;
use super::stack::Walker;
use super::store::Store;
use crate::os::{self, Start};
use crate::shared::ring::Word;
use crate::shared::{self, MAX_THREADS};

#[derive(Clone, Copy)]
pub struct Threads {
    store: Store,
    key: u32,
    slots: &'static [Thread; MAX_THREADS],
}

#[repr(align(64))]
pub struct Thread {
    shown: Cell<*const shared::Thread>,
    pub tid: Cell<u32>,
    /// The intercepted call that the thread is in.
    pub inside: Cell<*const Target>,
    /// It is between finding that a stream is not being captured and recording a marker there.
    pub marking: AtomicU64,
    /// How many pieces of work it has queued.
    pub queued: Cell<u64>,
    /// The arguments of its last `cudaConfigureCall`.
    pub configuration: Cell<[u64; 6]>,
    pub walker: Walker,
}

// SAFETY: other threads read only `marking`.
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

    pub fn release(&self) {
        let shown = self.shown();
        [&shown.runtime, &shown.call, &shown.tid].into_iter().for_each(|word| word.set(0));
    }
}

impl Threads {
    /// `ends` is given the [`Thread`] of each that ends.
    pub fn new(store: Store, ends: extern "C" fn(*mut c_void)) -> Option<Self> {
        let mut key = 0;
        // SAFETY: a thread is integers and raw pointers, and `key` is a place for the result.
        unsafe {
            let slots = os::zeroed()?;
            (os::pthread_key_create(&mut key, ends) == 0).then_some(Self { store, key, slots })
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &'static Thread> + use<> {
        self.slots.iter().take(self.store.shared.threads_in_use().len())
    }

    #[inline]
    pub fn known(&self) -> Option<&'static Thread> {
        // SAFETY: the key holds null or one of our slots.
        unsafe { os::pthread_getspecific(self.key).cast::<Thread>().as_ref() }
    }

    #[inline]
    pub fn current(&self) -> Option<&'static Thread> {
        self.known().or_else(|| self.adopt())
    }

    #[cold]
    fn adopt(&self) -> Option<&'static Thread> {
        let (shared, tid) = (self.store.shared, os::tid());
        let mut slots = shared.threads.iter().zip(self.slots).zip(1..=MAX_THREADS as u64);
        let is_taken = |shown: &shared::Thread| shown.tid.get() == 0 && shown.tid.replace(0, tid.into());
        let Some(((shown, thread), count)) = slots.find(|((shown, _), _)| is_taken(shown)) else {
            shared.header.untracked_calls.add(1);
            return None;
        };
        shared.header.thread_slots.modify(|used| Some(used.max(count)));
        thread.shown.set(shown);
        thread.tid.set(tid);
        thread.inside.set(null());
        thread.walker.adopt();
        // SAFETY: our own key.
        unsafe { os::pthread_setspecific(self.key, core::ptr::from_ref(thread).cast()) };
        Some(thread)
    }

    /// Starts a thread of the probe's own, which takes none of the program's signals.
    pub fn spawn<T>(&self, run: Start, argument: &'static T) -> bool {
        let (mut thread, mut mask) = (0, [0; 16]);
        let library = self.store.text(objects::file_name_at(run as usize as u64));
        let marked = Marked { threads: *self, run, argument: core::ptr::from_ref(argument).cast_mut().cast(), library };
        // SAFETY: two signal sets, and a thread that nobody else knows of.
        unsafe {
            const SET: c_int = 2;
            os::pthread_sigmask(SET, &[u64::MAX; 16], &mut mask);
            let started = create_marked(&mut thread, null(), marked) == 0;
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

type Create = unsafe extern "C" fn(*mut usize, *const c_void, Start, *mut c_void) -> c_int;
pub const TRY_AGAIN: c_int = 11;

pub fn real_create() -> Option<Create> {
    static REAL: AtomicU64 = AtomicU64::new(0);
    let address = library::remembered(&REAL, || Library::NEXT.symbol(c"pthread_create"))?;
    // SAFETY: that is its signature.
    Some(unsafe { core::mem::transmute::<u64, Create>(address) })
}

/// A thread to start, and the text that names the library which it belongs to.
#[derive(Clone, Copy)]
pub struct Marked {
    pub threads: Threads,
    pub run: Start,
    pub argument: *mut c_void,
    pub library: u32,
}

/// # Safety
/// As for `pthread_create`.
pub unsafe fn create_marked(thread: *mut usize, attributes: *const c_void, marked: Marked) -> c_int {
    extern "C" fn begin(block: *mut c_void) -> *mut c_void {
        // SAFETY: the block that `create_marked` filled in and gave up.
        let marked = unsafe {
            let marked = block.cast::<Marked>().read();
            os::free(block);
            marked
        };
        if let Some(thread) = marked.threads.current() {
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
