//! The ICD loader's functions that the probe itself calls.

use crate::inside::library::{Library, Once, functions};

functions!(Loader {
    context_info = c"clGetContextInfo"(u64, u32, usize, *mut u8, *mut usize);
    queue_info = c"clGetCommandQueueInfo"(u64, u32, usize, *mut u8, *mut usize);
    kernel_info = c"clGetKernelInfo"(u64, u32, usize, *mut u8, *mut usize);
    event_info = c"clGetEventInfo"(u64, u32, usize, *mut u8, *mut usize);
    profiling_info = c"clGetEventProfilingInfo"(u64, u32, usize, *mut u8, *mut usize);
    retain_event = c"clRetainEvent"(u64);
    release_event = c"clReleaseEvent"(u64);
    on_destruction = c"clSetMemObjectDestructorCallback"(u64, extern "C" fn(u64, u64), u64);
});

static LOADER: Once<Loader> = Once::new();

pub(super) const QUEUE_DEVICE: u32 = 0x1091;
pub(super) const QUEUE_PROPERTIES: u32 = 0x1093;
pub(super) const KERNEL_NAME: u32 = 0x1190;
pub(super) const EVENT_QUEUE: u32 = 0x11d0;
pub(super) const EVENT_STATUS: u32 = 0x11d3;
pub(super) const TIME_QUEUED: u32 = 0x1280;
pub(super) const TIME_STARTED: u32 = 0x1282;
pub(super) const TIME_ENDED: u32 = 0x1283;

impl Loader {
    /// `real` is a function that the program called. The handle is never closed, so the loader outlives our poller.
    #[inline]
    pub(super) fn get(real: u64) -> Option<&'static Self> {
        LOADER.get_or(|| Self::of(Library::holding(real)?).or_else(|| Self::of(Library::named(c"libOpenCL.so.1")?)))
    }

    pub(super) fn loaded() -> Option<&'static Self> {
        LOADER.get()
    }
}

#[inline]
pub(super) fn info<T: Default>(
    getter: extern "C" fn(u64, u32, usize, *mut u8, *mut usize) -> i32,
    object: u64,
    name: u32,
) -> Option<T> {
    let mut value = T::default();
    (getter(object, name, size_of::<T>(), (&raw mut value).cast(), core::ptr::null_mut()) == 0).then_some(value)
}
