//! One module per output format.

pub mod profile;
pub mod terminal;
