//! The probe and its commands: on PoCL, which is a real OpenCL runtime, and on a simulated CUDA driver.

#[path = "../common/mod.rs"]
mod common;

mod binding;
mod blame;
mod clients;
mod formats;
mod harm;
mod headers;
mod job;
mod memory;
mod requests;
mod status;
#[cfg(feature = "torch-tests")]
mod torch;
mod trace;
mod unchanged;
