//! What OpenMP's frames say about sampled time.

use facts::{Meaning, Purport};
use model::profile::Location;

use crate::runtime::starts_with_any;

const LIBRARIES: [&str; 4] = ["libgomp", "libiomp", "libomp", "libtbb"];
const LOCKS: [&str; 5] = ["GOMP_critical", "GOMP_atomic_start", "omp_set_lock", "omp_set_nest_lock", "__kmpc_critical"];

/// A thread that rests anywhere else in the runtime waits for the rest of its team.
pub fn meaning(location: &Location) -> Option<Meaning> {
    starts_with_any(location.module.as_deref()?, &LIBRARIES).then_some(())?;
    Some(Meaning::Call(if starts_with_any(&location.name, &LOCKS) { Purport::Lock } else { Purport::Join }))
}
