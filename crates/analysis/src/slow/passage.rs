//! Whether waits were seen to end. A few looks at a job can find it in the same wait each time, and so miss that.

use super::cast::Cast;
use super::moments::{Moments, Span};
use super::states::State;

/// Fewer may all have come before a hang began.
const FEWEST: usize = 3;

/// Whether, in each half of the time, threads got past waits that nothing but another thread's advance can end.
pub fn is_steady(cast: &Cast, moments: &Moments) -> bool {
    let passes = |pair: &&[Span]| {
        let (wait, next) = (cast.states.of(pair[0].stack), cast.states.of(pair[1].stack));
        let is_elsewhere = next.path() != wait.path() && next.path() != Default::default();
        let is_untimed = cast.awaiting(pair[0].stack).is_some_and(|awaiting| !awaiting.is_timed);
        match wait.state {
            // Its waiter wakes to ask for it again, and a loop that only polls sleeps in the same line.
            State::Gil => is_elsewhere,
            State::Lock | State::Barrier if is_untimed => {
                next.state != wait.state && (is_elsewhere || next.is_blocked && next.state != State::Gil)
            }
            _ => false,
        }
    };
    let threads = || cast.all().filter(|&id| cast.member(id).is_programs()).map(|id| moments.of(id));
    let middle = threads().filter_map(|spans| Some(spans.last()?.end)).fold(0.0, f64::max) - cast.span / 2.0;
    let (early, late): (Vec<_>, Vec<_>) =
        threads().flat_map(|spans| spans.windows(2)).filter(passes).partition(|pair| pair[0].end < middle);
    early.len().min(late.len()) >= FEWEST
}
