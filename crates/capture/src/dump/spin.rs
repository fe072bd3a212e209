//! Telling a thread that spins from one that computes, by its code and by many samples of its registers.

use rustc_hash::{FxHashMap, FxHashSet};
use unwind::arch::{self, Spin};

use super::reading::Reading;
use crate::space::AddressSpace;

/// A healthy spin lock under contention also shows mostly its loop, so a suspect is sampled this often.
pub const SAMPLES: usize = 48;
/// A register with no more values than this at one instruction holds the outcomes of tries at a lock.
const FEW_VALUES: usize = 3;

pub fn loop_of(space: &AddressSpace, reading: &Reading) -> Option<Spin> {
    let (innermost, callers) = reading.walk.frames.split_first().filter(|_| !reading.is_blocked)?;
    let returns: Vec<_> = callers.iter().take(8).map(|frame| frame.pc).collect();
    arch::spin_at(space, innermost.pc, &returns)
}

/// Whether the samples are of a loop that keeps its processor, and too few to tell what it is.
pub fn is_undecided(space: &AddressSpace, samples: &[Reading]) -> bool {
    let keeps_processor = |sample| loop_of(space, sample).is_some_and(|spin| spin != Spin::Yielding);
    samples.len() < SAMPLES * 2 / 3 && samples.iter().all(keeps_processor)
}

pub fn is_spinning(space: &AddressSpace, samples: &[Reading]) -> bool {
    let loops: Option<Vec<_>> = samples.iter().map(|sample| loop_of(space, sample)).collect();
    let Some(spin) = loops.and_then(|loops| loops.into_iter().max()) else { return false };
    // The values that each register, and the frame's own memory, had at each instruction.
    let mut values = FxHashMap::<_, FxHashSet<u64>>::default();
    let mut callers = FxHashMap::<_, FxHashSet<&[u64]>>::default();
    for sample in samples {
        let place: Vec<_> = sample.walk.frames.iter().map(|frame| frame.pc).collect();
        // A system call changes the other registers.
        let registers = if spin == Spin::Yielding { sample.registers.callee_saved() } else { sample.registers };
        for (slot, value) in registers.values().chain(sample.contents.first().copied()).enumerate() {
            values.entry((place.clone(), slot)).or_default().insert(value);
        }
        callers.entry(place).or_default().insert(sample.contents.get(2..).unwrap_or_default());
    }
    // A loop that says it waits may count its tries.
    let is_idle = |values: &FxHashSet<u64>| values.len() == 1 || (spin > Spin::Plain && values.len() > FEW_VALUES);
    // On a crowded machine, a thread that yields gives few samples.
    let fewest_repeats = if spin == Spin::Yielding { FEW_VALUES } else { SAMPLES / 4 };
    let repeats = samples.len() - callers.len();
    repeats >= fewest_repeats && values.values().all(is_idle) && callers.values().all(|contents| contents.len() == 1)
}
