//! What came of reading one process.

use model::Process;

use super::ends::Ends;
use super::error::Error;

pub struct Outcome {
    pub process: Process,
    /// Why the process is not whole.
    pub shortfall: Option<Error>,
    pub ends: Ends,
}
