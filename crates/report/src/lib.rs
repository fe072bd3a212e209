//! One module per output format.

pub mod dump;
pub mod gpu;
pub mod inspection;
pub mod movement;
mod page;
pub mod profile;
mod routines;
pub mod slow;
mod stack;
pub mod terminal;
pub mod why;
mod words;
