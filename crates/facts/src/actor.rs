//! Whatever can wait or be waited for.

use std::borrow::Cow;
use std::rc::Rc;

use model::{Process, Stack, Thread};

use crate::operation::Operation;
use crate::trouble::{Handler, Rut, Trap};
use crate::wait::Wait;

/// A place among the actors.
pub type Id = usize;

#[derive(Clone, Debug)]
pub struct Actor<'a> {
    pub kind: Kind<'a>,
    pub process: &'a Process,
    /// The process's place in the snapshot.
    pub family: usize,
    /// The thread that it is, or that runs it.
    pub thread: &'a Thread,
    pub frames: &'a Stack,
    pub purpose: Purpose,
    /// It is the one that the rest of its program is there for.
    pub is_lead: bool,
    pub pose: Pose,
    pub listens: Option<Listens>,
    /// It waits on a connection that it made to a server.
    pub asks_server: bool,
    /// Tasks that share its thread cannot run until it goes on; with what schedules them.
    pub blocks_tasks_of: Option<&'static str>,
    pub what: What<'a>,
    pub wait: Option<Wait<'a>>,
    pub call: Option<Call>,
    pub device: Option<Device<'a>>,
    /// Most actors have none, and a job has very many actors.
    pub trouble: Option<Box<Trouble<'a>>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Trouble<'a> {
    pub trap: Option<Trap<'a>>,
    pub handler: Option<Handler>,
    pub rut: Option<Rut>,
    /// What usually helps if this wait is part of a hang.
    pub cure: Option<&'static str>,
    /// The same, if it is part of a cycle.
    pub cycle_cure: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind<'a> {
    Thread,
    Task {
        scheduler: &'static str,
        name: &'a str,
        /// It was in the same wait at the start of a watch and at its end.
        has_stayed: bool,
    },
    /// A thread that its runtime schedules, on whichever of the kernel's is free. Its own is a placeholder.
    Routine {
        noun: &'a str,
        id: u64,
        /// It did not run during the watch. Absent after a single look.
        has_stayed: Option<bool>,
    },
    /// A rank's unfinished operations, where no thread is seen to wait for them.
    Queue,
    /// A rank of which nothing was read. Its process and thread are placeholders.
    Missing(u32),
}

/// What an actor is there for, which decides what its use of a processor shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Program,
    /// A runtime's thread that does the program's work when there is some, and polls when there is none.
    Helper,
    /// A helper that may be set to spin while it waits for work.
    SpinningHelper,
    /// A helper that is the device: it runs what the program queued.
    Device,
    /// A heartbeat, a watchdog or a monitor. It goes on whether or not the job does.
    Housekeeping,
    /// It only waits for the program that it started.
    Wrapper,
}

/// How a thread rests, whatever it waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pose {
    /// It runs, or rests in a way that says nothing.
    Other,
    /// For at most this many milliseconds, and that is all that it does.
    Sleeps(u64),
    /// On a word of memory that has no owner.
    Parked,
    /// On several channels.
    Polls,
    /// In opening a file, as a named pipe that nobody else has opened.
    Opens,
    /// Until a signal comes.
    Suspended,
}

/// It waits for something that was not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listens {
    /// For whoever comes: a client, a user or a signal.
    ForAnyone,
    OnOneChannel,
}

/// What an actor is in, as its programmer would say it: `mutex` and `cache_lock`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct What<'a> {
    pub noun: Cow<'a, str>,
    pub name: Option<&'a str>,
}

impl<'a> What<'a> {
    pub fn new(noun: impl Into<Cow<'a, str>>, name: Option<&'a str>) -> Self {
        Self { noun: noun.into(), name }
    }
}

/// A call on the stack that returns only when other ranks have made theirs.
#[derive(Clone, Debug)]
pub struct Call {
    pub operation: Rc<Operation>,
    /// How many of the thread's frames are inside the call, itself included.
    pub depth: usize,
}

/// A thread's business with a GPU.
#[derive(Clone, Copy, Debug)]
pub struct Device<'a> {
    /// The runtime's call that it is in. Absent if it only queued the work.
    pub call: Option<&'a str>,
    /// How many of the thread's frames are inside that call, itself included.
    pub depth: usize,
    /// Known only under the probe.
    pub work: Option<&'a model::gpu::Wait>,
}

impl<'a> Actor<'a> {
    pub fn thread(process: &'a Process, family: usize, thread: &'a Thread) -> Self {
        Self {
            kind: Kind::Thread,
            frames: &thread.frames,
            purpose: Purpose::Program,
            is_lead: thread.tid == process.pid,
            pose: Pose::Other,
            listens: None,
            asks_server: false,
            blocks_tasks_of: None,
            what: What::default(),
            wait: None,
            call: None,
            device: None,
            trouble: None,
            process,
            family,
            thread,
        }
    }

    pub fn is_main(&self) -> bool {
        self.thread.tid == self.process.pid
    }

    pub fn trouble(&self) -> Trouble<'a> {
        self.trouble.as_deref().copied().unwrap_or_default()
    }

    pub fn trouble_mut(&mut self) -> &mut Trouble<'a> {
        self.trouble.get_or_insert_default()
    }

    /// Whether a runtime schedules it, so that its thread tells nothing of its wait.
    pub fn is_task(&self) -> bool {
        matches!(self.kind, Kind::Task { .. } | Kind::Routine { .. })
    }

    pub fn has_exited(&self) -> bool {
        matches!(self.thread.state, 'Z' | 'X')
    }

    pub fn is_stopped(&self) -> bool {
        matches!(self.thread.state, 'T' | 't')
    }

    /// Whether a runtime started it for its own ends.
    pub fn is_runtimes(&self) -> bool {
        !matches!(self.purpose, Purpose::Program | Purpose::Wrapper)
    }

    pub fn sleep_ms(&self) -> Option<u64> {
        if let Pose::Sleeps(ms) = self.pose { Some(ms) } else { None }
    }
}
