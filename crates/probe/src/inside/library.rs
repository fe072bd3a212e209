//! Finding other libraries' functions, past our own `dlsym`.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char, c_void};
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU64;

use super::arch::FIRST_GLIBC;
use super::{guests, objects};
use crate::os;
use crate::shared::ring::Word;

/// A handle for `dlsym`.
#[derive(Clone, Copy, PartialEq)]
pub struct Library(pub u64);

const LAZY_IF_LOADED: i32 = 0x5;

impl Library {
    pub const DEFAULT: Self = Self(0);
    pub const NEXT: Self = Self(u64::MAX);

    /// A library that is already loaded. Until [`Self::close`], it stays so.
    fn open(path: *const c_char) -> Option<Self> {
        // SAFETY: `path` ends in NUL, and nothing new is loaded.
        found(unsafe { os::dlopen(path, LAZY_IF_LOADED) } as u64).map(Self)
    }

    pub fn named(name: &CStr) -> Option<Self> {
        Self::open(name.as_ptr())
    }

    pub fn holding(address: u64) -> Option<Self> {
        Self::open(objects::path_at(address)?)
    }

    fn close(self) {
        // SAFETY: only called on a handle from `open`.
        unsafe { os::dlclose(self.0 as *mut c_void) };
    }

    /// Leaves the reason for a failure in `dlerror`.
    pub fn look_up(self, name: *const c_char) -> u64 {
        let found = libc_dlsym().map_or(0, |dlsym| dlsym(self.0, name));
        // Not a tail call: `RTLD_NEXT` must count from this library.
        core::hint::black_box(found)
    }

    pub fn symbol(self, name: &CStr) -> Option<u64> {
        found(self.look_up(name.as_ptr()))
    }

    /// What `name` means to the library that holds `caller`, through its own dependencies.
    pub fn symbol_for(caller: u64, name: &CStr) -> Option<u64> {
        let library = Self::holding(caller)?;
        let symbol = library.symbol(name);
        library.close();
        symbol
    }

    /// `name` in the first library that has it, past the program itself.
    pub fn first_definition(name: &CStr) -> Option<u64> {
        let nth = |mut index: usize| {
            objects::find(|object| {
                index = index.wrapping_sub(1);
                (index == usize::MAX).then_some(*object)
            })
        };
        (1..usize::MAX).map_while(nth).find_map(|object| {
            let first = object.segments().iter().find(|segment| segment.kind == 1)?;
            let symbol = Self::symbol_for(object.bias.wrapping_add(first.address), name)?;
            object.segment_at(symbol).map(|_| symbol)
        })
    }
}

/// A failure of ours must not be what the program's next `dlerror` reports.
fn found(address: u64) -> Option<u64> {
    if address == 0 {
        // SAFETY: takes no argument.
        unsafe { os::dlerror() };
    }
    (address != 0).then_some(address)
}

/// An address that is found once. Threads that race find the same.
pub fn remembered(place: &AtomicU64, find: impl FnOnce() -> Option<u64>) -> Option<u64> {
    Some(place.get()).filter(|&address| address != 0).or_else(|| find().inspect(|&address| place.set(address)))
}

fn libc_dlsym() -> Option<extern "C" fn(u64, *const c_char) -> u64> {
    static ADDRESS: AtomicU64 = AtomicU64::new(0);
    let next = Library::NEXT.0 as *mut c_void;
    let find = || match guests::is_musl() {
        true => guests::in_musl(c"dlsym"),
        // SAFETY: both names end in NUL.
        false => found(unsafe { os::dlvsym(next, c"dlsym".as_ptr(), FIRST_GLIBC.as_ptr()) } as u64),
    };
    // SAFETY: that is the signature of dlsym.
    remembered(&ADDRESS, find).map(|address| unsafe { core::mem::transmute(address) })
}

/// A value that is worked out on first use. Threads that race each work it out, so none waits on the loader.
pub struct Once<T> {
    state: AtomicU64,
    value: UnsafeCell<MaybeUninit<Option<T>>>,
}

// SAFETY: the value is written once, by the thread that won `state`, and read only after that is published.
unsafe impl<T: Send> Sync for Once<T> {}

impl<T: Copy> Once<T> {
    const WRITING: u64 = 1;
    const READY: u64 = 2;

    pub const fn new() -> Self {
        Self { state: AtomicU64::new(0), value: UnsafeCell::new(MaybeUninit::uninit()) }
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: ready means written for good.
        (self.state.get() == Self::READY).then(|| unsafe { (*self.value.get()).assume_init_ref() })?.as_ref()
    }

    #[inline]
    pub fn get_or(&self, make: impl FnOnce() -> Option<T>) -> Option<&T> {
        if self.state.get() != Self::READY {
            self.fill(make());
        }
        self.get()
    }

    #[cold]
    fn fill(&self, value: Option<T>) {
        if self.state.replace(0, Self::WRITING) {
            // SAFETY: only this thread got here, and nobody reads before the next line.
            unsafe { (*self.value.get()).write(value) };
            self.state.set(Self::READY);
        }
        os::wait_until(os::SECOND, || self.state.get() == Self::READY);
    }
}

/// Declares the functions of a runtime that the probe itself calls. Handles are plain words.
macro_rules! functions {
    ($name:ident { $($field:ident = $symbol:literal ($($argument:ty),*);)* }) => {
        #[derive(Clone, Copy)]
        pub struct $name { $(pub $field: extern "C" fn($($argument),*) -> i32,)* }

        impl $name {
            /// Each symbol with the sizes of its arguments, for the test against the vendor's headers.
            pub const DECLARED: &[(&core::ffi::CStr, &[usize])] = &[$(($symbol, &[$(size_of::<$argument>()),*]),)*];

            pub(in crate::inside) fn of(library: $crate::inside::library::Library) -> Option<Self> {
                // SAFETY: a test checks each declaration against the header.
                Some(unsafe { Self { $($field: core::mem::transmute::<u64, extern "C" fn($($argument),*) -> i32>(
                    library.symbol($symbol)?,
                ),)* } })
            }
        }
    };
}
pub(super) use functions;
