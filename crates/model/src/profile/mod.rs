//! Weighted stacks by thread, rank and time: what every input of `report` becomes.

mod awaiting;
mod folded;
mod gauge;
mod labels;
mod parts;
mod stacks;
mod timeline;
mod whole;

pub use awaiting::{Awaiting, On};
pub use folded::FoldedError;
pub use gauge::{Counted, DeviceUse, Gauge, Processors, Quota, Wakes};
pub use parts::*;
pub use stacks::{Kind, Location, LocationId, StackId, Stacks};
pub use timeline::Timeline;
pub use whole::{ALL_TIME, DifferentUnits, Profile};
