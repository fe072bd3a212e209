//! What a frame in a wall profile says about the time that is spent in it.

/// A frame that has none is the program's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// A standard library, an interpreter or the kernel.
    Plumbing,
    /// An installed library of an interpreted language.
    Package,
    /// The loop of a thread that goes on whether or not the job does.
    Housekeeping,
    /// The loop of a thread that carries out collectives for its rank.
    Helper,
    /// The loop of a pool's worker, which waits there for its next task.
    Worker,
    /// The same for a data loader.
    LoaderWorker,
    /// A pool's worker has taken a task.
    Task,
    /// A batch is being made.
    Loading,
    Call(Purport),
    /// Only the last frame of a stack has one.
    Rest(Rest),
}

/// What a call is for, however it gets there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purport {
    /// It returns when other ranks have made theirs.
    Collective,
    /// The same among threads, or processes that are no ranks.
    Barrier,
    DeviceWait,
    Collector,
    PageFault,
    /// It writes a file through to its disk.
    Sync,
    /// It takes a lock without sleeping.
    Spin,
    /// The rest matter only while the thread is blocked.
    Lock,
    /// For a condition or an event.
    Signal,
    Batch,
    Take,
    Put,
    /// For threads of its own process to finish something.
    Join,
    /// For children to finish.
    Reap,
    /// For a pool's workers to finish something.
    Results,
    /// For a routine to be ready. What the routines wait for is not sampled.
    Schedule,
}

/// Why a thread is off the processor, by its system call alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    Queued,
    Sleep,
    /// On a file, which the frame names.
    Disk,
    Page,
    Child,
    /// For whoever comes: a client, a user or a signal.
    Listening,
    /// On a word of memory.
    Parked,
    Unknown,
}

impl Purport {
    /// Whether it says what the time is for even inside another call, and whether or not the thread is blocked.
    pub fn prevails(self) -> bool {
        matches!(self, Self::Collective | Self::Barrier | Self::DeviceWait | Self::Collector)
    }
}
