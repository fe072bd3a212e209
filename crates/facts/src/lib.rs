//! What the runtimes make of the evidence, in terms that name none of them: who there is, and who waits for what.

mod actor;
mod meaning;
mod members;
mod operation;
mod role;
mod sheet;
mod trouble;
mod wait;

pub use actor::{Actor, Call, Device, Id, Kind, Listens, Pose, Purpose, Trouble, What};
pub use meaning::{Meaning, Purport, Rest};
pub use members::Members;
pub use operation::{Group, Leg, Log, Operation, Reached, Shape};
pub use role::{ByStack, Lexicon, Role, Roles, Sampled};
pub use sheet::{Facts, Family, Pool};
pub use trouble::{Handler, Loss, Rut, Trap};
pub use wait::{BySignal, Nature, Party, Reach, Resource, Retries, Urgency, Wait};
