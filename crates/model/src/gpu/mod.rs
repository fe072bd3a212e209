//! What the probe tells of a process: its streams, a trace of its calls, and its device memory.

mod holders;
mod kind;
mod memory;
mod site;
mod status;
mod trace;

pub use kind::*;
pub use memory::*;
pub use site::*;
pub use status::*;
pub use trace::*;
