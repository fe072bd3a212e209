//! One thread as it was read, before anything has a name.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use model::{Memory, MemoryCopy};
use sys::proc::{Schedule, Syscall};
use unwind::{Registers, Walk};

use super::python_stack::PythonStack;

#[derive(Clone, Default)]
pub struct Reading {
    pub tid: u32,
    pub name: String,
    pub state: char,
    pub is_blocked: bool,
    pub syscall: Option<Syscall>,
    pub registers: Registers,
    pub walk: Walk,
    /// Why there is no walk.
    pub unread: Option<String>,
    pub python: PythonStack,
    pub paused_us: u64,
    pub schedule: Schedule,
    /// When the schedule was read.
    pub time: Option<Instant>,
    /// In a watch, for each frame of the walk, a hash of its registers and its part of the stack.
    pub contents: Vec<u64>,
}

impl Reading {
    pub fn unread(self, reason: impl Into<String>) -> Self {
        Self { unread: Some(reason.into()), ..self }
    }
}

/// Parts of a thread's stacks, copied at one moment. The first that holds an address answers for it.
#[derive(Clone, Default)]
pub struct Copies(pub Vec<(u64, Vec<u8>)>);

impl Copies {
    pub fn add(&mut self, memory: &dyn Memory, start: u64, end: u64) {
        self.0.push((start, memory.some_bytes(start, end.saturating_sub(start) as usize)));
    }
}

impl Memory for Copies {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut longest = 0;
        for (start, bytes) in &self.0 {
            longest = longest.max(MemoryCopy { start: *start, bytes }.read(address, buffer));
            if longest == buffer.len() {
                break;
            }
        }
        longest
    }
}

/// A copy, and beyond it the live memory. What it reads there counts only if the thread has still not run.
pub struct Extended<'a> {
    copies: &'a Copies,
    live: &'a dyn Memory,
    block: RefCell<Copies>,
    pub went_beyond: Cell<bool>,
}

impl<'a> Extended<'a> {
    const BLOCK: u64 = 32 << 10;

    pub fn new(copies: &'a Copies, live: &'a dyn Memory) -> Self {
        Self { copies, live, block: RefCell::default(), went_beyond: Cell::new(false) }
    }
}

impl Memory for Extended<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut block = self.block.borrow_mut();
        if self.copies.read(address, buffer) == buffer.len() || block.read(address, buffer) == buffer.len() {
            return buffer.len();
        }
        self.went_beyond.set(true);
        block.0.clear();
        // A frame's saved registers are read after its return address, and lie below it.
        block.add(self.live, address & !0xfff, address.saturating_add(Self::BLOCK));
        block.read(address, buffer)
    }
}
