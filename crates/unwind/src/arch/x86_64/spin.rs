//! Recognising a loop that can only be ended from outside.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::flow::global_pointer;
use crate::arch::findings::Spin;
use crate::arch::spin_search::{Move, search};
use crate::arch::window::Window;
use crate::code::Code;

const INSTRUCTION_BUDGET: usize = 400;
const YIELD: &[u8; 7] = b"\xb8\x18\0\0\0\x0f\x05";

/// Whether execution can come back to `pc` without storing a result. `returns` are the callers, innermost first.
pub fn spin_at(code: &dyn Code, pc: u64, returns: &[u64]) -> Option<Spin> {
    let mut window = Window::new(code);
    search(pc, returns, INSTRUCTION_BUDGET, |address| {
        let instruction = window.decode(address);
        (move_of(code, &instruction), instruction.next_ip())
    })
}

fn move_of(code: &dyn Code, instruction: &Instruction) -> Move {
    let target = || match instruction.op0_kind() {
        OpKind::NearBranch64 => Some(instruction.near_branch_target()),
        _ => global_pointer(code, instruction),
    };
    match instruction.flow_control() {
        _ if instruction.mnemonic() == Mnemonic::Pause => Move::Onward(Spin::Pausing),
        _ if is_yield(code, instruction) => Move::Onward(Spin::Yielding),
        FlowControl::Next if only_looks(instruction) => Move::Onward(Spin::Plain),
        FlowControl::Return => Move::Return,
        FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => Move::Jump(target()),
        FlowControl::ConditionalBranch => Move::JumpIf(target()),
        FlowControl::Call | FlowControl::IndirectCall => Move::Call(target()),
        _ => Move::Work,
    }
}

fn is_yield(code: &dyn Code, instruction: &Instruction) -> bool {
    let mut bytes = [0; YIELD.len()];
    instruction.mnemonic() == Mnemonic::Syscall
        && code.instructions(instruction.next_ip().wrapping_sub(YIELD.len() as u64), &mut bytes) == YIELD.len()
        && bytes == *YIELD
}

/// Whether it changes no more than general registers, the thread's own variables, or a lock that it tries to take.
fn only_looks(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let stores = instruction.op0_kind() == OpKind::Memory;
    let is_local = matches!(instruction.memory_base(), Register::RSP | Register::RBP);
    match instruction.mnemonic() {
        Cmp | Test | Bt | Bts | Xchg | Cmpxchg | Nop | Endbr64 | Push | Pop | Leave | Lfence | Mfence | Rdtsc => true,
        Mov | Sete | Setne | Seta | Setae | Setb | Setbe | Setg | Setge | Setl | Setle => !stores || is_local,
        Movzx | Movsx | Movsxd | Cdqe | Lea | And | Or | Xor | Not | Neg | Add | Sub | Inc | Dec | Shl | Shr | Sar => {
            !stores
        }
        _ => false,
    }
}
