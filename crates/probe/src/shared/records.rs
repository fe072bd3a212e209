//! The values that travel through rings and cells. Names and stacks are ids in the [`super::Arena`].

/// Declares a struct of integers, without padding, that converts to and from words.
macro_rules! record {
    ($(#[$doc:meta])* $name:ident, $words:expr, { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(C)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

        const _: () = assert!(0 $(+ size_of::<$type>())* == $words * 8);

        impl From<$name> for [u64; $words] {
            #[inline]
            fn from(record: $name) -> Self {
                // SAFETY: the fields fill the words exactly, so there is no padding.
                unsafe { core::mem::transmute(record) }
            }
        }

        impl From<[u64; $words]> for $name {
            #[inline]
            fn from(words: [u64; $words]) -> Self {
                // SAFETY: every field is made of integers, for which any bits will do.
                unsafe { core::mem::transmute(words) }
            }
        }
    };
}

pub const WORK_WORDS: usize = 4;
pub const ALLOCATION_WORDS: usize = 6;
pub const RECORD_WORDS: usize = 12;

record! {
    /// One operation queued on a stream.
    Work, WORK_WORDS, {
        submitted_ns: u64,
        /// Its place in the order that the legacy default stream imposes: it waits for all work of its context that has
        /// a lower turn. Zero is outside that order.
        turn: u64,
        /// A kernel's name, or the id of the stream that a wait is for.
        subject: u32,
        site: u32,
        tid: u32,
        call: u16,
        flags: u16,
    }
}

impl Work {
    /// On a queue that runs out of order: it ended ahead of older work.
    pub const FINISHED: u16 = 1;
    /// Another thread queued the work before it at the same moment, so the two may stand in the wrong order.
    pub const RACED: u16 = 2;
    /// The runtime answered for it with an error, so it may never have run.
    pub const FAILED: u16 = 4;
    /// It may be waiting for something that the probe did not follow.
    pub const AFTER_UNSEEN: u16 = 8;
    /// It was queued with no marker. A later one tells when it has ended.
    pub const UNMARKED: u16 = 16;
}

record! {
    /// An intercepted call or, with [`Record::DEVICE`], the run of what that call queued.
    Record, RECORD_WORDS, {
        start_ns: u64,
        end_ns: u64,
        /// The same in a call and in its run.
        correlation: u64,
        bytes: u64,
        address: u64,
        tid: u32,
        call: u16,
        flags: u16,
        /// As in [`Work`].
        subject: u32,
        stack: u32,
        stream: u32,
        device: i32,
        result: i32,
        shared_bytes: u32,
        grid: [u32; 3],
        block: [u32; 3],
    }
}

impl Record {
    pub const DEVICE: u16 = 1;
    /// The call queued work, and a device record follows when that ends.
    pub const QUEUED: u16 = 2;
    /// The call queued work that the probe did not follow.
    pub const UNTRACKED: u16 = 4;
    /// The call went into a graph under capture, and ran nothing.
    pub const CAPTURED: u16 = 8;
    /// The work ended, but the runtime gave no times for it.
    pub const UNTIMED: u16 = 16;
    /// The times rest on a poor match of the clocks.
    pub const APPROXIMATE: u16 = 32;
    pub const OUT_OF_ORDER: u16 = 64;
}

record! {
    /// A live entry of the ledger.
    Allocation, ALLOCATION_WORDS, {
        /// Never used twice in a process.
        serial: u64,
        /// For an OpenCL buffer, its handle. For virtual memory, where it was last mapped, or 0.
        address: u64,
        bytes: u64,
        time_ns: u64,
        stack: u32,
        stream: u32,
        tid: u32,
        /// Negative for host memory.
        device: i16,
        kind: u8,
        awaiting_free: u8,
    }
}

record! {
    /// Something that happened to the ledger.
    Change, RECORD_WORDS, {
        allocation: [u64; ALLOCATION_WORDS],
        time_ns: u64,
        action: u64,
        unused: [u64; 4],
    }
}

impl Change {
    pub const ALLOCATED: u64 = 1;
    pub const FREE_REQUESTED: u64 = 2;
    pub const FREED: u64 = 3;
    pub const MAPPED: u64 = 4;
    pub const FAILED: u64 = 5;
}

/// [`Allocation::kind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum MemoryKind {
    Plain = 1,
    Pitched,
    Managed,
    Pinned,
    Pooled,
    Virtual,
    Buffer,
    Svm,
    /// A block that PyTorch's allocator handed out from memory that the ledger holds too.
    Tensor,
    /// Addresses that keep a [`Self::Virtual`] allocation alive. They hold no memory of their own.
    Mapping,
}

impl MemoryKind {
    pub fn from_code(code: u8) -> Option<Self> {
        use MemoryKind::*;
        let all = [Plain, Pitched, Managed, Pinned, Pooled, Virtual, Buffer, Svm, Tensor, Mapping];
        all.get(usize::from(code).wrapping_sub(1)).copied()
    }
}
