//! Reading files that a target names, without being blocked, misled or killed by them.

mod mapped;
mod open;
mod patience;

pub use mapped::{Mapped, survive_faults};
pub use open::{RegularFile, Root, can_execute, is_known_missing};
pub use patience::{is_stuck, limit_patience, patiently};
