//! One frame's registers. An unknown register is never zero.

use crate::abi;

#[derive(Clone, Copy, Debug)]
pub struct Registers {
    values: [u64; abi::NAMES.len()],
    known: u64,
}

impl Default for Registers {
    fn default() -> Self {
        Self { values: [0; abi::NAMES.len()], known: 0 }
    }
}

impl Registers {
    pub fn pc(&self) -> Option<u64> {
        self.get(abi::PC)
    }

    pub fn sp(&self) -> Option<u64> {
        self.get(abi::SP)
    }

    pub fn fp(&self) -> Option<u64> {
        self.get(abi::FP)
    }

    /// Of a caller that is known by its frame record alone.
    pub fn of_frame(pc: u64, sp: u64, fp: u64) -> Self {
        [(abi::PC, pc), (abi::SP, sp), (abi::FP, fp)].into_iter().collect()
    }

    /// Whether every register that a caller can rely on is known.
    pub fn is_full(&self) -> bool {
        self.known & abi::CALLEE_SAVED == abi::CALLEE_SAVED
    }

    /// By DWARF number.
    pub fn get(&self, register: usize) -> Option<u64> {
        self.values.get(register).copied().filter(|_| self.known >> register & 1 == 1)
    }

    /// Those that are known, in order of their numbers.
    pub fn values(&self) -> impl Iterator<Item = u64> {
        (0..self.values.len()).filter_map(|register| self.get(register))
    }

    pub(crate) fn set(&mut self, register: usize, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(register) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << register) | u64::from(value.is_some()) << register;
        }
    }

    /// What a caller still has when nothing says otherwise.
    pub fn callee_saved(&self) -> Self {
        Self { values: self.values, known: self.known & abi::CALLEE_SAVED }
    }
}

/// From pairs of a DWARF number and a value. Numbers that a walk has no use for are dropped.
impl FromIterator<(usize, u64)> for Registers {
    fn from_iter<I: IntoIterator<Item = (usize, u64)>>(pairs: I) -> Self {
        let mut registers = Self::default();
        pairs.into_iter().for_each(|(register, value)| registers.set(register, Some(value)));
        registers
    }
}
