//! The memory that the probe shares with the command: a sealed memfd, reached through `/proc/PID/fd`.
//!
//! Everything in it is an atomic integer and starts as zero, and neither side trusts it with a pointer or an
//! unchecked index. Pages take memory only once they are touched.

pub mod arena;
pub mod calls;
pub mod errors;
mod records;
pub mod requests;
pub mod ring;

use core::sync::atomic::{AtomicU32, AtomicU64};

pub use arena::Arena;
pub use records::*;
use requests::{MAX_REQUESTS, Table};
use ring::{Cell, Cursors, Ring, Word};

pub const MEMFD_NAME: &core::ffi::CStr = c"stallscope-probe";
pub const MAGIC: u64 = u64::from_le_bytes(*b"STSCPROB");
/// Raise it with any change to this module, the order of [`calls::ENTRIES`] included.
pub const VERSION: u64 = 2;
pub const FAILURE_MAGIC: [u8; 8] = *b"STSCGOOM";
pub const FAILURE_VERSION: u64 = 1;

pub const MAX_STREAMS: usize = 256;
pub const MAX_THREADS: usize = 4096;
pub const MAX_CONTEXTS: usize = 64;
pub const MAX_DEVICES: usize = 64;
pub const MAX_ALLOCATIONS: usize = 1 << 21;
pub const BUFFER_RECORDS: usize = 1 << 17;

/// How many streams have a ring of each size. Most jobs use few streams, and take the first ones.
const RING_SIZES: [(usize, usize); 3] = [(8, 32768), (24, 8192), (MAX_STREAMS - 32, 1024)];
pub const WORK_CELLS: usize = 8 * 32768 + 24 * 8192 + (MAX_STREAMS - 32) * 1024;

/// Where the ring of the stream in this slot lies among all the cells.
#[inline]
pub fn work_range(mut slot: usize) -> core::ops::Range<usize> {
    let mut start = 0;
    for (streams, size) in RING_SIZES {
        if slot < streams {
            return start + slot * size..start + (slot + 1) * size;
        }
        start += streams * size;
        slot -= streams;
    }
    0..0
}

#[repr(C)]
pub struct Shared {
    pub header: Header,
    pub requests: Table,
    pub streams: [Stream; MAX_STREAMS],
    pub threads: [Thread; MAX_THREADS],
    pub arena: Arena,
    pub ledger: [Cell<ALLOCATION_WORDS>; MAX_ALLOCATIONS],
    pub work: [Cell<WORK_WORDS>; WORK_CELLS],
    pub buffers: [Buffer; MAX_REQUESTS],
}

/// Starts on a page of any size, so that its memory can be given back.
#[repr(C, align(65536))]
pub struct Buffer(pub [Cell<RECORD_WORDS>; BUFFER_RECORDS]);

impl Shared {
    #[inline]
    pub fn work_ring(&self, slot: usize) -> Option<Ring<'_, WORK_WORDS>> {
        Some(Ring { cursors: &self.streams.get(slot)?.cursors, cells: self.work.get(work_range(slot))? })
    }

    /// Closes a request and gives its buffer's memory back. The caller holds the slot's lock.
    pub fn end_request(&self, index: usize) {
        let (Some(slot), Some(buffer)) = (self.requests.slots.get(index), self.buffers.get(index)) else { return };
        slot.close();
        self.requests.mark(index, false);
        crate::os::wait_until(crate::os::SECOND / 10, || slot.is_quiet());
        // SAFETY: a buffer is whole pages of atomics.
        unsafe { crate::os::release(buffer) };
    }

    pub fn streams_in_use(&self) -> &[Stream] {
        self.streams.get(..self.header.stream_slots.get() as usize).unwrap_or(&self.streams)
    }

    pub fn threads_in_use(&self) -> &[Thread] {
        self.threads.get(..self.header.thread_slots.get() as usize).unwrap_or(&self.threads)
    }

    pub fn ledger_in_use(&self) -> &[Cell<ALLOCATION_WORDS>] {
        self.ledger.get(..self.header.kept.ledger.cells.get() as usize).unwrap_or(&self.ledger)
    }
}

#[repr(C)]
pub struct Header {
    pub magic: AtomicU64,
    pub version: AtomicU64,
    /// A call has gone to a runtime. Until then the program has only looked functions up.
    pub used: AtomicU64,
    pub private_stream: AtomicU64,
    pub stream_slots: AtomicU64,
    pub thread_slots: AtomicU64,
    /// The newest item of a list in the arena.
    pub unknown_entry_points: AtomicU64,
    /// Calls that passed straight through, or work that was not followed, for want of a slot.
    pub untracked_calls: AtomicU64,
    /// Work on streams whose context the driver would not tell.
    pub unplaced_work: AtomicU64,
    /// The driver has one connection to each device, so no timed event is recorded.
    pub one_connection: AtomicU64,
    /// The process has begun to exit, and the probe follows nothing any more.
    pub exiting: AtomicU64,
    /// For each CUDA context: the error that has killed it, under its device.
    pub faults: [AtomicU64; MAX_CONTEXTS],
    /// Futexes that wake the probe's two threads.
    pub worker_bell: AtomicU32,
    pub poller_bell: AtomicU32,
    pub events: Events,
    pub kept: Kept,
}

/// The file of a failed allocation is [`FAILURE_MAGIC`], [`FAILURE_VERSION`], this, the arena's count and written
/// words, and the ledger's used cells. A change to any of them needs a new version, and a reader for the old.
#[repr(C)]
pub struct Kept {
    /// As the process's own namespace numbers it.
    pub pid: AtomicU64,
    /// The newest item of a list in the arena.
    pub modules: AtomicU64,
    /// Stacks that came when the arena was full.
    pub dropped_stacks: AtomicU64,
    pub ledger: LedgerTotals,
    pub failure: Failure,
}

/// The event manager's state.
#[repr(C, align(64))]
pub struct Events {
    pub passes: AtomicU64,
    pub last_pass_ns: AtomicU64,
    /// CUDA events. OpenCL makes its own for each command.
    pub created: AtomicU64,
    /// As of the last pass.
    pub free: AtomicU64,
    pub callbacks_waiting: AtomicU64,
    pub asleep: AtomicU64,
}

#[repr(C)]
pub struct LedgerTotals {
    pub cells: AtomicU64,
    /// Allocations that came when the ledger was full.
    pub overflow: AtomicU64,
    pub overflow_bytes: AtomicU64,
    pub all: Gauge,
    pub host: DeviceTotals,
    pub devices: [DeviceTotals; MAX_DEVICES],
}

#[repr(C)]
pub struct DeviceTotals {
    /// Taken from the driver.
    pub reserved: Gauge,
    pub tensors: Gauge,
    /// What PyTorch's allocator said that it had reserved, at its last report.
    pub allocator_reserved: AtomicU64,
}

#[repr(C)]
pub struct Gauge {
    pub now: AtomicU64,
    pub peak: AtomicU64,
}

/// The latest allocation that failed for want of memory.
#[repr(C)]
pub struct Failure {
    pub count: AtomicU64,
    pub allocation: Cell<ALLOCATION_WORDS>,
    pub unix_ns: AtomicU64,
    /// Texts: the file that holds the snapshot, the host's name, and the process's rank.
    pub path: AtomicU64,
    pub host: AtomicU64,
    pub rank: AtomicU64,
}

#[repr(C)]
pub struct Stream {
    /// From 1, never used twice. Zero in a free slot.
    pub id: AtomicU64,
    pub handle: AtomicU64,
    pub flags: AtomicU64,
    pub device: AtomicU64,
    /// One more than the index of its CUDA context, or zero.
    pub context: AtomicU64,
    /// The ring's first position that belongs to this stream.
    pub first: AtomicU64,
    /// Work that is not in the ring, as when that was full.
    pub untracked: AtomicU64,
    /// The error that the runtime gave for unfinished work.
    pub error: AtomicU64,
    /// How much work the runtime answered for with an error, and the position of the first.
    pub failed: AtomicU64,
    pub first_failed: AtomicU64,
    /// When the poller began its last look that had an answer. Read it before the next.
    pub polled_ns: AtomicU64,
    /// That answer: not all of the work before this position had ended. Zero if there was no marker to ask about.
    pub unfinished_to: AtomicU64,
    /// When work was last seen to finish.
    pub advanced_ns: AtomicU64,
    /// The longest that it has had work and finished none, before it went on.
    pub longest_stall_ns: AtomicU64,
    /// One more than the position of work that the runtime says has not started.
    pub not_started: AtomicU64,
    pub cursors: Cursors,
}

impl Stream {
    pub const OPENCL: u64 = 1;
    pub const DEFAULT: u64 = 2;
    pub const PER_THREAD: u64 = 4;
    pub const OUT_OF_ORDER: u64 = 8;
    /// Stands in for the default stream, under `run --private-stream`.
    pub const PRIVATE: u64 = 16;
    /// It waits for its context's legacy default stream, which waits for it.
    pub const BLOCKING: u64 = 32;
    /// It has had a programmatic dependent launch, so its kernels get no markers of their own.
    pub const DEPENDENT: u64 = 64;
    pub const GREEN: u64 = 128;
}

#[repr(C, align(64))]
pub struct Thread {
    /// As the process's own namespace numbers it. Zero in a free slot.
    pub tid: AtomicU64,
    /// A text: the library of the runtime that started this thread.
    pub runtime: AtomicU64,
    /// One more than the index of the call that it is in, or zero.
    pub call: AtomicU64,
    /// The id of the stream that the call is on or waits for, under [`Stream::context`]. Either may be zero.
    pub place: AtomicU64,
    pub since_ns: AtomicU64,
}
