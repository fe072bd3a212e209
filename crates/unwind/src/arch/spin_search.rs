//! The search for a way round a loop, whatever the processor.

use rustc_hash::FxHashSet;

use super::findings::Spin;

/// Unoptimised code reads an atomic through calls, and on arm64 GCC makes a call of every atomic operation.
const DEEPEST_CALL: usize = 8;

/// What one instruction does to the search. A target is absent if it is not known.
pub(super) enum Move {
    /// To the following instruction, as part of at least this kind of spin.
    Onward(Spin),
    Jump(Option<u64>),
    JumpIf(Option<u64>),
    Call(Option<u64>),
    Return,
    /// No spin has this instruction.
    Work,
}

/// `decode` gives the move at an address, and the address of the following instruction. It is asked `budget` times at most.
pub(super) fn search(
    pc: u64,
    returns: &[u64],
    budget: usize,
    mut decode: impl FnMut(u64) -> (Move, u64),
) -> Option<Spin> {
    let start: Vec<u64> = returns.iter().take(DEEPEST_CALL / 2).rev().copied().collect();
    let mut seen = FxHashSet::default();
    let mut branches = vec![(pc, start.clone(), Spin::Plain)];
    let mut found = None;
    while let Some((address, mut calls, mut spin)) = branches.pop() {
        if !seen.is_empty() && address == pc && calls == start {
            found = found.max(Some(spin));
            continue;
        } else if seen.len() == budget || !seen.insert((address, calls.clone(), spin as u8)) {
            continue;
        }
        let (step, following) = decode(address);
        let next = match step {
            Move::Onward(least) => {
                spin = spin.max(least);
                Some(following)
            }
            Move::Jump(target) => target,
            Move::JumpIf(target) => {
                branches.push((following, calls.clone(), spin));
                target
            }
            Move::Call(target) if calls.len() < DEEPEST_CALL => {
                calls.push(following);
                target
            }
            Move::Return => calls.pop(),
            Move::Call(_) | Move::Work => None,
        };
        branches.extend(next.map(|next| (next, calls, spin)));
    }
    found
}
