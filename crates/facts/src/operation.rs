//! What ranks do together.

use std::rc::Rc;

use model::{Name, Stack};

use crate::members::Members;

/// Equal groups of one job are the same group, on whichever host.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Group {
    pub name: Name,
    /// What the program calls it.
    pub label: Option<Name>,
    /// Absent where they were not recorded.
    pub members: Option<Members>,
    /// It is the group of all ranks.
    pub is_world: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    /// Every member has to take part.
    Collective,
    /// A collective in which one member hands something out.
    Handout,
    /// Sends and receives that end together. Empty where the peers are not known.
    Transfer { legs: Vec<Leg>, is_receive: bool },
    /// The ranks' first meeting, or the making of a group. It polls and retries as it waits.
    Setup { is_first: bool },
    /// A wait for a key that any other rank may set.
    Key,
    /// A wait for the device, with nothing to tell what that does.
    Device,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Leg {
    pub peer: u32,
    pub is_send: bool,
    pub sizes: Option<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    pub name: Name,
    pub backend: Option<Name>,
    pub shape: Shape,
    /// Absent where only a stack tells of the operation, and not in which group.
    pub group: Option<Rc<Group>>,
    /// Its number in the group. For a collective it is the same on every member.
    pub sequence: Option<u64>,
    /// As they are shown, such as `Float[4,2]`.
    pub sizes: Option<Name>,
    /// What has to be equal on every member. Absent where the sizes may differ.
    pub signature: Option<u64>,
    /// Where it was called.
    pub frames: Stack,
    /// Since it was called.
    pub age_ms: Option<u64>,
    /// It was queued on a device, where it may stand behind earlier operations.
    pub is_queued: bool,
    /// Nothing before it ended during the watch.
    pub has_lasted: bool,
    pub has_timed_out: bool,
}

impl Operation {
    pub fn new(name: &str, shape: Shape) -> Self {
        Self {
            name: name.into(),
            backend: None,
            group: None,
            sequence: None,
            sizes: None,
            signature: None,
            frames: Stack::default(),
            age_ms: None,
            is_queued: false,
            has_lasted: true,
            has_timed_out: false,
            shape,
        }
    }

    pub fn legs(&self) -> &[Leg] {
        if let Shape::Transfer { legs, .. } = &self.shape { legs } else { &[] }
    }

    /// Whether its caller may only be waiting for another rank to have something for it.
    pub fn is_receive(&self) -> bool {
        matches!(self.shape, Shape::Handout | Shape::Key | Shape::Transfer { is_receive: true, .. })
    }

    pub fn is_collective(&self) -> bool {
        matches!(self.shape, Shape::Collective | Shape::Handout)
    }
}

/// What a rank's runtime recorded of its operations.
#[derive(Clone, Debug, Default)]
pub struct Log {
    /// The oldest first. Of a long queue, the start of each group's.
    pub pending: Vec<Rc<Operation>>,
    pub reached: Vec<Reached>,
    /// How many operations it has ever called.
    pub count: u64,
    /// How many of them during the watch.
    pub called_in_watch: u64,
    /// Operations were called or ended during the watch.
    pub has_advanced: bool,
    /// The rank has gone this long between two operations more than once, and then gone on.
    pub usual_pause_ms: u64,
}

/// How far a rank has come in one group.
#[derive(Clone, Debug)]
pub struct Reached {
    pub group: Rc<Group>,
    pub backend: Option<Name>,
    /// The number of the last collective that it called.
    pub called: u64,
    /// The numbers and names of the last few that ended.
    pub history: Vec<(u64, Name)>,
}
