//! Waits between ranks: which operation each is in, who keeps that from ending, and whom to follow.

mod by_record;
mod by_stack;
mod follow;
mod jobs;
mod positions;
mod roll;
#[cfg(test)]
mod tests;

use super::graph::{Graph, JobSummary};

pub fn add(graph: &mut Graph) {
    for (index, mut job) in jobs::find(graph).into_iter().enumerate() {
        for rank in job.ranks.values_mut() {
            positions::place(graph, rank, index);
        }
        let threads =
            job.ranks.values().flat_map(|rank| &rank.families).flat_map(|&at| graph.families[at].threads.clone());
        let is_busy = threads.into_iter().any(|id| graph.nodes[id].is_busy());
        let principals = job.ranks.values().map(|rank| rank.principal).collect();
        graph.jobs.push(JobSummary { size: job.size as usize, principals, is_busy });
        follow::connect(graph, &job);
    }
}
