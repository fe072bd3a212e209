//! What a run of instructions does to a frame. Places in it are counted down from its top, which is where the stack
//! pointer stood when the function was entered.

use model::Memory;

use super::decode::{Instruction, NONE, Transfer};
use crate::abi::{FP, LR, PC, SP, WORD};
use crate::code::Code;
use crate::registers::Registers;

/// No real frame is deeper, and sums of such depths cannot overflow.
const DEEPEST: i64 = 1 << 32;
/// x0 to x18.
const CALLER_SAVED: usize = 19;

/// Where a function keeps something of its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kept {
    /// So far below the top.
    Saved(i64),
    In(usize),
    Lost,
}

/// The state of a frame at one instruction.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Bytes between the stack pointer and the top.
    pub depth: i64,
    /// The depth is only a lower bound.
    pub grows: bool,
    /// The depth that x29 points to, once it is a frame pointer.
    pub frame_pointer: Option<i64>,
    pub return_address: Kept,
    pub callers_frame_pointer: Kept,
}

impl Shape {
    /// At a function's first instruction.
    pub const ENTRY: Self = Self {
        depth: 0,
        grows: false,
        frame_pointer: None,
        return_address: Kept::In(LR),
        callers_frame_pointer: Kept::In(FP),
    };

    pub fn caller_at(&self, top: u64, registers: &Registers, stack: &dyn Memory) -> Option<Registers> {
        let value = |kept| match kept {
            Kept::Saved(depth) => stack.u64(top.wrapping_add_signed(-depth)),
            Kept::In(register) => registers.get(register),
            Kept::Lost => None,
        };
        let mut caller: Registers = [(PC, value(self.return_address)?), (SP, top)].into_iter().collect();
        caller.set(FP, value(self.callers_frame_pointer));
        Some(caller)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    Unknown,
    Number(u64),
    /// What a global holds. It is read only if it is jumped to.
    WordAt(u64),
    /// The address at this depth.
    Stack(i64),
    /// What the stack held at this depth before the run began.
    Found(i64),
    /// What this register held then.
    First(usize),
}

#[derive(Clone)]
pub struct Machine {
    values: [Value; SP],
    pub depth: i64,
    pub grows: bool,
    /// The depths at which the first x29 and x30 were stored.
    saved: [Option<i64>; 2],
}

impl Default for Machine {
    fn default() -> Self {
        Self { values: std::array::from_fn(Value::First), depth: 0, grows: false, saved: [None; 2] }
    }
}

impl Machine {
    /// Of a run that began at a function's entry.
    pub fn shape(&self) -> Shape {
        let kept = |register: usize| {
            let holder = || self.values.iter().rposition(|&value| value == Value::First(register)).map(Kept::In);
            self.saved[register - FP].map(Kept::Saved).or_else(holder).unwrap_or(Kept::Lost)
        };
        Shape {
            depth: self.depth,
            grows: self.grows,
            frame_pointer: if let Value::Stack(depth) = self.values[FP] { Some(depth) } else { None },
            return_address: kept(LR),
            callers_frame_pointer: kept(FP),
        }
    }

    /// Of a run that has come to a return: the shape where it began.
    pub fn first_shape(&self) -> Option<Shape> {
        let kept = |register: usize| match self.values[register] {
            Value::First(first) => Kept::In(first),
            Value::Found(depth) => Kept::Saved(depth - self.depth),
            _ => Kept::Lost,
        };
        let (return_address, callers_frame_pointer) = (kept(LR), kept(FP));
        let shape = Shape { depth: -self.depth, return_address, callers_frame_pointer, ..Shape::ENTRY };
        (!self.grows && shape.depth >= 0 && return_address != Kept::Lost).then_some(shape)
    }

    pub fn number(&self, register: usize) -> Option<u64> {
        if let Value::Number(number) = self.get(register) { Some(number) } else { None }
    }

    /// Where a jump to the register leads.
    pub fn target(&self, code: &dyn Code, register: usize) -> Option<u64> {
        let target = match self.get(register) {
            Value::WordAt(address) => code.pointer_at(address),
            _ => self.number(register),
        };
        target.filter(|&target| code.is_code(target))
    }

    pub fn advance(&mut self, instruction: Instruction) {
        match instruction {
            Instruction::Call(_) | Instruction::CallTo(_) => {
                self.values[..CALLER_SAVED].fill(Value::Unknown);
                self.values[LR] = Value::Unknown;
            }
            Instruction::SystemCall => self.values[0] = Value::Unknown,
            Instruction::Set { to, value } => self.set(to, Value::Number(value)),
            Instruction::Add { to, from, amount } => self.add(to, from, Some(amount)),
            Instruction::AddRegister { to, from, other, sign } => {
                self.add(to, from, self.number(other).map(|number| (number as i64).wrapping_mul(sign)));
            }
            Instruction::Compute { to, .. } | Instruction::TryLock { to } => self.set(to, Value::Unknown),
            Instruction::Load(transfer) => self.transfer(transfer, Self::load),
            Instruction::Store(transfer) => self.transfer(transfer, Self::store),
            _ => {}
        }
    }

    fn get(&self, register: usize) -> Value {
        match register {
            SP if !self.grows => Value::Stack(self.depth),
            _ => self.values.get(register).copied().unwrap_or(Value::Unknown),
        }
    }

    fn set(&mut self, register: usize, value: Value) {
        match (register, value) {
            (NONE, _) => {}
            (SP, Value::Stack(depth)) => {
                // What an epilogue has given up is no longer there.
                let has_risen = depth < self.depth;
                self.saved = self.saved.map(|slot| slot.filter(|&slot| !has_risen || slot <= depth));
                (self.depth, self.grows) = (depth, false);
            }
            (SP, _) => self.grows = true,
            _ => self.values[register] = value,
        }
    }

    fn add(&mut self, to: usize, from: usize, amount: Option<i64>) {
        self.set(to, amount.map_or(Value::Unknown, |amount| self.get(from).plus(amount)));
    }

    fn transfer(&mut self, transfer: Transfer, with: fn(&mut Self, usize, Value)) {
        let start = transfer.offset.filter(|_| transfer.is_words).map(|offset| self.get(transfer.base).plus(offset));
        for (register, offset) in transfer.registers.into_iter().zip([0, WORD as i64]) {
            with(self, register, start.map_or(Value::Unknown, |start| start.plus(offset)));
        }
        if transfer.writeback != 0 {
            self.add(transfer.base, transfer.base, Some(transfer.writeback));
        }
    }

    fn load(&mut self, register: usize, address: Value) {
        let saved = |depth| self.saved.iter().position(|&slot| slot == Some(depth));
        let value = match address {
            Value::Number(address) => Value::WordAt(address),
            Value::Stack(depth) => saved(depth).map_or(Value::Found(depth), |index| Value::First(FP + index)),
            _ => Value::Unknown,
        };
        self.set(register, value);
    }

    fn store(&mut self, register: usize, address: Value) {
        if let (Value::First(first @ (FP | LR)), Value::Stack(depth)) = (self.get(register), address) {
            self.saved[first - FP].get_or_insert(depth);
        }
    }
}

impl Value {
    fn plus(self, amount: i64) -> Self {
        match self {
            _ if amount == 0 => self,
            Self::Number(number) => Self::Number(number.wrapping_add_signed(amount)),
            Self::Stack(depth) if (-DEEPEST..DEEPEST).contains(&depth.saturating_sub(amount)) => {
                Self::Stack(depth - amount)
            }
            _ => Self::Unknown,
        }
    }
}
