//! Which signal a thread's handler is running for. The kernel tells the handler, and keeps no record.

use model::{FoundBy, Memory};
use sys::proc::Dir;
use unwind::arch;

use super::reading::Reading;

/// Of the innermost handler. A signal is blocked while its handler runs, with any others that the program asked for.
pub fn signal_of(process: &Dir, memory: &dyn Memory, reading: &Reading) -> Option<u8> {
    let pair = reading.walk.frames.windows(2).find(|pair| pair[1].found_by == FoundBy::SignalContext)?;
    let (delivery, status) = (arch::delivery(pair[0].sp, memory)?, process.thread(reading.tid).ok()?.status().ok()?);
    choose(status.signals("SigBlk")? & !delivery.blocked, status.signals("SigCgt")?, delivery.hints)
}

fn choose(newly_blocked: u64, caught: u64, hints: [u64; 2]) -> Option<u8> {
    let only = |set: u64| set.is_power_of_two().then(|| set.trailing_zeros() as u8 + 1);
    let candidates = if newly_blocked == 0 { caught } else { newly_blocked & caught };
    let is_candidate = |hint: &u64| (1..=64).contains(hint) && candidates >> (hint - 1) & 1 == 1;
    only(newly_blocked).or(only(candidates)).or(hints.into_iter().find(is_candidate).map(|hint| hint as u8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_is_named_only_where_one_fits() {
        assert_eq!(choose(0b100000, 0, [0, 0]), Some(6), "a handler that resets itself");
        assert_eq!(choose(!0, 0b10, [9, 9]), Some(2), "one that blocks all");
        assert_eq!(choose(!0, 0b100010, [77, 6]), Some(6));
        assert_eq!(choose(!0, 0b100010, [77, 5]), None);
    }
}
