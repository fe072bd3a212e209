//! Plain data and the stored formats.

mod frame;
mod memory;
pub mod profile;
pub mod python;
pub mod recording;
mod snapshot;
pub mod snapshot_file;

pub use frame::{End, FoundBy, Frame, FrameKind, Local, Name, Stack};
pub use memory::{Bytes, Memory, MemoryCopy};
pub use snapshot::*;

/// The `schema` field of every JSON document.
pub const SCHEMA: u32 = 1;
