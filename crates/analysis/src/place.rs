//! Where a thread is. Everything that compares two stacks, of one thread or of two, goes by this.

use std::hash::Hash;

use facts::{Role, Roles};
use model::{Frame, Process, Stack};

/// What two frames share if they are the same place in two processes.
pub fn place(frame: &Frame) -> impl Hash + Eq {
    (&frame.function, &frame.module, &frame.file, frame.line, frame.offset.filter(|_| frame.line.is_none()))
}

/// The frames that tell where a thread is, outermost first: none of an interpreter that runs a script, and none from
/// a call that spins while it waits.
pub fn path<'a>(roles: &Roles, process: &Process, stack: &'a Stack) -> Vec<&'a Frame> {
    let (roles, has_python) = (roles.of(process, stack), stack.iter().any(Frame::is_python));
    let innermost_python = stack.iter().position(Frame::is_python).unwrap_or(stack.len());
    let inside = roles[..innermost_python].iter().rposition(|&role| role == Role::Waiting).map_or(0, |call| call + 1);
    let frames = stack.iter().zip(&*roles).skip(inside).rev();
    frames.filter(|(_, role)| !(has_python && role.is_interpreters())).map(|(frame, _)| frame).collect()
}

/// How many frames two paths share.
pub fn shared(first: &[&Frame], second: &[&Frame]) -> usize {
    first.iter().zip(second).take_while(|(first, second)| place(first) == place(second)).count()
}
