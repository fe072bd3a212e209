//! What an address space is read from.

use std::sync::Arc;

use model::{Bytes, Memory};
use symbols::Files;
use sys::proc::Mapping;

/// Reads the first page of a mapped file as the target has it.
pub type FirstPage<'a> = &'a dyn Fn() -> Option<Vec<u8>>;

/// Where an address space's contents come from: a live process, a core file or a recording.
pub trait Origin: Memory + Send + Sync {
    /// The file behind a mapping, or why it cannot be had, in words that follow the file's name.
    fn file(&self, mapping: &Mapping, first_page: FirstPage) -> Result<Bytes, String>;

    fn debug_files(&self) -> Arc<dyn Files>;

    /// The contents of `/tmp/perf-PID.map`.
    fn perf_map(&self) -> Option<Bytes> {
        None
    }
}
