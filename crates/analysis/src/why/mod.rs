//! Who waits for whom, and the verdict on it.
//!
//! Each actor becomes a [`Node`] with what it did and whom it needs ([`Need`]). Following each node's likeliest target
//! ends in a cycle or at a root, and a named rule judges each of those.

mod diagnosis;
mod findings;
mod graph;
mod meeting;
mod needs;
mod ranks;
mod rules;
mod sampled;
#[cfg(test)]
mod scene;
mod verdict;

pub use diagnosis::{Diagnosis, diagnose};
pub use graph::{Graph, Need, Node};
pub use meeting::{Absence, Meeting, Part, Standing, Timing};
pub use verdict::{Cause, Finding, Unhindered, Verdict};
