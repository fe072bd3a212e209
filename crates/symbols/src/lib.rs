//! Finds binaries and debug files, and turns addresses into names.

mod binary;
mod debug_files;
mod debuginfod;
mod demangle;
mod dwarf;
mod elf;
mod go;
mod perf_map;
mod place;
mod table;
mod text;

pub use binary::{Binary, Detail};
pub use debug_files::Files;
pub use debuginfod::Debuginfod;
pub use demangle::demangle;
pub use elf::{Elf, ElfError, Section, Segment, SegmentKind, Slice};
pub use go::{GoFrame, GoFunction, Pclntab};
pub use perf_map::PerfMap;
pub use place::Place;
pub use table::Symbol;
pub use text::hex;
