//! What MPI's frames say about sampled time.

use facts::{Meaning, Purport};
use model::profile::{Kind, Location};

use crate::runtime::starts_with_any;

/// How the names begin, after `MPI_`, of the calls that wait for other ranks.
const WAITS: [&str; 15] = [
    "all",
    "barrier",
    "bcast",
    "exscan",
    "gather",
    "mprobe",
    "probe",
    "recv",
    "reduce",
    "scan",
    "scatter",
    "send",
    "ssend",
    "wait",
    "win_fence",
];
const LIBRARIES: [&str; 4] = ["libmpi", "libopen-", "libpmix", "mca_"];

pub fn meaning(location: &Location) -> Option<Meaning> {
    let module = location.module.as_deref().filter(|_| location.kind == Kind::Native)?;
    let call = ["MPI_", "PMPI_", "mpi_", "pmpi_"].iter().find_map(|prefix| location.name.strip_prefix(prefix));
    match call.is_some_and(|call| starts_with_any(&call.to_lowercase(), &WAITS)) {
        true => Some(Meaning::Call(Purport::Collective)),
        false => starts_with_any(module, &LIBRARIES).then_some(Meaning::Plumbing),
    }
}
