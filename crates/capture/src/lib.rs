//! The sources: live dumps, the sampler, core files and the probe client.

pub mod core_file;
pub mod dump;
pub mod gpu;
pub mod sampler;
pub mod space;
