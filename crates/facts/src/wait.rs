//! A wait, and who can end it.

/// What kind of thing is waited for. The rules know waits by this alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Nature {
    /// Something that is held, and that its holder is to let go of.
    Lock,
    /// A lock that anyone may release, so that it also serves as a signal.
    Latch,
    /// Something that is owed, such as a batch, or a rank's part in a collective.
    Delivery,
    /// Room in a channel.
    Output,
    /// The end of a thread, a process or a piece of work.
    Completion,
    /// A server's answer to a request.
    Reply,
    /// Data from a channel: work for a worker, and a result for anyone else.
    Input,
    /// A step that only the program's other threads can take.
    Handover,
    /// A signal that anything may give, a signal handler included.
    Signal,
}

/// How much a long wait of some kind says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Waiting for work is what an idle thread does.
    Work,
    /// Waiting for a thread or a child to finish may rightly last for ever.
    Completion,
    /// Nobody means to wait long for a lock, a batch or a collective.
    Prompt,
}

impl Nature {
    pub fn urgency(self) -> Urgency {
        match self {
            Self::Lock | Self::Latch | Self::Delivery | Self::Output => Urgency::Prompt,
            Self::Completion | Self::Reply => Urgency::Completion,
            Self::Input | Self::Handover | Self::Signal => Urgency::Work,
        }
    }
}

/// Something that can be held. Equal keys are one resource, whoever names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Resource<'a> {
    pub host: &'a str,
    /// Absent for one that processes share.
    pub pid: Option<u32>,
    pub kind: &'static str,
    pub name: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party<'a> {
    /// A tid on the waiter's host.
    Thread(u32),
    /// Any thread of this pid.
    Process(u32),
    HolderOf(Resource<'a>),
    /// By its place among the actors.
    Actor(usize),
    /// A thread that has exited, or that a fork left behind; with its tid where that is known.
    Gone(Option<u32>),
    /// A client, a terminal, a timer, or a process that was not read.
    Outside,
}

/// Who could end a wait that names nobody.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Process,
    /// Any process that shares memory with the waiter.
    Job,
    /// Only its process's threads that themselves wait without end, and those that run foreign code. The others have
    /// no way to get at what it waits on.
    Few,
    /// Nothing that can still run has a way to get at what it waits on.
    Nobody,
    Anyone,
}

/// Whether a signal may be what a wait is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BySignal {
    /// The wait may be a program's way to rest until it is killed.
    Maybe,
    /// Only a handler that the program has installed could end it.
    ThroughHandler,
    Never,
}

/// Why a waiter may wake and still be in the same wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retries {
    Never,
    /// It tries again whenever its timeout ends.
    OnTimeout,
    /// It wakes to check on whoever owes it.
    Freely,
    /// Its timeout only makes it ask again, and can never end the wait.
    Forever,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait<'a> {
    pub nature: Nature,
    /// The kind of wait, as `why --json` names it.
    pub via: &'static str,
    /// Any one of them can end the wait, unless it needs all.
    pub parties: Vec<Party<'a>>,
    pub needs_all: bool,
    pub reach: Reach,
    pub retries: Retries,
    pub by_signal: BySignal,
    /// It ends by itself, though no thread's system call shows that.
    pub has_timeout: bool,
    pub is_inferred: bool,
}

impl<'a> Wait<'a> {
    pub fn new(nature: Nature, via: &'static str, parties: impl IntoIterator<Item = Party<'a>>) -> Self {
        let parties = parties.into_iter().collect();
        Self {
            nature,
            via,
            parties,
            needs_all: false,
            reach: Reach::Process,
            retries: Retries::Never,
            by_signal: BySignal::Maybe,
            has_timeout: false,
            is_inferred: false,
        }
    }
}
