//! What the probe takes from the C library. Nothing here is newer than glibc 2.28.

use core::ffi::{CStr, c_char, c_int, c_long, c_void};
use core::ptr::{NonNull, null};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

pub type Start = extern "C" fn(*mut c_void) -> *mut c_void;

unsafe extern "C" {
    pub fn __cxa_atexit(run: extern "C" fn(*mut c_void), argument: *mut c_void, library: *mut c_void) -> c_int;
    pub fn close(fd: c_int) -> c_int;
    pub fn dlclose(handle: *mut c_void) -> c_int;
    pub fn dlerror() -> *const c_char;
    pub fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    pub fn dlvsym(handle: *mut c_void, name: *const c_char, version: *const c_char) -> *mut c_void;
    pub fn fchmod(fd: c_int, mode: u32) -> c_int;
    pub fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
    pub fn free(block: *mut c_void);
    pub fn ftruncate(fd: c_int, length: i64) -> c_int;
    pub fn gethostname(name: *mut c_char, length: usize) -> c_int;
    pub safe fn getpagesize() -> c_int;
    pub safe fn getpid() -> c_int;
    fn getrlimit(resource: c_int, limits: *mut [u64; 2]) -> c_int;
    fn madvise(address: *mut c_void, length: usize, advice: c_int) -> c_int;
    pub safe fn malloc(size: usize) -> *mut c_void;
    pub fn mkostemps(template: *mut c_char, suffix: c_int, flags: c_int) -> c_int;
    pub fn prctl(option: c_int, ...) -> c_int;
    pub fn pthread_attr_destroy(attributes: *mut [u64; 16]) -> c_int;
    pub fn pthread_attr_getstack(attributes: *const [u64; 16], low: *mut u64, size: *mut u64) -> c_int;
    pub fn pthread_detach(thread: usize) -> c_int;
    pub fn pthread_getattr_np(thread: usize, attributes: *mut [u64; 16]) -> c_int;
    pub fn pthread_getspecific(key: u32) -> *mut c_void;
    pub fn pthread_key_create(key: *mut u32, destructor: extern "C" fn(*mut c_void)) -> c_int;
    pub fn pthread_mutex_lock(mutex: *mut [u64; 8]) -> c_int;
    pub fn pthread_mutex_unlock(mutex: *mut [u64; 8]) -> c_int;
    pub safe fn pthread_self() -> usize;
    pub fn pthread_setspecific(key: u32, value: *const c_void) -> c_int;
    pub fn pthread_sigmask(how: c_int, new: *const [u64; 16], old: *mut [u64; 16]) -> c_int;
    pub fn realpath(path: *const c_char, resolved: *mut c_char) -> *mut c_char;
    pub fn rename(from: *const c_char, to: *const c_char) -> c_int;
    pub fn unlink(path: *const c_char) -> c_int;
    pub fn write(fd: c_int, bytes: *const u8, length: usize) -> isize;
    fn clock_gettime(clock: c_int, time: *mut [u64; 2]) -> c_int;
    fn getenv(name: *const c_char) -> *const c_char;
    fn mmap(address: usize, length: usize, protection: c_int, flags: c_int, fd: c_int, offset: i64) -> isize;
    pub fn mprotect(address: usize, length: usize, protection: c_int) -> c_int;
    fn munlock(address: usize, length: usize) -> c_int;
    pub fn munmap(address: usize, length: usize) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
}

const X86: bool = cfg!(target_arch = "x86_64");
const SYS_FUTEX: c_long = if X86 { 202 } else { 98 };
const SYS_GETTID: c_long = if X86 { 186 } else { 178 };
const SYS_MEMFD_CREATE: c_long = if X86 { 319 } else { 279 };

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000 * MILLISECOND;

#[inline]
fn clock(id: c_int) -> u64 {
    let mut time = [0; 2];
    // SAFETY: `time` has the layout of a timespec.
    unsafe { clock_gettime(id, &mut time) };
    time[0].wrapping_mul(SECOND).wrapping_add(time[1])
}

pub fn unix_ns() -> u64 {
    clock(0)
}

#[inline]
pub fn now_ns() -> u64 {
    clock(1)
}

/// The monotonic clock as of the last tick, at a fifth of the cost.
#[inline]
pub fn coarse_ns() -> u64 {
    clock(6)
}

pub fn tid() -> u32 {
    // SAFETY: takes no argument.
    unsafe { syscall(SYS_GETTID) as u32 }
}

pub fn memfd(name: &CStr) -> c_int {
    const CLOSE_ON_EXEC_AND_SEALABLE: c_long = 3;
    // SAFETY: `name` ends in NUL.
    unsafe { syscall(SYS_MEMFD_CREATE, name.as_ptr(), CLOSE_ON_EXEC_AND_SEALABLE) as c_int }
}

/// Sleeps while `word` holds `seen`, until it is rung or the time is up.
pub fn wait(word: &AtomicU32, seen: u32, timeout_ns: Option<u64>) {
    let timeout = timeout_ns.map(|ns| [ns / SECOND, ns % SECOND]);
    let timeout = timeout.as_ref().map_or(null(), core::ptr::from_ref);
    // SAFETY: FUTEX_WAIT only reads the word and the timespec.
    unsafe { syscall(SYS_FUTEX, word.as_ptr(), 0 as c_long, c_long::from(seen), timeout) };
}

/// Changes `word` and wakes whoever waits on it, in any process.
pub fn ring(word: &AtomicU32) {
    word.fetch_add(1, SeqCst);
    // SAFETY: FUTEX_WAKE touches no memory.
    unsafe { syscall(SYS_FUTEX, word.as_ptr(), 1 as c_long, c_long::from(i32::MAX)) };
}

/// Waits for `condition`, and says whether it came in time.
pub fn wait_until(limit_ns: u64, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = now_ns().saturating_add(limit_ns);
    while !condition() {
        if now_ns() > deadline {
            return false;
        }
        wait(&AtomicU32::new(0), 0, Some(MILLISECOND / 10));
    }
    true
}

/// Maps a file, or fresh private memory, as a `T`. No page is touched, even after `mlockall(MCL_FUTURE)`.
pub fn map_zeroed<T>(fd: Option<c_int>) -> Option<NonNull<T>> {
    const PRIVATE_ANONYMOUS_UNRESERVED: c_int = 0x4022;
    const SHARED_FIXED: c_int = 0x11;
    const ALIGN: usize = 1 << 16;
    let size = size_of::<T>();
    // SAFETY: every call works on the range that the first one reserves.
    unsafe {
        let reserved = mmap(0, size + ALIGN, 0, PRIVATE_ANONYMOUS_UNRESERVED, -1, 0);
        if reserved == -1 {
            return None;
        }
        let start = (reserved as usize).wrapping_add(ALIGN - 1) & !(ALIGN - 1);
        let placed = fd.is_none_or(|fd| mmap(start, size, 0, SHARED_FIXED, fd, 0) != -1);
        munlock(reserved as usize, size + ALIGN);
        if !placed || mprotect(start, size, 3) != 0 {
            munmap(reserved as usize, size + ALIGN);
            return None;
        }
        // Huge pages would multiply the memory of sparse tables, and a core dump would fill in every hole.
        for no_huge_pages_and_no_dump in [15, 16] {
            madvise(start as *mut c_void, size, no_huge_pages_and_no_dump);
        }
        NonNull::new(start as *mut T)
    }
}

/// Private tables that are never unmapped. Pages take memory only once they are touched.
///
/// # Safety
/// All zeroes are a valid `T`.
pub unsafe fn zeroed<T>() -> Option<&'static T> {
    // SAFETY: the caller's promise.
    map_zeroed::<T>(None).map(|tables| unsafe { tables.as_ref() })
}

/// Gives back the pages of a part of the shared memory, which then reads as zeroes.
///
/// # Safety
/// It is whole pages of atomics.
pub unsafe fn release<T>(buffer: &T) {
    const REMOVE: c_int = 9;
    // SAFETY: for an atomic, zero is a value like any other.
    unsafe { madvise(core::ptr::from_ref(buffer).cast_mut().cast(), size_of_val(buffer), REMOVE) };
}

/// Puts private zeroes in place of a mapping, so that a stray use of it touches nobody else's memory.
///
/// # Safety
/// `mapping` came from [`map_zeroed`], and all zeroes are a valid `T`.
pub unsafe fn disown<T>(mapping: &T) {
    const PRIVATE_ANONYMOUS_UNRESERVED_FIXED: c_int = 0x4032;
    // SAFETY: the caller's promise.
    unsafe {
        mmap(core::ptr::from_ref(mapping) as usize, size_of::<T>(), 3, PRIVATE_ANONYMOUS_UNRESERVED_FIXED, -1, 0)
    };
}

pub fn bytes_of<T: ?Sized>(value: &T) -> (*const u8, usize) {
    (core::ptr::from_ref(value).cast(), size_of_val(value))
}

/// Whether a file of this size can be written without the signal that `ulimit -f` asks for.
pub fn may_write(bytes: usize) -> bool {
    const FILE_SIZE: c_int = 1;
    let mut limits = [0; 2];
    // SAFETY: `limits` has the layout of an rlimit.
    unsafe { getrlimit(FILE_SIZE, &mut limits) == 0 && limits[0] >= bytes as u64 }
}

/// # Safety
/// A `T` can be read at `address`.
#[inline]
pub unsafe fn peek<T: Copy>(address: u64) -> T {
    // SAFETY: the caller's promise.
    unsafe { (address as *const T).read_unaligned() }
}

/// Does nothing at a null address, which is how callers decline a result.
///
/// # Safety
/// `address` is null, or a `T` can be written there.
#[inline]
pub unsafe fn poke<T>(address: u64, value: T) {
    if address != 0 {
        // SAFETY: the caller's promise.
        unsafe { (address as *mut T).write_unaligned(value) }
    }
}

/// `struct flock`.
#[repr(C)]
struct FileLock {
    kind: i16,
    whence: i16,
    start: i64,
    length: i64,
    pid: i32,
}

const WRITE_LOCK: i16 = 1;
const NO_LOCK: i16 = 2;

fn lock_command(fd: c_int, command: c_int, byte: usize, kind: i16) -> Option<i16> {
    let mut lock = FileLock { kind, whence: 0, start: byte as i64, length: 1, pid: 0 };
    // SAFETY: both lock commands take a `struct flock`.
    (unsafe { fcntl(fd, command, &raw mut lock) } == 0).then_some(lock.kind)
}

/// Takes or drops this open file's lock on one byte, without waiting.
pub fn lock(fd: c_int, byte: usize, take: bool) -> bool {
    const F_OFD_SETLK: c_int = 37;
    lock_command(fd, F_OFD_SETLK, byte, if take { WRITE_LOCK } else { NO_LOCK }).is_some()
}

/// Whether another open file has locked the byte.
pub fn is_locked(fd: c_int, byte: usize) -> bool {
    const F_OFD_GETLK: c_int = 36;
    lock_command(fd, F_OFD_GETLK, byte, WRITE_LOCK) == Some(WRITE_LOCK)
}

/// # Safety
/// `text` is null, or ends in NUL and outlives the result.
pub unsafe fn c_bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// Empty if the variable is not set.
pub fn variable(name: &CStr) -> &'static [u8] {
    // SAFETY: glibc never frees the strings of the environment.
    unsafe { c_bytes(getenv(name.as_ptr())) }
}

/// Text on the stack that always ends in NUL. What does not fit is left out.
pub struct Text<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Text<N> {
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut text = Self { bytes: [0; N], length: 0 };
        parts.iter().for_each(|part| text.push(part));
        text
    }

    pub fn push(&mut self, part: &[u8]) {
        for (place, &byte) in self.bytes.iter_mut().take(N - 1).skip(self.length).zip(part) {
            *place = byte;
            self.length += 1;
        }
    }

    pub fn push_number<const RADIX: u64>(&mut self, number: u64) {
        if number >= RADIX {
            self.push_number::<RADIX>(number / RADIX);
        }
        self.push(&[b"0123456789abcdef"[(number % RADIX) as usize & 15]]);
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }

    pub fn as_ptr(&mut self) -> *mut c_char {
        self.bytes.as_mut_ptr().cast()
    }
}
