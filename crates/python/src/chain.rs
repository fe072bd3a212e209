//! A thread's chain of frames, as raw words.

use model::Memory;

use crate::interpreter::Interpreter;
use crate::layout::Layout;
use crate::object::{int_at, word_at};

/// The most frames that are read from one thread.
const DEEPEST: usize = 100_000;

/// From 3.11 on, callers lie just below their callees, so one read of this size brings many frames.
const WINDOW: u64 = 4096;

/// How many reads in a row must agree. Two are too few: a thread that flips between two calls can tear both alike.
const STEADY_READS: usize = 10;

/// The fields of one frame, as they stand in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Link {
    pub address: u64,
    /// The word at [`Layout::frame_code`].
    pub code: u64,
    /// The word at [`Layout::frame_instruction`]. Up to 3.10 only its low half counts.
    pub instruction: u64,
    /// The byte at [`Layout::frame_mark`], from 3.11 on.
    pub mark: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Chain {
    /// Every frame along [`Layout::frame_previous`], innermost first.
    pub links: Vec<Link>,
    /// In 3.10 and 3.11, the addresses along [`Layout::cframe_previous`], innermost first. Without them, frames
    /// are placed by the names of native frames.
    pub c_frames: Vec<u64>,
}

impl Link {
    /// Reads a link and the address of the next from the first [`Layout::frame_head`] bytes of a frame.
    pub fn parse(layout: &Layout, address: u64, head: &[u8]) -> (Self, u64) {
        let instruction = match layout.minor {
            ..=10 => int_at(head, layout.frame_instruction) as u32 as u64,
            _ => word_at(head, layout.frame_instruction),
        };
        let mark = if layout.minor >= 11 { word_at(head, layout.frame_mark) as u8 } else { 0 };
        let link = Self { address, code: word_at(head, layout.frame_code), instruction, mark };
        (link, word_at(head, layout.frame_previous))
    }
}

impl Chain {
    /// Whether both show the same calls. The innermost frame may have moved on.
    pub fn has_same_calls(&self, other: &Self) -> bool {
        match (self.links.split_first(), other.links.split_first()) {
            (Some((ours, our_callers)), Some((theirs, their_callers))) => {
                (ours.address, ours.code) == (theirs.address, theirs.code) && our_callers == their_callers
            }
            (ours, theirs) => ours.is_none() && theirs.is_none(),
        }
    }

    /// Whether the thread has more frames than were read.
    pub fn is_cut(&self) -> bool {
        self.links.len() >= DEEPEST
    }
}

impl Interpreter {
    /// Copies the chain of the thread state at `state`, once. That is exact if the thread did not run meanwhile.
    pub fn walk(&self, memory: &dyn Memory, state: u64) -> Option<Chain> {
        self.walk_in_windows(memory, state, 1)
    }

    /// As [`Self::walk`], in fewer and larger reads.
    pub fn walk_quickly(&self, memory: &dyn Memory, state: u64) -> Option<Chain> {
        self.walk_in_windows(memory, state, if self.layout.minor >= 11 { WINDOW } else { 1 })
    }

    /// Each read starts at a multiple of `alignment`.
    fn walk_in_windows(&self, memory: &dyn Memory, state: u64, alignment: u64) -> Option<Chain> {
        let layout = &self.layout;
        let field = |base: u64, offset| memory.u64(base.wrapping_add(offset));
        let c_frame = if layout.thread_cframe == 0 { 0 } else { field(state, layout.thread_cframe)? };
        let mut address = match layout.minor {
            11 | 12 => field(c_frame, layout.cframe_frame)?,
            _ => field(state, layout.thread_frame)?,
        };
        let mut chain = Chain::default();
        let (mut start, mut window) = (0, Vec::new());
        let head = layout.frame_head();
        // A torn chain can loop. Comparing with the link at the last power of two finds that early.
        let mut landmark = 0;
        while address != 0 && !chain.is_cut() {
            if address == landmark {
                return None;
            }
            if chain.links.len().is_power_of_two() {
                landmark = address;
            }
            let has = |start: u64, length: usize| {
                address.checked_sub(start).is_some_and(|into| into.saturating_add(head as u64) <= length as u64)
            };
            if !has(start, window.len()) {
                start = address - address % alignment;
                window = memory.bytes(start, (address - start) as usize + head)?;
            }
            let (link, previous) = Link::parse(layout, address, &window[(address - start) as usize..]);
            chain.links.push(link);
            address = previous;
        }
        chain.c_frames = self.c_frames(memory, c_frame, chain.links.len());
        Some(chain)
    }

    /// Copies the chain of a thread that may be running, or gives nothing if its calls keep changing.
    pub fn walk_steady(&self, memory: &dyn Memory, state: u64) -> Option<Chain> {
        let walk = || self.walk_quickly(memory, state);
        let first = walk()?;
        let agrees = |_| walk().is_some_and(|again| again.has_same_calls(&first));
        (1..STEADY_READS).all(agrees).then_some(first)
    }

    /// [`Chain::c_frames`], from the word at [`Layout::thread_cframe`]. A copy of the C stack is memory enough.
    pub fn c_frames(&self, memory: &dyn Memory, innermost: u64, most: usize) -> Vec<u64> {
        let previous = |frame: u64| memory.u64(frame.wrapping_add(self.layout.cframe_previous)).filter(|&at| at != 0);
        let mut frames = Vec::new();
        let mut frame = innermost;
        // The last one, which has no other before it, is part of the thread state.
        while matches!(self.layout.minor, 10 | 11)
            && frames.len() < most
            && let Some(outer) = previous(frame)
        {
            frames.push(std::mem::replace(&mut frame, outer));
        }
        frames
    }
}
