//! Plain data and the stored formats.

mod frame;
pub mod gpu;
pub mod inspection;
mod managed;
mod memory;
mod motion;
pub mod profile;
pub mod python;
pub mod recording;
mod runtime_record;
mod shares;
mod snapshot;
pub mod snapshot_file;
mod track;
mod wait;

pub use frame::{End, FoundBy, Frame, FrameKind, Local, Name, Stack};
pub use managed::{ManagedThread, Routine};
pub use memory::{Bytes, Contents, Memory, MemoryCopy};
pub use motion::{Motion, Watch};
pub use runtime_record::RuntimeRecord;
pub use shares::{in_shares, made_ahead};
pub use snapshot::*;
pub use track::{Asleep, Look, Scene, Track};
pub use wait::{Blocker, Connection, Holder, Traffic, Via, Wait};

/// The `schema` field of every JSON document.
pub const SCHEMA: u32 = 1;
