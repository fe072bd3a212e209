//! Safe wrappers for /proc, ptrace, perf rings, BPF and remote reads.
#![allow(unsafe_code)]

pub mod bpf;
pub mod cpu;
pub mod descriptors;
pub mod files;
pub mod heap;
pub mod host;
pub mod launch;
mod memory;
pub mod nvml;
pub mod perf;
pub mod proc;
mod pthread_mutex;
pub mod ptrace;
mod release;
mod result;
pub mod signals;
mod socket_details;
pub mod streams;

pub use memory::RemoteMemory;
pub use pthread_mutex::PthreadMutex;
pub use socket_details::{TcpDetails, TcpQuery, unix_peers};
