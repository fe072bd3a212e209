//! The formats that are JSON, told apart by their keys in one pass.

mod chrome;
mod document;
mod events;
mod lenient;
mod memory;
mod speedscope;

pub use document::{is_profile, is_start, read};
