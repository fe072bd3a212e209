//! Motion, the wait-for graph and its rules, and comparing ranks and profiles. It knows no name of a function.

pub mod gpu;
pub mod groups;
pub mod merge;
pub mod motion;
pub mod place;
pub mod profile;
pub mod slow;
pub mod stall;
pub mod why;
