//! Starting a command so that it cannot tell that we started it.
//!
//! A command that is watched runs at the end of a chain of three processes of ours:
//!
//! ```text
//! stand-in      has the pid that the caller knows; hands signals on, and stops and ends as the job does
//! └ watcher     reads the job. Yama lets it, as an ancestor; its crash or its death touches no other
//!   └ keeper    the job's parent; adopts its orphans, and tells a signal to the group from one to the stand-in
//!     └ job
//! ```
//!
//! The job cannot simply keep the pid: the caller would see it end before the watcher's files were complete.

mod chain;
mod inherited;
mod keeper;
mod mail;
mod pairing;
mod process;
mod stand_in;
mod watcher;

pub use chain::{Role, keeper_behind, split};
pub use inherited::{exec, make_readable, status_of_failure};
pub use stand_in::{NAME as STAND_IN_THREAD, StandIn, end_as};
pub use watcher::{Held, Job};
