//! A profile, shown or exported.

pub mod colour;
pub mod firefox;
pub mod folded;
pub mod html;
pub mod json;
pub mod pprof;
pub mod summary;
pub mod svg;
pub mod words;
