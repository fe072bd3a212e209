//! Why a walk ends.

use std::fmt;

use model::End;

/// More than an 8 MiB stack can hold.
pub const MAX_FRAMES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stop {
    Complete,
    NoRegisters,
    /// The stack could not be read at this address, or was not copied that far.
    Unreadable(u64),
    NotCode(u64),
    MissingRegister(&'static str),
    NoUnwindData,
    BadUnwindData,
    /// The outermost frame was planted by whoever made this stack, as `makecontext` does.
    Coroutine,
    StackSwitch,
    /// A virtual machine was building or leaving the frame, or its tables changed.
    Unsettled,
    Loop,
    TooDeep,
}

impl fmt::Display for Stop {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Complete => write!(out, "complete"),
            Self::NoRegisters => write!(out, "the thread's registers could not be read"),
            Self::Unreadable(address) => write!(out, "the stack at {address:#x} could not be read"),
            Self::NotCode(address) => {
                write!(out, "the return address {address:#x} is not code; the stack may be corrupt")
            }
            Self::MissingRegister(name) => write!(out, "the last frame needs register {name}, which is not known"),
            Self::NoUnwindData => write!(out, "the last frame has no unwind data, and no caller passed the checks"),
            Self::BadUnwindData => write!(out, "the last frame's unwind data is invalid"),
            Self::Coroutine => write!(out, "a coroutine's stack begins here"),
            Self::StackSwitch => write!(out, "the runtime switched stacks here"),
            Self::Unsettled => write!(out, "the frames do not fit the virtual machine's tables"),
            Self::Loop => write!(out, "the frames form a loop; the stack may be corrupt"),
            Self::TooDeep => write!(out, "the stack has more than {MAX_FRAMES} frames"),
        }
    }
}

impl From<Stop> for End {
    fn from(stop: Stop) -> Self {
        if stop == Stop::Complete { Self::Complete } else { Self::Stopped(stop.to_string()) }
    }
}
