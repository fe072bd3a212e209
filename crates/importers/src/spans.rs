//! Turns the spans of a trace, each with a start and an end, into stacks with their own time.

use std::cmp::Reverse;

use model::profile::{LocationId, Profile, Sample, StackId, ThreadId};

use crate::error::Error;
use crate::frames::check_size;

/// Many tools round each start and length to a microsecond, so that spans overlap by as much.
const ROUNDING_NS: u64 = 1000;
/// How many spans may be moved to another caller: this many, and more for each span.
const FIRST_MOVES: usize = 1 << 20;
const MOVES_PER_SPAN: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start_ns: u64,
    pub end_ns: u64,
    pub location: LocationId,
    /// For the caller to know it by; zero if it need not.
    pub tag: u64,
}

/// Adds stretches of time to a profile whose length is known, cut so that any selection of its times is exact.
#[derive(Clone, Copy)]
pub struct Cutter {
    slices: u64,
}

impl Cutter {
    /// For this much time in all.
    pub fn new(profile: &Profile, total_ns: u128) -> Self {
        const MOST_PIECES: u128 = 500_000;
        let abreast = total_ns / (u128::from(profile.duration_us.max(1)) * 1000);
        Self { slices: (MOST_PIECES / abreast.max(1)).clamp(1, 1000) as u64 }
    }

    pub fn add(self, profile: &mut Profile, thread: ThreadId, stack: StackId, start_ns: u64, end_ns: u64) {
        let (first_us, length_us) = (profile.span().start, u128::from(profile.span_us().max(1)));
        let mut at_ns = start_ns.max(profile.window.start.saturating_mul(1000));
        let end_ns = end_ns.min(profile.window.end.saturating_mul(1000));
        while at_ns < end_ns {
            let slice = u128::from((at_ns / 1000).saturating_sub(first_us)) * u128::from(self.slices) / length_us;
            let next_us = u128::from(first_us) + ((slice + 1) * length_us).div_ceil(self.slices.into());
            let until_ns =
                if slice + 1 < self.slices.into() { (next_us * 1000).min(end_ns.into()) as u64 } else { end_ns };
            profile.add(Sample { time_us: at_ns / 1000, weight: until_ns - at_ns, thread, stack });
            at_ns = until_ns;
        }
    }
}

struct Open {
    span: Span,
    stack: StackId,
    /// The earliest end of this span and its callers.
    first_end_ns: u64,
}

struct Sweep<'a> {
    profile: &'a mut Profile,
    thread: ThreadId,
    cutter: Cutter,
    open: Vec<Open>,
    now_ns: u64,
    moves_left: usize,
}

/// Each moment goes to the spans that cover it, the one that began last being innermost. `tagged` is told the stack
/// of each span that has a tag.
pub fn add(
    profile: &mut Profile,
    thread: ThreadId,
    cutter: Cutter,
    mut spans: Vec<Span>,
    mut tagged: impl FnMut(u64, StackId),
) -> Result<(), Error> {
    spans.sort_by_key(|span| (span.start_ns, Reverse(span.end_ns)));
    let moves_left = FIRST_MOVES.min(spans.len().saturating_pow(2)) + MOVES_PER_SPAN * spans.len();
    let mut sweep = Sweep { profile, thread, cutter, open: Vec::new(), now_ns: 0, moves_left };
    for mut span in spans {
        sweep.advance(span.start_ns)?;
        while let Some(outer) = sweep.open.last().map(|open| open.span).filter(|outer| outer.end_ns < span.end_ns) {
            let (inside, outside) = (outer.end_ns - span.start_ns, span.end_ns - outer.end_ns);
            match inside.min(outside) {
                least if least > ROUNDING_NS => break,
                _ if inside <= outside => _ = sweep.open.pop(),
                _ => span.end_ns = outer.end_ns,
            }
        }
        let stack = sweep.push(span);
        if span.tag != 0 {
            tagged(span.tag, stack);
        }
    }
    sweep.advance(u64::MAX)
}

impl Sweep<'_> {
    fn push(&mut self, span: Span) -> StackId {
        let (caller, end_ns) = self.open.last().map_or((StackId::EMPTY, u64::MAX), |it| (it.stack, it.first_end_ns));
        let stack = self.profile.stacks.call(caller, span.location);
        self.open.push(Open { span, stack, first_end_ns: end_ns.min(span.end_ns) });
        stack
    }

    fn advance(&mut self, to_ns: u64) -> Result<(), Error> {
        while let Some(&Open { stack, first_end_ns, .. }) = self.open.last() {
            let until_ns = first_end_ns.min(to_ns);
            self.cutter.add(self.profile, self.thread, stack, self.now_ns, until_ns);
            self.now_ns = until_ns;
            if first_end_ns > to_ns {
                break;
            }
            // An annotation begins inside the call that opens it, and outlives that call.
            let ended = self.open.split_off(self.open.partition_point(|open| open.first_end_ns > until_ns));
            for open in ended.into_iter().filter(|open| open.span.end_ns > until_ns) {
                let overlap =
                    Error::Foreign("a trace whose events overlap on a thread without nesting, so it has no stacks");
                self.moves_left = self.moves_left.checked_sub(1).ok_or(overlap)?;
                self.push(open.span);
            }
            check_size(self.profile)?;
        }
        self.now_ns = to_ns;
        Ok(())
    }
}
