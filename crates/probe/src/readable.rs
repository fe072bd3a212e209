//! The library that `run --readable` preloads. It is compiled alone, and shares no code with the probe.
//!
//! A process can lift Yama's rule for itself. That lasts through `exec`, but no child inherits it. So it is done when a
//! program starts, after a `fork`, and before an `exec`, which is the only moment to be had in the child of a `vfork`
//! that is to run a static program. A program that is given an environment without this library gets it back.

#![cfg_attr(preload, no_std)]

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

type Text = *const c_char;
type List = *const Text;

const PRELOAD: &[u8] = b"LD_PRELOAD=";
/// The child of a `vfork` may not allocate. An environment that does not fit is left as it is.
const MOST_VARIABLES: usize = 1024;
const LONGEST_PRELOAD: usize = 2048;

// Cargo builds it beside the probe, which has its own types for these.
#[allow(clashing_extern_declarations)]
unsafe extern "C" {
    static environ: List;
    fn __errno_location() -> *mut c_int;
    fn dladdr(address: *const c_void, info: *mut [Text; 4]) -> c_int;
    fn dlerror() -> Text;
    fn dlsym(handle: isize, name: Text) -> *mut c_void;
    fn prctl(option: c_int, ...) -> c_int;
}

static OWN_PATH: AtomicPtr<c_char> = AtomicPtr::new(null_mut());

extern "C" fn lift_yama() {
    const SET_PTRACER: c_int = 0x5961_6d61;
    const ANY: usize = usize::MAX;
    // SAFETY: the call takes no pointer, and `errno` is the thread's own. Without Yama the call fails.
    unsafe {
        let errno = *__errno_location();
        prctl(SET_PTRACER, ANY, 0usize, 0usize, 0usize);
        *__errno_location() = errno;
    }
}

/// The function of this name that the program would have had without us.
fn next(name: &CStr) -> *mut c_void {
    // SAFETY: `name` ends in NUL. A failure of ours must not be what the program's next `dlerror` reports.
    unsafe {
        let found = dlsym(-1, name.as_ptr());
        if found.is_null() {
            dlerror();
        }
        found
    }
}

/// Calls `start` with the environment, or with a copy that preloads this library.
///
/// # Safety
/// `environment` is null, or a list of strings that ends in null.
unsafe fn with_preload(environment: List, start: impl FnOnce(List) -> c_int) -> c_int {
    // SAFETY: the caller's promise, and the loader's name for this library.
    let bytes = |text: Text| if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() };
    // SAFETY: the list is read only up to its null.
    let variable = |index| (!environment.is_null()).then(|| unsafe { *environment.add(index) });
    let variables = || (0..usize::MAX).map_while(|index| variable(index).filter(|text| !text.is_null()));
    // The loader goes by the last.
    let given = variables().filter_map(|text| bytes(text).strip_prefix(PRELOAD)).last().unwrap_or_default();
    let own = bytes(OWN_PATH.load(Relaxed));
    let parts = [PRELOAD, given, if given.is_empty() { b"" } else { b":" }, own];
    if own.is_empty()
        || given.split(|byte| b" :".contains(byte)).any(|path| path == own)
        || variables().count() + 2 > MOST_VARIABLES
        || parts.iter().map(|part| part.len()).sum::<usize>() >= LONGEST_PRELOAD
    {
        return start(environment);
    }
    let others = variables().filter(|&text| !bytes(text).starts_with(PRELOAD));
    with_copy(others, parts, start)
}

/// Apart, so that a call which needs no copy takes no room on what may be a small stack.
#[inline(never)]
fn with_copy(others: impl Iterator<Item = Text>, parts: [&[u8]; 4], start: impl FnOnce(List) -> c_int) -> c_int {
    let (mut preload, mut list) = ([0u8; LONGEST_PRELOAD], [null(); MOST_VARIABLES]);
    preload.iter_mut().zip(parts.into_iter().flatten()).for_each(|(place, byte)| *place = *byte);
    list.iter_mut().zip(others.chain([preload.as_ptr().cast()])).for_each(|(place, text)| *place = text);
    start(list.as_ptr())
}

/// Stands in front of functions whose last argument is an environment.
macro_rules! starters {
    ($($name:ident $symbol:literal ($($argument:ident: $type:ty),*);)*) => {
        struct Next { $($name: AtomicPtr<c_void>,)* }

        static NEXT: Next = Next { $($name: AtomicPtr::new(null_mut()),)* };

        /// A lookup takes the loader's lock, which in a child some thread of the parent may hold.
        fn find_next() {
            $(NEXT.$name.store(next($symbol), Relaxed);)*
        }

        $(
            /// # Safety
            /// As for the C library's.
            #[cfg_attr(preload, unsafe(no_mangle))]
            pub unsafe extern "C" fn $name($($argument: $type,)* environment: List) -> c_int {
                type Function = unsafe extern "C" fn($($type,)* List) -> c_int;
                if NEXT.$name.load(Relaxed).is_null() {
                    constructor();
                }
                lift_yama();
                // SAFETY: the function of the same name, with the caller's arguments.
                unsafe {
                    let real = core::mem::transmute::<*mut c_void, Option<Function>>(NEXT.$name.load(Relaxed));
                    real.map_or(-1, |real| with_preload(environment, |environment| real($($argument,)* environment)))
                }
            }
        )*
    };
}

starters! {
    execve c"execve" (path: Text, arguments: List);
    execvpe c"execvpe" (name: Text, arguments: List);
    fexecve c"fexecve" (file: c_int, arguments: List);
    posix_spawn c"posix_spawn" (pid: *mut c_int, path: Text, actions: usize, attributes: usize, arguments: List);
    posix_spawnp c"posix_spawnp" (pid: *mut c_int, name: Text, actions: usize, attributes: usize, arguments: List);
}

/// # Safety
/// As for the C library's.
#[cfg_attr(preload, unsafe(no_mangle))]
pub unsafe extern "C" fn execv(path: Text, arguments: List) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { execve(path, arguments, environ) }
}

/// # Safety
/// As for the C library's.
#[cfg_attr(preload, unsafe(no_mangle))]
pub unsafe extern "C" fn execvp(name: Text, arguments: List) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { execvpe(name, arguments, environ) }
}

/// Another library's constructor may start a program before the loader calls this.
pub extern "C" fn constructor() {
    type Register = extern "C" fn(before: usize, parent: usize, child: extern "C" fn(), library: usize) -> c_int;
    lift_yama();
    let mut info = [null(); 4];
    // SAFETY: `info` has the layout of a `Dl_info`, whose first string lasts as long as the library.
    unsafe { dladdr(lift_yama as *const c_void, &mut info) };
    if !OWN_PATH.swap(info[0].cast_mut(), Relaxed).is_null() {
        return;
    }
    find_next();
    // glibc links `pthread_atfork` into each program, and exports only what that calls.
    let register = Some(next(c"__register_atfork")).filter(|found| !found.is_null());
    let register = register.unwrap_or_else(|| next(c"pthread_atfork"));
    // SAFETY: both take these arguments, or the first three of them.
    if let Some(register) = unsafe { core::mem::transmute::<*mut c_void, Option<Register>>(register) } {
        register(0, 0, lift_yama, 0);
    }
}

#[cfg(preload)]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = constructor;

#[cfg(preload)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
