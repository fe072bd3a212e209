//! The file that `record` writes. docs/formats.md describes it.

mod enclosed;
mod format;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use enclosed::{enclose, enclosed};
pub use format::{MAGIC, Start, VERSION, put_number};
pub use reader::{Error, Reader, read};
pub use writer::Writer;
