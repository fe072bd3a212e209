//! Grouping, the wait-for graph, and comparing ranks and profiles.

pub mod gpu;
pub mod groups;
pub mod merge;
pub mod movement;
pub mod profile;
pub mod why;
