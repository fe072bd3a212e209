//! A job's bottlenecks as sentences, rows and JSON.

mod json;
mod sentences;
mod text;

pub use json::Fields;
pub use sentences::{headline, name, notes, percent, sentence, without_bottleneck};
pub use text::{write, write_rows};
