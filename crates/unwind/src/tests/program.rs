//! A program of functions of one size.

use std::sync::Arc;

use model::{Memory, MemoryCopy};

use crate::{Cfi, CfiSection, CfiTable, Code, Registers, RuntimeFrame, Unwinder, Walk, abi};

pub const TEXT: u64 = 0x1000;
pub const STACK: u64 = 0x7000_0000;
pub const FUNCTION_SIZE: u64 = 0x40;

pub const CFA_OFFSET: u8 = 0x0e;
pub const CFA_IS: u8 = 0x0c;
pub const CFA_EXPRESSION: u8 = 0x0f;

/// The CFA is rsp + 8, with the return address just below it.
#[cfg(target_arch = "x86_64")]
const AT_ENTRY: &[u8] = &[16, CFA_IS, 7, 8, 0x90, 1];
/// The CFA is sp, and the return address is in x30.
#[cfg(target_arch = "aarch64")]
const AT_ENTRY: &[u8] = &[30, CFA_IS, 31, 0];
const TRAP: u8 = if abi::CALLS_PUSH { 0xcc } else { 0 };

/// Each function has its own call frame instructions or none.
pub struct Program {
    text: Vec<u8>,
    table: CfiTable,
}

impl Program {
    pub fn new(mut text: Vec<u8>, functions: &[Option<Vec<u8>>]) -> Self {
        text.resize(functions.len() * FUNCTION_SIZE as usize, TRAP);
        let entry = |body: Vec<u8>| [(body.len() as u32).to_le_bytes().to_vec(), body].concat();
        let mut bytes = entry([&[0xff, 0xff, 0xff, 0xff, 1, 0, 1, 0x78], AT_ENTRY].concat());
        for (index, instructions) in functions.iter().enumerate() {
            let range = [start(index), FUNCTION_SIZE].map(u64::to_le_bytes).concat();
            bytes.extend(
                instructions.iter().flat_map(|instructions| entry([&[0; 4], &range[..], instructions].concat())),
            );
        }
        Self {
            text,
            table: CfiTable::debug_frame(CfiSection { range: 0..bytes.len(), file: Arc::new(bytes), address: 0 }),
        }
    }

    pub fn walk(&self, registers: impl IntoIterator<Item = (usize, u64)>, stack: &[u64]) -> Walk {
        let bytes: Vec<_> = stack.iter().flat_map(|word| word.to_le_bytes()).collect();
        let registers = [(abi::PC, start(0) + 1), (abi::SP, STACK)].into_iter().chain(registers).collect::<Registers>();
        Unwinder::default().walk(self, &registers, &MemoryCopy { start: STACK, bytes: &bytes })
    }
}

pub fn start(function: usize) -> u64 {
    TEXT + function as u64 * FUNCTION_SIZE
}

impl Code for Program {
    fn is_code(&self, address: u64) -> bool {
        address.wrapping_sub(TEXT) < self.text.len() as u64
    }

    fn is_generated(&self, _: u64) -> bool {
        false
    }

    fn instructions(&self, address: u64, buffer: &mut [u8]) -> usize {
        MemoryCopy { start: TEXT, bytes: &self.text }.read(address, buffer)
    }

    fn pointer_at(&self, _: u64) -> Option<u64> {
        None
    }

    fn cfi(&self, address: u64) -> Option<Cfi> {
        self.table.lookup(address, 0)
    }

    fn runtime_frame(&self, _: u64) -> Option<RuntimeFrame> {
        None
    }

    fn function_start(&self, address: u64) -> Option<u64> {
        self.is_code(address).then_some(address - address % FUNCTION_SIZE)
    }

    fn entry_point(&self, _: u64) -> Option<u64> {
        None
    }
}

pub fn pcs(walk: &Walk) -> Vec<u64> {
    walk.frames.iter().map(|frame| frame.pc).skip(1).collect()
}
