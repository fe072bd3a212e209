//! CPython frames, read through the memory trait.
//!
//! [`Interpreter::attach`] finds the version and its [`Layout`]. For each thread, [`Interpreter::walk`] copies a
//! [`Chain`] of raw frames (or a sampler builds one from its own copy), [`Names`] turns that into [`Run`]s of named
//! frames, and [`weave`] sets those among the native frames. A [`Surveyor`] reads what the threads wait for.

mod chain;
mod code;
mod containers;
mod dict;
mod generators;
mod interpreter;
mod layout;
mod line_table;
mod lines;
mod locks;
mod object;
mod pages;
mod pools;
mod reach;
mod signals;
mod survey;
mod surveyor;
mod tasks;
pub mod thread_record;
mod variables;
mod waits;
mod weave;

pub use chain::{Chain, Link};
pub use code::{Code, Frame, Names, Run};
pub use interpreter::{Error, Interpreter, RUNTIME_SECTION, RUNTIME_SYMBOL, ThreadState};
pub use layout::{Layout, Version};
pub use object::Heap;
pub use pages::Pages;
pub use reach::Reach;
pub use survey::Survey;
pub use surveyor::{Seen, Surveyor};
pub use tasks::SuspendedTask;
pub use thread_record::kernel_tid;
pub use weave::{Native, Slot, Woven, weave};
