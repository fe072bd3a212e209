//! Recognising a loop that can only be ended from outside.

use super::decode::{Instruction, LENGTH};
use super::flow::prepared_for;
use crate::abi::{FP, SP};
use crate::arch::findings::Spin;
use crate::arch::spin_search::{Move, search};
use crate::arch::window::Window;
use crate::code::Code;

const INSTRUCTION_BUDGET: usize = 600;
const SYSCALL_NUMBER: usize = 8;
const SCHED_YIELD: u64 = 124;

/// Whether execution can come back to `pc` without storing a result. `returns` are the callers, innermost first.
pub fn spin_at(code: &dyn Code, pc: u64, returns: &[u64]) -> Option<Spin> {
    let mut window = Window::new(code);
    search(pc, returns, INSTRUCTION_BUDGET, |address| {
        (move_of(code, window.decode(address), address), address.wrapping_add(LENGTH))
    })
}

fn move_of(code: &dyn Code, instruction: Instruction, address: u64) -> Move {
    let target_in = |register| prepared_for(code, address).target(code, register);
    match instruction {
        Instruction::Pause => Move::Onward(Spin::Pausing),
        Instruction::SystemCall if prepared_for(code, address).number(SYSCALL_NUMBER) == Some(SCHED_YIELD) => {
            Move::Onward(Spin::Yielding)
        }
        Instruction::Return => Move::Return,
        Instruction::Jump(target) => Move::Jump(Some(target)),
        Instruction::JumpTo(register) => Move::Jump(target_in(register)),
        Instruction::JumpIf(target) => Move::JumpIf(Some(target)),
        Instruction::Call(target) => Move::Call(Some(target)),
        Instruction::CallTo(register) => Move::Call(target_in(register)),
        _ if only_looks(instruction) => Move::Onward(Spin::Plain),
        _ => Move::Work,
    }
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
