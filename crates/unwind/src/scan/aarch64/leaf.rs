//! The caller of a function whose return address is only in the link register, which /proc does not give.
//!
//! The caller has saved its own return address, and the call before that names it. Its code must then hold a call that
//! leads to the leaf, from a frame that keeps its return address just where that one was found.

use model::FoundBy;

use super::frames::{above_record, is_consistent, leave};
use crate::abi::{PC, WORD};
use crate::arch::{Call, Callee, Kept, Path};
use crate::registers::Registers;
use crate::scan::checks::{Caller, Evidence, LARGEST_FRAME, Learnt, Search};
use crate::step::Step;

const MOST_RETURN_ADDRESSES: usize = 64;
/// A frame may hold a few stale ones. Past more, a gap could stand for many frames.
const MOST_BEFORE_GAP: usize = 4;
/// Where to look for a function that was called through a pointer: in the frames of those that it called before, and in
/// its callers' frames and the thread's record, which may hold that pointer.
const CLUES_BELOW: u64 = 512;
const CLUES_ABOVE: u64 = 4096;
const MOST_CLUES: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Merit {
    /// Only the caller's caller was found.
    Gap,
    /// One of the checks could not be made.
    Likely,
    Sure,
}

/// A call that may be the one in progress.
struct Fit {
    merit: Merit,
    return_address: u64,
    /// Of the caller's caller.
    above: Registers,
    callers: Evidence,
}

/// `below` is what is known of the caller's registers.
pub fn caller(search: &mut Search, learnt: &mut Learnt, leaf: u64, below: &Registers) -> Option<Caller> {
    let bottom = below.sp()?;
    let (mut best, mut end, mut tries) = (None::<(Merit, Caller)>, bottom.checked_add(LARGEST_FRAME)?, 0);
    for slot in (bottom..end).step_by(WORD as usize) {
        if slot >= end || tries == MOST_RETURN_ADDRESSES || !search.may_read(slot) {
            break;
        }
        let Some(address) = search.address_at(slot) else { continue };
        let entry = match learnt.callee(search.code, address) {
            Some(callee) => callee.entry(),
            // A handler's, or a goroutine's first. Any pointer to a function looks like the root of a coroutine.
            None if !learnt.steps.at(search.code, address, true).follows_call()
                && !search.is_planted(learnt, address) =>
            {
                None
            }
            None => continue,
        };
        tries += 1;
        let mut suspect = Suspect { search: &mut *search, learnt: &mut *learnt, leaf, below, slot, address };
        let fits = entry.map(|entry| suspect.fits(entry)).filter(|fits| !fits.is_empty() || suspect.is_direct());
        let fits = fits.unwrap_or_else(|| suspect.unnamed());
        let Some(first) = fits.iter().rev().max_by_key(|fit| fit.merit) else { continue };
        if first.merit == Merit::Gap && tries > MOST_BEFORE_GAP {
            break;
        } else if best.as_ref().is_none_or(|best| best.0 < first.merit) {
            let rivals: Vec<_> = fits.iter().filter(|fit| fit.merit == first.merit).collect();
            best = Some((first.merit, suspect.conclude(first, &rivals)));
        }
        // A frame whose callers all check out is a real one, and the caller's lies under it.
        match (first.merit, first.callers) {
            (Merit::Sure, _) => break,
            (_, Evidence::For) => end = first.above.sp()?,
            _ => {}
        }
    }
    best.map(|best| best.1)
}

/// A word that may be the caller's own return address.
struct Suspect<'a, 'b> {
    search: &'a mut Search<'b>,
    learnt: &'a mut Learnt,
    leaf: u64,
    below: &'a Registers,
    slot: u64,
    address: u64,
}

impl Suspect<'_, '_> {
    /// Whether the call before it is sure to have gone where it now leads.
    fn is_direct(&mut self) -> bool {
        matches!(self.learnt.callee(self.search.code, self.address), Some(Callee::Direct(_)))
    }

    fn fits(&mut self, entry: u64) -> Vec<Fit> {
        self.learnt.memo.calls_from(self.search.code, entry).iter().filter_map(|call| self.fit(call)).collect()
    }

    fn fit(&mut self, call: &Call) -> Option<Fit> {
        let above =
            self.above(call).filter(|above| above.pc() == Some(self.address) && above.sp() > Some(self.slot))?;
        let leads = match call.callee.entry().map(|entry| self.learnt.path(self.search.code, entry, self.leaf)) {
            Some(Path::Found(_)) => Evidence::For,
            Some(Path::Impossible) => return None,
            _ => Evidence::Open,
        };
        self.search.take_candidate()?;
        is_consistent(self.search, self.learnt, &above).then_some(())?;
        let callers = self.search.callers_above(self.learnt, above);
        let merit = match (leads, callers) {
            (Evidence::For, Evidence::For) => Merit::Sure,
            (Evidence::For, Evidence::Open) => Merit::Likely,
            (Evidence::Open, Evidence::For) if self.is_direct() => Merit::Likely,
            _ => return None,
        };
        Some(Fit { merit, return_address: call.return_address, above, callers })
    }

    fn at(&self, return_address: u64) -> Registers {
        let mut registers = *self.below;
        registers.set(PC, Some(return_address));
        registers
    }

    /// The caller's caller, if the caller is in this call.
    fn above(&mut self, call: &Call) -> Option<Registers> {
        let (at, step) =
            (self.at(call.return_address), self.learnt.steps.at(self.search.code, call.return_address, true));
        if let Ok((mut above, _)) = step.caller(&at, self.search.stack) {
            above.set(PC, above.pc().map(|pc| self.search.unsigned(pc)));
            return Some(above);
        }
        let Kept::Saved(depth) = call.shape.return_address else { return None };
        let top = self.slot.checked_add_signed(depth)?;
        let size = i64::try_from(top.checked_sub(at.sp()?)?).ok()?;
        (size == call.shape.depth || size > call.shape.depth && call.shape.grows).then_some(())?;
        leave(self.search, &step, Some(&call.shape), top, &at)
    }

    /// For a caller that was itself called through a pointer.
    fn unnamed(&mut self) -> Vec<Fit> {
        let saved = self.search.stack.u64(self.slot.wrapping_sub(WORD));
        let least = self.slot.wrapping_add(WORD);
        let Some((above, callers)) = above_record(self.search, self.learnt, self.address, saved, least) else {
            return Vec::new();
        };
        let mut fits: Vec<_> = self.clues().into_iter().flat_map(|entry| self.fits(entry)).collect();
        // Nothing says that this is the function that was called.
        fits.retain(|fit| fit.merit == Merit::Sure);
        fits.iter_mut().for_each(|fit| fit.merit = Merit::Likely);
        fits.extend((callers != Evidence::Against).then_some(Fit {
            merit: Merit::Gap,
            return_address: 0,
            above,
            callers,
        }));
        fits
    }

    /// The functions that the words nearby point into.
    fn clues(&mut self) -> Vec<u64> {
        let (bottom, mut starts) = (self.below.sp().unwrap_or(0), Vec::new());
        let below = (bottom.saturating_sub(CLUES_BELOW)..bottom).step_by(WORD as usize);
        let above = (self.slot..self.slot.saturating_add(CLUES_ABOVE)).step_by(WORD as usize);
        let above: Vec<_> = above.take_while(|&slot| self.search.may_read(slot)).collect();
        for slot in below.chain(above) {
            if starts.len() < MOST_CLUES
                && let Some(address) = self.search.address_at(slot)
                && let Step::Cfi { start, .. } = *self.learnt.steps.at(self.search.code, address, false)
                && !starts.contains(&start)
            {
                starts.push(start);
            }
        }
        starts
    }

    /// Where several calls fit as well, it claims only what they have in common.
    fn conclude(&mut self, first: &Fit, rivals: &[&Fit]) -> Caller {
        if first.merit != Merit::Gap && rivals.iter().all(|fit| fit.return_address == first.return_address) {
            return Caller::new(self.at(first.return_address), FoundBy::Scan);
        }
        let mut start_of = |fit: &Fit| match *self.learnt.steps.at(self.search.code, fit.return_address, true) {
            Step::Cfi { start, .. } => Some(start),
            _ => self.search.code.function_start(fit.return_address.wrapping_sub(1)),
        };
        let start = start_of(first).filter(|&start| rivals.iter().all(|fit| start_of(fit) == Some(start)));
        Caller {
            between: Some((start.unwrap_or(0), self.below.sp().unwrap_or(0))),
            ..Caller::new(first.above, FoundBy::Scan)
        }
    }
}
