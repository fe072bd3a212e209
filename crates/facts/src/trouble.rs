//! What a runtime can tell of a hang that the waits alone do not.

/// Why nobody will end an actor's wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trap<'a> {
    /// The threads that would end it are in the parent of a fork.
    LeftByFork {
        /// The library whose threads they are.
        library: Option<&'a str>,
        /// The wait is known to be for those threads and no others.
        is_sure: bool,
    },
    /// No living process holds the lock, and it is taken.
    HolderDied,
    /// It wakes sleepers and waits for them to answer, and one of them has died.
    SleeperDied,
    /// No worker has the work whose result it waits for.
    WorkLost(Loss),
    /// No worker runs the work that it has asked a scheduler for.
    Unscheduled {
        /// Every worker was read.
        is_sure: bool,
    },
    /// The code of no thread goes on to unlock what it waits for, or to count it down.
    NobodyReleases,
    /// The others have stopped for their runtime, which cannot go on until this one has too.
    DelaysSafepoint,
    /// It waits for peers of which none was found.
    PeersMissing { arrived: u32, size: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    WorkerReplaced,
    WorkersKeepDying,
    /// The thread that collects results has ended.
    CollectorEnded,
    Unexplained,
}

/// A signal handler on an actor's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handler {
    pub signal: Option<u8>,
    /// The places in the stack of the handler's own frame, and of the one that the signal interrupted.
    pub frame: usize,
    pub interrupted: usize,
}

/// A way of being busy that is no sign of progress while the program's variables stay the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rut {
    /// One call that has not returned, with what it is if that is known. It is inside the frame at this place.
    OneCall(Option<&'static str>, usize),
    /// A loop that only tests or asks.
    Asks,
}
