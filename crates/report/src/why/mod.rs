//! A diagnosis as text and as JSON.

mod json;
mod narrator;
mod ranks;
mod reasons;
mod rows;
mod summary;
mod text;
mod trouble;

pub use json::Document;
pub use text::write;
