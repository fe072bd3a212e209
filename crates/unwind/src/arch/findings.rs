//! What each processor's module finds out, in the same terms for all.

use crate::registers::Registers;

/// Whether execution can get from one address to another without returning, and the frame's shape there.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Path<Shape> {
    Found(Shape),
    /// A jump could not be followed. The shape is that at the first such jump.
    Unsure(Option<Shape>),
    Impossible,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Callee {
    Direct(u64),
    /// With the present value of the pointer, where it is a global.
    Indirect(Option<u64>),
}

impl Callee {
    #[cfg(target_arch = "aarch64")]
    pub fn entry(self) -> Option<u64> {
        match self {
            Self::Direct(entry) => Some(entry),
            Self::Indirect(entry) => entry,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spin {
    /// It stores nothing. It may still be counting or searching in its registers.
    Plain,
    /// It also says that it waits, with the instruction made for that.
    Pausing,
    /// It gives its processor away.
    Yielding,
}

/// What the kernel saved on a thread's stack to deliver a signal.
pub struct Delivery {
    /// The signals that were blocked before.
    pub blocked: u64,
    /// The signal, if the handler takes a `siginfo_t`, or if the thread had just sent it to itself. Else anything.
    pub hints: [u64; 2],
}

/// A thread as ptrace or a core file gives it.
pub struct Stopped {
    pub registers: Registers,
    /// The number and arguments of the system call that the stop woke it from.
    pub syscall: Option<(u64, [u64; 6])>,
}
