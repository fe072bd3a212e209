//! A diagnosis as text, as JSON and as a page.

mod json;
mod narrator;
pub mod page;
mod ranks;
mod reasons;
mod rows;
mod summary;
mod text;
mod trouble;

pub use json::Document;
pub use text::write;
