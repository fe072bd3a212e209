//! Following machine code, to learn a frame's shape and whether a call can have led to it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::decode::{Instruction, LENGTH};
use super::machine::{Machine, Shape};
use crate::abi::{FP, SP};
use crate::arch::findings::{self, Callee};
use crate::arch::window::Window;
use crate::code::Code;

const INSTRUCTION_BUDGET: usize = 8192;
const LONGEST_RUN: u64 = 1024;
const MOST_CALLS: usize = 256;
/// How many instructions it takes to put a function's address, or a system call's number, in a register.
const LONGEST_PREPARATION: u64 = 4;

pub type Path = findings::Path<Shape>;

#[derive(Clone, Copy)]
pub struct Call {
    pub return_address: u64,
    pub callee: Callee,
    /// Of the frame that makes it.
    pub shape: Shape,
}

/// The answers so far.
#[derive(Default)]
pub struct Memo {
    shapes: FxHashMap<u64, Option<Shape>>,
    calls: FxHashMap<u64, Arc<[Call]>>,
    run_ends: FxHashMap<u64, u64>,
}

impl Memo {
    pub fn len(&self) -> usize {
        self.shapes.len() + self.calls.len() * 16 + self.run_ends.len()
    }

    /// The shape at `pc`, by what the function does from there to its return.
    pub fn shape_by_return(&mut self, code: &dyn Code, pc: u64) -> Option<Shape> {
        *self.shapes.entry(pc).or_insert_with(|| {
            let at_return = |_, instruction, machine: &Machine| {
                (instruction == Instruction::Return).then(|| machine.first_shape()).flatten()
            };
            if let Path::Found(shape) = explore(code, pc, at_return) { Some(shape) } else { None }
        })
    }

    /// The calls of the function at `entry`, and of those that it ends by jumping to.
    pub fn calls_from(&mut self, code: &dyn Code, entry: u64) -> Arc<[Call]> {
        let find = || {
            let mut calls = Vec::new();
            explore(code, entry, |address, instruction, machine| {
                let call = |callee| {
                    let shape = after(machine, instruction);
                    Call { return_address: address.wrapping_add(LENGTH), callee, shape }
                };
                calls.extend(callee(code, instruction, machine).map(call));
                (calls.len() == MOST_CALLS).then_some(Shape::ENTRY)
            });
            calls.into()
        };
        self.calls.entry(entry).or_insert_with(find).clone()
    }

    /// The first instruction from `pc` on that branches or may change the frame. Up to it, the frame is as at `pc`.
    pub fn end_of_run(&mut self, code: &dyn Code, pc: u64) -> u64 {
        *self.run_ends.entry(pc).or_insert_with(|| {
            let (mut window, is_frames) = (Window::new(code), |register| (FP..=SP).contains(&register));
            let ends = |address: &u64| match window.decode(*address) {
                Instruction::Load(it) | Instruction::Store(it) => {
                    it.registers.into_iter().any(is_frames) || is_frames(it.base) && it.writeback != 0
                }
                Instruction::Set { to, .. }
                | Instruction::Add { to, .. }
                | Instruction::AddRegister { to, .. }
                | Instruction::Compute { to, .. } => is_frames(to),
                instruction => instruction.may_branch(),
            };
            (0..LONGEST_RUN).map(|index| pc.wrapping_add(index * LENGTH)).find(ends).unwrap_or(pc)
        })
    }
}

/// What the instruction that ends at `address` calls, if it is a call.
pub fn callee_before(code: &dyn Code, address: u64) -> Option<Callee> {
    let start = address.wrapping_sub(LENGTH);
    match Instruction::at(code, start) {
        call @ Instruction::CallTo(_) => callee(code, call, &prepared_for(code, start)),
        other => callee(code, other, &Machine::default()),
    }
}

fn callee(code: &dyn Code, instruction: Instruction, machine: &Machine) -> Option<Callee> {
    match instruction {
        Instruction::Call(target) if code.is_code(target) => Some(Callee::Direct(target)),
        Instruction::CallTo(register) => Some(Callee::Indirect(machine.target(code, register))),
        _ => None,
    }
}

/// What the few instructions just before `address` have put in registers.
pub(super) fn prepared_for(code: &dyn Code, address: u64) -> Machine {
    let earlier = (1..=LONGEST_PREPARATION).map(|count| Instruction::at(code, address.wrapping_sub(count * LENGTH)));
    let earlier: Vec<_> = earlier.take_while(|instruction| !instruction.may_branch()).collect();
    let mut machine = Machine::default();
    earlier.into_iter().rev().for_each(|instruction| machine.advance(instruction));
    machine
}

/// Follows every branch from a function's entry, through tail calls and PLT stubs, until it meets `pc`.
pub fn path_between(code: &dyn Code, entry: u64, pc: u64) -> Path {
    explore(code, entry, |address, instruction, machine| match address.wrapping_add(LENGTH) == pc {
        true if instruction.is_call() => Some(after(machine, instruction)),
        _ => (address == pc).then(|| machine.shape()),
    })
}

fn after(machine: &Machine, instruction: Instruction) -> Shape {
    let mut machine = machine.clone();
    machine.advance(instruction);
    machine.shape()
}

/// `goal` is shown each instruction with the state before it.
fn explore(code: &dyn Code, start: u64, mut goal: impl FnMut(u64, Instruction, &Machine) -> Option<Shape>) -> Path {
    let mut window = Window::new(code);
    // The depth at each instruction.
    let mut seen = FxHashMap::default();
    let (mut branches, mut cases) = (vec![(start, Machine::default())], Vec::new());
    let mut outcome = Path::Impossible;
    while let Some((mut address, mut machine)) = branches.pop().or_else(|| cases.pop()) {
        while !seen.contains_key(&address) {
            seen.insert(address, machine.depth);
            let (instruction, following) = (window.decode(address), address.wrapping_add(LENGTH));
            if seen.len() > INSTRUCTION_BUDGET {
                return Path::Unsure(None);
            } else if let Some(shape) = goal(address, instruction, &machine) {
                return Path::Found(shape);
            }
            machine.advance(instruction);
            address = match instruction {
                Instruction::Return | Instruction::Trap => break,
                // A function may end in a call that never returns.
                _ if instruction.is_call() && ends_function(code, address) => break,
                Instruction::Jump(target) => target,
                Instruction::JumpIf(target) => {
                    // Code that guards against stack clash takes a large frame in a loop.
                    machine.grows |= target < address && seen.get(&target).is_some_and(|&then| then < machine.depth);
                    branches.push((target, machine.clone()));
                    following
                }
                Instruction::JumpTo(register) => match machine.target(code, register) {
                    Some(target) => target,
                    None => {
                        if let Path::Impossible = outcome {
                            outcome = Path::Unsure(Some(machine.shape()));
                        }
                        // With a frame still open it is a switch, and no tail call.
                        if machine.depth > 0 && cases.is_empty() {
                            let blocks = blocks_around(code, address).filter(|block| !seen.contains_key(block));
                            cases.extend(blocks.map(|block| (block, machine.clone())));
                        }
                        break;
                    }
                },
                _ => following,
            };
        }
    }
    outcome
}

fn ends_function(code: &dyn Code, address: u64) -> bool {
    let following = address.wrapping_add(LENGTH);
    match code.cfi(address) {
        Some(cfi) => cfi.end == following,
        None => code.function_start(address) != code.function_start(following),
    }
}

/// The places in a function that only a jump leads to.
fn blocks_around(code: &dyn Code, address: u64) -> impl Iterator<Item = u64> {
    let extent = code.cfi(address).map_or(0..0, |cfi| cfi.start..cfi.end.saturating_sub(LENGTH));
    let mut window = Window::new(code);
    let addresses = extent.step_by(LENGTH as usize).take(INSTRUCTION_BUDGET);
    addresses.filter(move |&address| window.decode(address).ends_block()).map(|address| address + LENGTH)
}
