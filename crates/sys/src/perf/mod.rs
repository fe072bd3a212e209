//! perf events on single threads, and their rings.

mod doorbell;
mod event;
mod one_shot;
mod ring;
pub mod sampling;
mod tripwire;

pub use doorbell::Doorbell;
pub use event::wait;
pub use one_shot::{OneShot, Sample, hold_ready};
pub use tripwire::Tripwire;
