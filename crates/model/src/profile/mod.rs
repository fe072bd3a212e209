//! Weighted stacks by thread, rank and time: what every input of `report` becomes.

mod folded;
mod labels;
mod parts;
mod stacks;
mod timeline;
mod whole;

pub use folded::FoldedError;
pub use parts::*;
pub use stacks::{Kind, Location, LocationId, StackId, Stacks};
pub use timeline::Timeline;
pub use whole::{ALL_TIME, DifferentUnits, Profile};
