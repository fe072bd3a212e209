//! What part a frame plays in a stack.

use std::cell::RefCell;
use std::rc::Rc;

use model::profile::Location;
use model::{Frame, Process, Stack};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The program's own code.
    Own,
    /// An installed library of an interpreted language.
    Package,
    /// Such a language's standard library.
    Standard,
    /// Native code that a wait passes through, and that is never where the program went wrong.
    Plumbing,
    /// The same, but compiled into the program or running its work, so that its variables may be the program's.
    Template,
    /// A call that may spin while it waits, so that each look finds another place inside it.
    Waiting,
    /// An interpreter's own code. How it runs a line depends on how often it has run it.
    Interpreter,
    /// Code that only passes a call on.
    Glue,
}

impl Role {
    /// What a library leaves in its own frames, such as a deadline, says nothing of the program.
    pub fn has_programs_variables(self) -> bool {
        matches!(self, Self::Own | Self::Package | Self::Template)
    }

    pub fn is_interpreters(self) -> bool {
        matches!(self, Self::Interpreter | Self::Glue)
    }
}

/// What a place in a profile is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampled {
    Interpreter,
    /// The interpreter only gets from one call to the next by it.
    Glue,
    /// It waits for other ranks, or for the device on which they meet.
    Collective,
    /// A sleep that another thread or process ends.
    WaitForPeer,
    Other,
}

/// All that analysis and report know of names.
#[derive(Clone, Copy)]
pub struct Lexicon {
    pub frame: fn(&Process, &Frame) -> Role,
    pub kernel_function: fn(&str) -> Role,
    pub location: fn(&Location) -> Sampled,
    pub meaning: fn(&Location) -> Option<crate::meaning::Meaning>,
}

impl Lexicon {
    /// Knows no name, for tests on plain data.
    pub const BLANK: Self = Self {
        frame: |_, _| Role::Own,
        kernel_function: |_| Role::Plumbing,
        location: |_| Sampled::Other,
        meaning: |_| None,
    };
}

/// Works a value out once for each stack, of which the threads of a large job share few.
pub struct ByStack<T>(FxHashMap<*const Frame, (Stack, T)>);

impl<T> Default for ByStack<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T> ByStack<T> {
    pub fn get(&mut self, stack: &Stack, work: impl FnOnce() -> T) -> &T {
        // The copy keeps the address from being used again.
        &self.0.entry(stack.as_ptr()).or_insert_with(|| (stack.clone(), work())).1
    }
}

pub struct Roles {
    pub lexicon: Lexicon,
    known: RefCell<ByStack<Rc<[Role]>>>,
}

impl Roles {
    pub fn new(lexicon: Lexicon) -> Self {
        Self { lexicon, known: RefCell::default() }
    }

    /// One for each frame.
    pub fn of(&self, process: &Process, stack: &Stack) -> Rc<[Role]> {
        let roles = || stack.iter().map(|frame| (self.lexicon.frame)(process, frame)).collect();
        self.known.borrow_mut().get(stack, roles).clone()
    }
}
