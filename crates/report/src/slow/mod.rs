//! A job's bottlenecks as sentences, rows and JSON.

mod json;
mod profile;
mod sentences;
mod text;

pub use json::Fields;
pub use profile::{has_straggler, lines, of};
pub use sentences::{headline, name, notes, percent, sentence, without_bottleneck};
pub use text::{write, write_rows};
