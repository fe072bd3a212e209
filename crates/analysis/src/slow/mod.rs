//! Why a job that moves is slow.

mod bottleneck;

pub use bottleneck::{Bottleneck, Cause, Crowding, Kind, Slowness, Spot, Steps, Who};
