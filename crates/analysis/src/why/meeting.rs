//! An operation that ranks wait in, and who keeps them waiting.

use std::rc::Rc;

use facts::{Id, Operation};

/// How a member stands to an operation that others wait in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Standing {
    /// It has not called it.
    Absent,
    /// It has not got as far as the one before, or still waits in an earlier one.
    Behind,
    /// It has finished it, and the others have not.
    Ahead,
    /// It has not called it, and waits in one that the others called after it.
    Skipped,
    /// It has called it, but the device has an earlier operation of its to end first.
    Queued,
    /// It has called it, but the device has other work of its to end first.
    DeviceBusy,
    OtherOperation,
    OtherGroup,
    OtherSizes,
    /// It is in an operation of the same name, by another way or at another step.
    OtherCall,
    /// It still waits in it, and the others have finished it.
    LeftBehind,
    Stopped,
    Exited,
    NeverStarted,
    NotRead,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Absence {
    pub rank: u32,
    /// Whom to follow.
    pub node: Id,
    pub standing: Standing,
}

#[derive(Debug)]
pub struct Meeting {
    /// As most of those who have entered it called it.
    pub operation: Rc<Operation>,
    pub entered: usize,
    /// The members that keep it from ending. Empty if all have entered. Of those that were not read, only the first few.
    pub absences: Vec<Absence>,
    /// All the members that were not read, if they are the absences.
    pub missing: Vec<u32>,
    /// The members disagree, and no majority says who is right.
    pub is_tie: bool,
    pub is_inferred: bool,
}

/// How long a wait between ranks has lasted, from the least telling to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timing {
    /// A moment, or nothing tells.
    Brief,
    /// No longer than the rank has paused before, for this many milliseconds, and then gone on.
    Usual(u64),
    Long,
}

/// A node's part among the ranks.
#[derive(Clone, Debug)]
pub struct Part {
    pub operation: Rc<Operation>,
    /// How many of the thread's frames are inside its call.
    pub depth: usize,
    pub timing: Timing,
    pub meeting: Option<Rc<Meeting>>,
    /// Its job's place among the jobs.
    pub job: usize,
}

impl Meeting {
    pub fn standing_of(&self, node: Id) -> Option<Standing> {
        self.absences.iter().find(|absence| absence.node == node).map(|absence| absence.standing)
    }
}
