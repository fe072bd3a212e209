//! Weighted stacks by thread, rank and time: what every input of `report` becomes.

mod awaiting;
pub mod folded;
mod gauge;
mod labels;
mod lines;
mod parts;
mod sides;
mod stacks;
mod timeline;
mod whole;

pub use awaiting::{Awaiting, On};
pub use gauge::{Counted, DeviceUse, Gauge, Processors, Quota, Wakes};
pub use lines::Lines;
pub use parts::*;
pub use sides::Sides;
pub use stacks::{Kind, Location, LocationId, StackId, Stacks};
pub use timeline::Timeline;
pub use whole::{ALL_THREADS, ALL_TIME, DifferentUnits, Profile};
