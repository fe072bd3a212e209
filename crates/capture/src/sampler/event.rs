//! What happens to the sampled processes, in order of time, whether perf, /proc or a perf.data file tells it.

use std::sync::Arc;

use model::profile::{Awaiting, Gauge, Process};
use model::{Memory, MemoryCopy, Name};
use sys::proc::{Mapping, Syscall};
use unwind::Registers;

use crate::space::Live;

pub const IN_THE_KERNEL: &str = "[in the kernel]";

const USUAL_STACK: usize = 24 << 10;

pub struct Event {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub change: Change,
}

pub enum Change {
    /// A thread whose start was not seen, with its name.
    Found(Name),
    /// A new thread or process, with the ids of the thread that made it.
    Started {
        pid: u32,
        tid: u32,
    },
    Renamed(Name),
    Executed(Name),
    Exited,
    /// With its parent's pid.
    Described(Box<Process>, u32),
    Opened(Arc<Live>),
    Mapped(Mapping),
    /// All that the process has mapped.
    Surveyed(Vec<Mapping>),
    Switched(State),
    Sampled(Box<Seen>),
    /// This much more weight in the wait that the thread was last seen in.
    StillWaiting(u64),
    /// Weight for which there is no stack, and what it is called.
    Unseen(u64, &'static str),
    /// An exiting thread's count on one processor, in nanoseconds.
    Counted(u64),
    /// Without its process and its time.
    Gauged(Box<Gauge>),
    Lost(u64),
    Notice(String),
    /// A process cannot be sampled, and why.
    LeftOut(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Running,
    /// Ready to run, and without a processor.
    Queued,
    Blocked,
}

/// One thread at one moment.
#[derive(Default)]
pub struct Seen {
    pub weight: u64,
    /// More weight, that the thread spent queued for a processor on its way here.
    pub queued: u64,
    pub registers: Option<Registers>,
    pub stack: StackCopy,
    /// Program counters, innermost first. Those in user space are from the kernel's walk of frame pointers.
    pub user: Vec<u64>,
    pub kernel: Vec<u64>,
    pub python: Option<PythonStack>,
    /// It was in the kernel, and so has no native frames.
    pub is_in_kernel: bool,
    /// What a blocked thread waits on.
    pub wait: Option<Name>,
    pub syscall: Option<Syscall>,
    /// The file of that call is a named pipe.
    pub is_in_pipe: bool,
    pub awaiting: Option<Awaiting>,
    /// The address of the variable that names what it awaits, if that is a global.
    pub variable: Option<u64>,
    /// The await chain of the task that a blocked event loop waits for, innermost first.
    pub task: Vec<python::Frame>,
}

pub struct PythonStack {
    pub runs: Vec<python::Run>,
    /// Whether it is from the same instant as the native stack.
    pub exact: bool,
    /// The cycle collector was at work, in this thread or another.
    pub is_collecting: bool,
}

/// Parts of a stack, in order of address.
#[derive(Default)]
pub struct StackCopy(Vec<(u64, Vec<u8>)>);

impl StackCopy {
    pub fn of(start: u64, bytes: Vec<u8>) -> Self {
        Self(vec![(start, bytes)])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn append(&mut self, start: u64, bytes: &[u8]) {
        match self.0.last_mut() {
            Some((last, part)) if last.wrapping_add(part.len() as u64) == start => part.extend_from_slice(bytes),
            _ => {
                // The rest comes a page at a time.
                let mut part = Vec::with_capacity(if self.0.is_empty() { USUAL_STACK } else { 0 });
                part.extend_from_slice(bytes);
                self.0.push((start, part));
            }
        }
    }
}

impl Memory for StackCopy {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let part = self.0.iter().rfind(|(start, _)| *start <= address);
        part.map_or(0, |(start, bytes)| MemoryCopy { start: *start, bytes }.read(address, buffer))
    }

    /// An unwinder reads little else.
    fn u64(&self, address: u64) -> Option<u64> {
        let (start, bytes) = self.0.iter().rfind(|(start, _)| *start <= address)?;
        Some(u64::from_le_bytes(*bytes.get((address - start) as usize..)?.first_chunk()?))
    }
}

impl Event {
    /// Roughly how much memory it holds.
    pub fn size(&self) -> usize {
        match &self.change {
            Change::Sampled(seen) => 1024 + seen.stack.0.iter().map(|(_, bytes)| bytes.capacity()).sum::<usize>(),
            _ => size_of::<Self>(),
        }
    }
}
