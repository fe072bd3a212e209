//! The probe's client. It reads the probe's shared memory from outside, so a hung or stopped process still answers.

mod error;
mod ledger;
mod live;
mod memory;
mod names;
mod process;
mod rings;
mod status;
mod trace;
pub(crate) mod waits;

pub use error::Error;
pub use live::Probe;
pub use memory::{MemoryWatch, is_failure_snapshot, open_failure_snapshot};
pub use process::{LIBRARY, describe, has_library};
pub use status::devices;
pub use trace::{CallLog, Tracer};
