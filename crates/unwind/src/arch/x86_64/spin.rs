//! Recognising a loop that can only be ended from outside.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;

use super::flow::{Window, global_pointer};
use crate::arch::findings::Spin;
use crate::code::Code;

const INSTRUCTION_BUDGET: usize = 400;
/// Unoptimised code reads an atomic through calls.
const DEEPEST_CALL: usize = 8;
const YIELD: &[u8; 7] = b"\xb8\x18\0\0\0\x0f\x05";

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
        let instruction = window.decode(address);
        let target = || match instruction.op0_kind() {
            OpKind::NearBranch64 => Some(instruction.near_branch_target()),
            _ => global_pointer(code, &instruction),
        };
        let next = match instruction.flow_control() {
            _ if instruction.mnemonic() == Mnemonic::Pause || is_yield(code, &instruction) => {
                spin = spin.max(if instruction.mnemonic() == Mnemonic::Pause { Spin::Pausing } else { Spin::Yielding });
                Some(instruction.next_ip())
            }
            FlowControl::Next => only_looks(&instruction).then(|| instruction.next_ip()),
            FlowControl::Return => calls.pop(),
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => target(),
            FlowControl::ConditionalBranch => {
                branches.push((instruction.next_ip(), calls.clone(), spin));
                target()
            }
            FlowControl::Call | FlowControl::IndirectCall if calls.len() < DEEPEST_CALL => {
                calls.push(instruction.next_ip());
                target()
            }
            _ => None,
        };
        branches.extend(next.map(|next| (next, calls, spin)));
    }
    found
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
