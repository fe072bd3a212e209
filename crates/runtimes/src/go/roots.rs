//! The pointers that a goroutine may still use: those that the collector would keep for it.

use std::ops::Range;

use model::{Memory, MemoryCopy};
use symbols::GoFunction;
use unwind::RawFrame;

use super::arch;
use super::goroutines::{Goroutine, status};
use super::layout::Layout;
use super::places::Place;
use super::program::{Program, words};

/// Which of a function's data: the maps of its pointers, and its variables whose address is taken.
const ARGUMENT_MAPS: usize = 0;
const LOCAL_MAPS: usize = 1;
const STACK_OBJECTS: usize = 2;
const MOST_OBJECTS: usize = 4096;
/// Before Go 1.17 a deferred call's arguments follow its record.
const DEFERRED_ARGUMENTS: u64 = 64;

/// Where the tables do not tell, every word counts.
pub fn of(program: &Program, layout: &Layout, memory: &dyn Memory, goroutine: &Goroutine, place: &Place) -> Vec<u64> {
    let exact = || {
        let stack = goroutine.same_stack(memory).filter(|_| goroutine.status != status::RUNNING)?;
        let copy = MemoryCopy { start: goroutine.sp, bytes: &stack };
        let is_called = place.end == model::End::Complete && place.raw.iter().all(|frame| frame.is_return_address);
        is_called
            .then(|| live_words(program, &copy, place))
            .or_else(|| Some(words(memory, goroutine.sp..goroutine.stack.end)))
    };
    let mut found = exact().unwrap_or_else(|| words(memory, goroutine.stack.clone()));
    found.push(goroutine.closure);
    let extent = layout.defer.size + if program.release < 17 { DEFERRED_ARGUMENTS } else { 0 };
    for record in layout.defers(memory, goroutine.defers) {
        found.extend(words(memory, record..record.saturating_add(extent)));
        // A closure on the stack is in none of the tables while only the record points to it.
        let closure = layout.defer.closure.at(memory, record).filter(|at| goroutine.stack.contains(at));
        found.extend(closure.into_iter().flat_map(|at| words(memory, at..at.saturating_add(DEFERRED_ARGUMENTS))));
    }
    found
}

fn live_words(program: &Program, stack: &MemoryCopy, place: &Place) -> Vec<u64> {
    let (mut found, mut objects) = (Vec::new(), Vec::new());
    for (frame, caller) in place.raw.iter().zip(place.raw.iter().skip(1)) {
        let frame = RawFrame { sp: stack.start.wrapping_add(frame.sp), ..*frame };
        let function = program.function_at(frame.address());
        if function.and_then(|it| add_frame(program, &it, &frame, stack, &mut found, &mut objects)).is_none() {
            let arguments = function.and_then(|it| it.argument_size()).unwrap_or(DEFERRED_ARGUMENTS) + 8;
            found.extend(words(stack, frame.sp..stack.start.wrapping_add(caller.sp).saturating_add(arguments)));
        }
    }
    // A variable whose address is taken lives for as long as something points to it.
    objects.truncate(MOST_OBJECTS);
    let (mut next, on_stack) = (0, stack.start..stack.start.saturating_add(stack.bytes.len() as u64));
    while let Some(word) = found.get(next) {
        if let Some(at) =
            objects.iter().take_while(|_| on_stack.contains(word)).position(|object| object.contains(word))
        {
            found.extend(words(stack, objects.swap_remove(at)));
        }
        next += 1;
    }
    found
}

fn add_frame(
    program: &Program,
    function: &GoFunction,
    frame: &RawFrame,
    stack: &dyn Memory,
    found: &mut Vec<u64>,
    objects: &mut Vec<Range<u64>>,
) -> Option<()> {
    let address = frame.address().wrapping_sub(program.bias);
    let variables = arch::Variables::of_frame(frame.sp, function.frame_size(address)?);
    let index = function.table_value(usize::from(program.release >= 13), address).unwrap_or(0);
    let number = |bytes: &[u8], at: usize| Some(i32::from_le_bytes(*bytes.as_chunks().0.get(at)?));
    let mut add_map = |data: usize, start: &dyn Fn(u64) -> u64| {
        let maps = function.data(data)?;
        let (count, bits) = (u32::try_from(number(maps, 0)?).ok()?, usize::try_from(number(maps, 1)?).ok()?);
        let map =
            maps.get(8 + bits.div_ceil(8) * index as usize..)?.get(..bits.div_ceil(8)).filter(|_| index < count)?;
        let live = (0..bits).filter(|bit| map[bit / 8] >> (bit % 8) & 1 == 1);
        found.extend(live.filter_map(|bit| stack.u64(start(bits as u64).wrapping_add(8 * bit as u64))));
        Some(())
    };
    add_map(LOCAL_MAPS, &|bits| variables.locals_end.wrapping_sub(8 * bits))?;
    add_map(ARGUMENT_MAPS, &|_| variables.arguments)?;

    let position = match program.release {
        ..12 => return Some(()),
        12 => 4,
        13..16 => 3,
        16.. => STACK_OBJECTS,
    };
    let Some(table) = function.data(position) else { return Some(()) };
    // Its entries had other forms before.
    (program.release >= 18).then_some(())?;
    for entry in 0..(number(table, 0)? as usize).min(MOST_OBJECTS) {
        let (offset, size) = (number(table, 2 + 4 * entry)?, u32::try_from(number(table, 3 + 4 * entry)?).ok()?);
        let start =
            if offset < 0 { variables.locals_end } else { variables.arguments }.wrapping_add_signed(offset.into());
        objects.push(start..start.saturating_add(size.min(1 << 20).into()));
    }
    Some(())
}
