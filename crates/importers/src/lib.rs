//! Reads the profiles that other tools write, and the JSON of `gpu trace` and `gpu memory`.

mod error;
mod frames;
pub mod json;
pub mod perf_script;
pub mod pprof;
mod spans;
#[cfg(test)]
mod tests;

pub use error::Error;
