//! What a runtime is.

use facts::{ByStack, Facts, Role, Sampled};
use model::profile::Location;
use model::{Frame, Memory, Process, RuntimeRecord};

/// A live process or a core, at one look.
pub struct Target<'a> {
    pub memory: &'a dyn Memory,
    /// The address of a symbol, exported or not, in the module with this file name.
    pub symbol: &'a dyn Fn(&str, &str) -> Option<u64>,
    pub python: Option<&'a python::Surveyor<'a>>,
}

pub trait Runtime {
    /// Adds to the threads at every look, so it has to be quick.
    fn look(&self, _target: &Target, _process: &mut Process) {}

    /// Reads the runtime's own state, at the first look and at the last.
    fn read(&self, _target: &Target, _process: &mut Process) -> Option<RuntimeRecord> {
        None
    }

    fn explain(&self, facts: &mut Facts);

    /// For the frames that are the runtime's.
    fn role(&self, _process: &Process, _frame: &Frame) -> Option<Role> {
        None
    }

    /// For the frames of a wall profile that are the runtime's.
    fn meaning(&self, _location: &Location) -> Option<facts::Meaning> {
        None
    }

    fn sampled(&self, _location: &Location) -> Option<Sampled> {
        None
    }
}

/// The frame's function, or nothing.
pub fn function(frame: &Frame) -> &str {
    frame.function.as_deref().unwrap_or_default()
}

pub fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

/// Whether this is `name` in a Python file whose path ends with `file`.
pub fn is_function(frame: &Frame, file: &str, name: &str) -> bool {
    function(frame) == name && frame.file.as_ref().is_some_and(|path| path.ends_with(file))
}

/// The frames inside the innermost Python frame.
pub fn native_part(frames: &[Frame]) -> &[Frame] {
    &frames[..frames.iter().position(Frame::is_python).unwrap_or(frames.len())]
}

/// Says that `what` is not read, if any thread is in one of the functions.
pub fn mark_unread(facts: &mut Facts, functions: &[&str], what: &'static str) {
    let mut known = ByStack::default();
    let is_in = |frames: &[Frame]| frames.iter().any(|frame| functions.contains(&function(frame)));
    let first = facts.actors.iter().position(|actor| *known.get(actor.frames, || is_in(actor.frames)));
    facts.unread.extend(first.map(|id| (id, what)));
}
