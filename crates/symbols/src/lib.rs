//! Finds binaries and debug files, and turns addresses into names.

mod binary;
mod debug_files;
mod debuginfod;
mod demangle;
mod dwarf;
mod elf;
mod go;
mod perf_map;
mod table;

pub use binary::{Binary, Detail};
pub use debug_files::Files;
pub use debuginfod::Debuginfod;
pub use demangle::demangle;
pub use elf::{Elf, ElfError, Section, Segment, SegmentKind, Slice};
pub use go::GoFrame;
pub use perf_map::PerfMap;
pub use table::Symbol;

/// One function at an address. There are several where the compiler inlined.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// Lower-case hexadecimal, as build ids are written.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The longest name that is read from any table.
const LONGEST_NAME: usize = 1 << 16;

/// The NUL-terminated string at an offset.
fn string_at(strings: &[u8], offset: usize) -> Option<&[u8]> {
    let rest = strings.get(offset..)?;
    Some(std::ffi::CStr::from_bytes_until_nul(&rest[..rest.len().min(LONGEST_NAME)]).ok()?.to_bytes())
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
