//! Suspended coroutines and generators, and the chain of what each awaits.

use crate::chain::Link;
use crate::code::{Frame, Names};
use crate::object::Heap;

const LONGEST_CHAIN: usize = 1024;
const MOST_VALUES: u64 = 256;

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It has not begun, or rests at a plain `yield`.
    Rests,
    /// It may await something.
    Awaits,
    /// It runs, or has ended.
    Other,
}

impl Heap<'_> {
    /// The object with the frame, if this is something that can be awaited and has one.
    pub(crate) fn generator_within(&self, object: u64) -> Option<u64> {
        match self.type_of(object)?.name.as_str() {
            "coroutine" | "generator" | "async_generator" => Some(object),
            "async_generator_asend" | "async_generator_athrow" | "coroutine_wrapper" => self.body(object, 0),
            _ => None,
        }
    }

    fn frame_and_state(&self, generator: u64) -> Option<(u64, State)> {
        let layout = self.layout;
        let frame = match layout.minor {
            ..=10 => self.pointer(generator, layout.object_body)?,
            _ => generator.wrapping_add(layout.generator_frame),
        };
        let number = match layout.minor {
            ..=9 if self.word(frame, layout.frame_stack_top)? == 0 => 0,
            ..=9 => -1,
            10 => self.int(frame, layout.generator_state)? as i8,
            _ => self.int(generator, layout.generator_state)? as i8,
        };
        let state = match (layout.minor, number) {
            (..=14, ..=-2) | (15.., 0 | 1) => State::Rests,
            (..=14, -1) | (15.., 2 | 3) => State::Awaits,
            _ => State::Other,
        };
        Some((frame, state))
    }

    /// The address after the last value of a suspended frame.
    fn stack_top(&self, frame: u64) -> Option<u64> {
        let layout = self.layout;
        let above = |base: u64| Some(base.wrapping_add_signed(8 * i64::from(self.int(frame, layout.frame_stack_top)?)));
        match layout.minor {
            // `f_valuestack`.
            10 => above(self.word(frame, layout.frame_stack_top - 16)?),
            11..=13 => above(frame.wrapping_add(layout.frame_slots)),
            _ => self.word(frame, layout.frame_stack_top),
        }
    }

    /// The links of a suspended coroutine, outermost first.
    pub(crate) fn await_chain(&self, coroutine: u64) -> Option<Vec<Link>> {
        let (layout, mut links, mut awaited) = (self.layout, Vec::new(), coroutine);
        while let Some(generator) = self.generator_within(awaited).filter(|_| links.len() < LONGEST_CHAIN) {
            let (frame, state) = self.frame_and_state(generator).filter(|found| found.1 != State::Other)?;
            let link = Link::parse(layout, frame, &self.memory.bytes(frame, layout.frame_head())?).0;
            links.push(link);
            if state == State::Rests || (layout.minor <= 9 && (link.instruction as i32) < 0) {
                break;
            }
            let top = self.stack_top(frame)?;
            let below = |count: u64| self.memory.u64(top.wrapping_sub(8 * count)).map(|slot| self.untagged(slot));
            // From 3.15 on, a slot for an index may lie above it.
            awaited = below(1).filter(|&object| object != 0 || layout.minor < 15).or_else(|| below(2))?;
        }
        Some(links)
    }

    /// The frames of a suspended coroutine or generator, innermost first.
    pub fn suspended_frames(&self, coroutine: u64, names: &mut Names) -> Option<Vec<Frame>> {
        self.await_chain(coroutine)?.iter().rev().map(|link| names.frame(self, link)).collect()
    }

    /// All that a suspended frame has on its stack of values. None of it is stale.
    pub fn suspended_values(&self, frame: &Frame) -> Option<Vec<u64>> {
        let start = frame.address.wrapping_add(self.layout.frame_slots + 8 * self.slot_names(frame)?.len() as u64);
        let count = self.stack_top(frame.address)?.checked_sub(start)? / 8;
        Some(self.words(start, count.min(MOST_VALUES))?.into_iter().map(|slot| self.untagged(slot)).collect())
    }
}
