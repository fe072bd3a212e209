//! Recognising a loop that can only be ended from outside.

use rustc_hash::FxHashSet;

use super::decode::{Instruction, LENGTH, Window};
use super::flow::prepared_for;
use crate::abi::{FP, SP};
use crate::arch::findings::Spin;
use crate::code::Code;

const INSTRUCTION_BUDGET: usize = 600;
/// Unoptimised code reads an atomic through calls, and GCC makes a call of every atomic operation.
const DEEPEST_CALL: usize = 8;
const SYSCALL_NUMBER: usize = 8;
const SCHED_YIELD: u64 = 124;

/// Whether execution can come back to `pc` without storing a result. `returns` are the callers, innermost first.
pub fn spin_at(code: &dyn Code, pc: u64, returns: &[u64]) -> Option<Spin> {
    let start: Vec<u64> = returns.iter().take(DEEPEST_CALL / 2).rev().copied().collect();
    let mut window = Window::new(code);
    let mut seen = FxHashSet::default();
    let mut branches = vec![(pc, start.clone(), Spin::Plain)];
    let mut found = None;
    while let Some((address, mut calls, mut spin)) = branches.pop() {
        if !seen.is_empty() && address == pc && calls == start {
            found = found.max(Some(spin));
            continue;
        } else if seen.len() == INSTRUCTION_BUDGET || !seen.insert((address, calls.clone(), spin as u8)) {
            continue;
        }
        let (instruction, following) = (window.decode(address), address.wrapping_add(LENGTH));
        if instruction.is_call() {
            calls.push(following);
        }
        let next = match instruction {
            _ if calls.len() > DEEPEST_CALL => None,
            Instruction::Pause => {
                spin = spin.max(Spin::Pausing);
                Some(following)
            }
            Instruction::SystemCall if prepared_for(code, address).number(SYSCALL_NUMBER) == Some(SCHED_YIELD) => {
                spin = Spin::Yielding;
                Some(following)
            }
            Instruction::Return => calls.pop(),
            Instruction::Jump(target) | Instruction::Call(target) => Some(target),
            Instruction::JumpTo(register) | Instruction::CallTo(register) => {
                prepared_for(code, address).target(code, register)
            }
            Instruction::JumpIf(target) => {
                branches.push((following, calls.clone(), spin));
                Some(target)
            }
            _ => only_looks(instruction).then_some(following),
        };
        branches.extend(next.map(|next| (next, calls, spin)));
    }
    found
}

/// Whether it changes no more than general registers, the thread's own variables, or a lock that it tries to take.
fn only_looks(instruction: Instruction) -> bool {
    use Instruction::*;
    match instruction {
        Nothing | Set { .. } | Add { .. } | AddRegister { .. } | TryLock { .. } => true,
        Compute { is_simple, .. } => is_simple,
        Load(transfer) => !transfer.is_vector,
        Store(transfer) => !transfer.is_vector && matches!(transfer.base, SP | FP),
        _ => false,
    }
}
