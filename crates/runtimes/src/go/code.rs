//! A program's instructions, decoded once each.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::arch::{self, Flow, Instruction};
use super::names::never_returns;
use super::program::Program;

const LONGEST_FUNCTION: usize = 1 << 16;

pub struct Code<'a> {
    pub program: &'a Program<'a>,
    decoded: FxHashMap<u64, Rc<Instruction>>,
    callees: FxHashMap<u64, (&'a str, u64)>,
}

impl<'a> Code<'a> {
    pub fn new(program: &'a Program<'a>) -> Self {
        Self { program, decoded: FxHashMap::default(), callees: FxHashMap::default() }
    }

    pub fn at(&mut self, pc: u64) -> Rc<Instruction> {
        let bytes = || self.program.binary.elf.loaded_bytes(pc.wrapping_sub(self.program.bias)).unwrap_or_default();
        self.decoded.entry(pc).or_insert_with(|| arch::decode(bytes(), pc).into()).clone()
    }

    /// The name and the length of the function at an address.
    pub fn callee(&mut self, address: u64) -> (&'a str, u64) {
        let length = || self.program.function_at(address).map_or(0, |function| function.end - function.entry);
        *self.callees.entry(address).or_insert_with(|| (self.program.name_at(address), length()))
    }

    /// Every function and variable that a function names, in the part of it that can follow `pc`.
    pub fn mentions_after(&mut self, pc: u64) -> Option<Vec<u64>> {
        let extent = self.program.extent(&self.program.function_at(pc)?);
        let (mut pending, mut seen, mut found) = (vec![pc], FxHashSet::default(), Vec::new());
        let mut takes_all = false;
        while let Some(pc) = pending.pop() {
            if !extent.contains(&pc) || !seen.insert((pc, takes_all)) {
                continue;
            } else if seen.len() > LONGEST_FUNCTION {
                return None;
            }
            let instruction = self.at(pc);
            let (target, goes_on) = match instruction.flow {
                Flow::Next => (None, true),
                Flow::Call(callee) => {
                    let callee = callee.as_constant();
                    (callee, callee.is_none_or(|at| !never_returns(self.callee(at).0)))
                }
                Flow::Branch(target) => (Some(target), true),
                Flow::Jump(target) if target.as_constant().is_some() => (target.as_constant(), false),
                // A table of jumps may lead anywhere in the function.
                Flow::Jump(_) => {
                    takes_all = true;
                    (Some(extent.start), false)
                }
                Flow::Return | Flow::Trap => (None, false),
            };
            let is_call = matches!(instruction.flow, Flow::Call(_));
            found.extend(instruction.mentions.into_iter().chain(target.filter(|at| is_call || !extent.contains(at))));
            pending.extend(target.filter(|_| !is_call));
            pending.extend((goes_on || takes_all).then_some(pc.wrapping_add(instruction.length)));
        }
        Some(found)
    }
}
