//! What a runtime is read from.

use std::path::PathBuf;

use model::{Frame, Memory, Stack};
use symbols::Binary;
use unwind::{RawFrame, Registers, Run, Walk};

/// A live process or a core, at one look.
pub struct Target<'a> {
    pub memory: &'a dyn Memory,
    pub space: &'a dyn Space,
    /// The address of a symbol, exported or not, in the module with this file name.
    pub symbol: &'a dyn Fn(&str, &str) -> Option<u64>,
    pub shared_files: &'a dyn Fn() -> Vec<SharedFile>,
    /// Each thread that sleeps on a futex, with its address.
    pub futexes: &'a dyn Fn() -> Vec<(u32, u64)>,
    /// One for each of the process's threads, in their order.
    pub walks: &'a [(&'a Walk, &'a Registers)],
    /// From the id that a thread has for itself to the one that we have for it.
    pub outer_tid: &'a dyn Fn(u32) -> Option<u32>,
    pub python: Option<&'a python::Surveyor<'a>>,
    /// `CLOCK_MONOTONIC` in nanoseconds. A core has none.
    pub now_ns: Option<u64>,
    /// It is a later look of a watch. What is slow to read, and tells nothing without a watch, waits for that.
    pub is_repeated: bool,
}

/// A mapping that other processes may have too.
pub struct SharedFile {
    pub start: u64,
    pub inode: u64,
    pub path: PathBuf,
}

/// The binaries of an address space.
pub trait Space: Memory {
    /// The binary whose code is at the address, and what the loader added to its addresses.
    fn binary_at(&self, address: u64) -> Option<(&Binary, u64)>;

    fn binary_named(&self, file_name: &str) -> Option<(&Binary, u64)>;

    /// Appends the functions at a frame's address, innermost first.
    fn name_frame(&self, raw: &RawFrame, frames: &mut Vec<Frame>);

    /// The global variable at an address.
    fn name_variable(&self, address: u64) -> Option<String>;
}

/// Code that a runtime has made, and for which only its own tables have frames and names.
pub trait GeneratedCode: Send + Sync {
    /// Nothing if the registers are in other code.
    fn walk(&self, memory: &dyn Memory, registers: &Registers, is_interrupted: bool, stack: &dyn Memory)
    -> Option<Run>;

    /// The functions at a [`RawFrame::site`] that a walk gave, innermost first.
    fn frames(&self, site: u32) -> Option<Stack>;
}
