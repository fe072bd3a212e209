//! A diagnosis as one page to hand over. Its sentences and stacks are the terminal's, whose styles the script reads.

mod bottlenecks;
mod cast;
mod collectives;
mod drawing;
mod grid;
mod whole;

pub use whole::write;
