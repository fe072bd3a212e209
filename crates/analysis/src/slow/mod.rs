//! Why a job that moves is slow.
//!
//! The job's time is that of its leading threads. Where they wait for others to finish, it passes on to those, so time
//! in a thread that nobody waits for costs nothing.

mod blame;
mod bottleneck;
mod cast;
mod cost;
mod crowding;
mod flow;
mod lateness;
mod moments;
mod passage;
mod ranking;
#[cfg(test)]
mod scene;
mod spot;
mod states;
mod suppliers;
mod team;
#[cfg(test)]
mod tests;

pub use bottleneck::{Bottleneck, Cause, Crowding, Kind, Slowness, Spot, Steps, Who};
pub use ranking::analyse;
pub use states::Meanings;
