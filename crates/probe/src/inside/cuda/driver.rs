//! The driver's functions that the probe itself calls.

use core::ffi::c_char;

use crate::inside::library::{Library, Once, functions};

functions!(Driver {
    current_context = c"cuCtxGetCurrent"(&mut u64);
    context_device = c"cuCtxGetDevice"(&mut i32);
    push_context = c"cuCtxPushCurrent_v2"(u64);
    pop_context = c"cuCtxPopCurrent_v2"(&mut u64);
    primary_state = c"cuDevicePrimaryCtxGetState"(i32, &mut u32, &mut i32);
    create_stream = c"cuStreamCreate"(&mut u64, u32);
    stream_context = c"cuStreamGetCtx"(u64, &mut u64);
    stream_flags = c"cuStreamGetFlags"(u64, &mut u32);
    is_capturing = c"cuStreamIsCapturing"(u64, &mut u32);
    exchange_capture_mode = c"cuThreadExchangeStreamCaptureMode"(&mut u32);
    create_event = c"cuEventCreate"(&mut u64, u32);
    destroy_event = c"cuEventDestroy_v2"(u64);
    record_event = c"cuEventRecord"(u64, u64);
    query_event = c"cuEventQuery"(u64);
    elapsed_time = c"cuEventElapsedTime"(&mut f32, u64, u64);
});

// From CUDA 12.3 on.
functions!(NameGetters {
    of_function = c"cuFuncGetName"(&mut *const c_char, u64);
    of_kernel = c"cuKernelGetName"(&mut *const c_char, u64);
});

// From CUDA 12.4 on.
functions!(GreenContexts {
    as_context = c"cuCtxFromGreenCtx"(&mut u64, u64);
});

// From CUDA 12.5 on.
functions!(GreenStreams {
    contexts = c"cuStreamGetCtx_v2"(u64, &mut u64, &mut u64);
});

pub(super) const NOT_READY: i32 = 600;
pub(super) const OUT_OF_MEMORY: i32 = 2;

static DRIVER: Once<Driver> = Once::new();
static GREEN_CONTEXTS: Once<GreenContexts> = Once::new();
static GREEN_STREAMS: Once<GreenStreams> = Once::new();
static NAME_GETTERS: Once<NameGetters> = Once::new();

/// `real` is a function that the program called. The handle is never closed, so the driver outlives our poller.
fn library(real: u64) -> Option<Library> {
    Library::named(c"libcuda.so.1").or_else(|| Library::holding(real))
}

impl Driver {
    #[inline]
    pub(super) fn get(real: u64) -> Option<&'static Self> {
        DRIVER.get_or(|| Self::of(library(real)?))
    }

    pub(super) fn loaded() -> Option<&'static Self> {
        DRIVER.get()
    }

    #[inline]
    pub(super) fn context(&self) -> Option<u64> {
        let mut context = 0;
        ((self.current_context)(&mut context) == 0 && context != 0).then_some(context)
    }

    pub(super) fn within<T>(&self, context: u64, work: impl FnOnce() -> Option<T>) -> Option<T> {
        if self.context() == Some(context) {
            return work();
        }
        ((self.push_context)(context) == 0).then_some(())?;
        let result = work();
        (self.pop_context)(&mut 0);
        result
    }
}

impl NameGetters {
    pub(super) fn get(real: u64) -> Option<&'static Self> {
        NAME_GETTERS.get_or(|| Self::of(library(real)?))
    }
}

impl GreenContexts {
    /// The handle by which a green context is made current.
    pub(super) fn converted(real: u64, green: u64) -> Option<u64> {
        let mut context = 0;
        ((GREEN_CONTEXTS.get_or(|| Self::of(library(real)?))?.as_context)(&mut context, green) == 0).then_some(context)
    }
}

impl GreenStreams {
    pub(super) fn get(real: u64) -> Option<&'static Self> {
        GREEN_STREAMS.get_or(|| Self::of(library(real)?))
    }
}
