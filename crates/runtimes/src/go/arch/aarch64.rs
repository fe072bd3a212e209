//! arm64. Register 31 is the stack pointer; an instruction that means zero by it is decoded so.

use model::Memory;

use super::instruction::{Address, Effect, Flow, Instruction, Position, Value};

pub const SP: u8 = 31;
pub const CLOSURE: u8 = 26;
pub const ARGUMENTS: [u8; 2] = [0, 1];
/// What a write barrier returns its buffer in.
pub const BARRIER_RESULT: u8 = 25;
/// The first release that passes arguments in registers. Before it they lie this far above the caller's stack pointer.
pub const FIRST_WITH_REGISTERS: u32 = 18;
pub const STACK_ARGUMENTS: u64 = 8;
pub const PUSHED_BY_CALL: u64 = 0;

/// A frame keeps the link register in its lowest word. An injected call has the interrupted one's above it.
pub fn caller(at: Position, size: u64, is_injected: bool, stack: &dyn Memory) -> Option<Position> {
    let (pc, sp) = (if size > 0 { stack.u64(at.sp)? } else { at.link }, at.sp.checked_add(size)?);
    Some(if is_injected {
        Position { pc, sp: sp.checked_add(16)?, link: stack.u64(sp)? }
    } else {
        Position { pc, sp, link: 0 }
    })
}

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn bits(self, low: u32, count: u32) -> u64 {
        u64::from(self.0 >> low) & ((1 << count) - 1)
    }

    fn signed(self, low: u32, count: u32) -> u64 {
        ((self.bits(low, count) << (64 - count)) as i64 >> (64 - count)) as u64
    }

    fn register(self, low: u32) -> u8 {
        self.bits(low, 5) as u8
    }

    fn source(self, low: u32) -> Value {
        if self.register(low) == SP { Value::constant(0) } else { Value::register(self.register(low)) }
    }

    /// Nothing where the result is thrown away.
    fn set(self, low: u32, value: Value) -> Option<Effect> {
        (self.register(low) != SP).then_some(Effect::Set(self.register(low), value))
    }

    fn flow(self, pc: u64) -> Flow {
        let relative = |low, count| pc.wrapping_add(self.signed(low, count) << 2);
        match () {
            _ if self.is(0xfc00_0000, 0x9400_0000) => Flow::Call(Value::constant(relative(0, 26))),
            _ if self.is(0xfc00_0000, 0x1400_0000) => Flow::Jump(Value::constant(relative(0, 26))),
            _ if self.is(0xff00_0010, 0x5400_0000) || self.is(0x7e00_0000, 0x3400_0000) => {
                Flow::Branch(relative(5, 19))
            }
            _ if self.is(0x7e00_0000, 0x3600_0000) => Flow::Branch(relative(5, 14)),
            _ if self.is(0xffff_fc1f, 0xd63f_0000) => Flow::Call(self.source(5)),
            _ if self.is(0xffff_fc1f, 0xd61f_0000) => Flow::Jump(self.source(5)),
            _ if self.is(0xffff_fc1f, 0xd65f_0000) => Flow::Return,
            _ if self.is(0xffff_0000, 0) || self.is(0xffe0_001f, 0xd420_0000) => Flow::Trap,
            _ => Flow::Next,
        }
    }

    /// Loads and stores of one or two whole registers, which may move their base.
    fn transfer(self) -> Option<Vec<Effect>> {
        let (offset, registers, mode): (_, &[u32], _) = match () {
            _ if self.is(0xff80_0000, 0xf900_0000) => (self.bits(10, 12) << 3, &[0], 0),
            _ if self.is(0xffa0_0000, 0xf800_0000) => (self.signed(12, 9), &[0], self.bits(10, 2)),
            _ if self.is(0xfe00_0000, 0xa800_0000) => (self.signed(15, 7) << 3, &[0, 10], self.bits(23, 2)),
            _ => return None,
        };
        let (base, first) = (self.register(5), if mode == 1 { 0 } else { offset });
        let one = |(index, &low): (usize, &u32)| {
            let slot = Address::from(base, first.wrapping_add(8 * index as u64));
            if self.bits(22, 1) == 1 {
                self.set(low, Value::Load(slot))
            } else {
                Some(Effect::Store(slot, self.source(low)))
            }
        };
        let moved = (mode & 1 == 1).then_some(Effect::Set(base, Value::Sum(Address::from(base, offset))));
        Some(registers.iter().enumerate().filter_map(one).chain(moved).collect())
    }

    fn page(self, pc: u64) -> Option<u64> {
        self.is(0x9f00_0000, 0x9000_0000)
            .then(|| (pc & !0xfff).wrapping_add((self.signed(5, 19) << 2 | self.bits(29, 2)) << 12))
    }

    fn effects(self, pc: u64) -> Vec<Effect> {
        let shifted = self.bits(5, 16) << (16 * self.bits(21, 2));
        let value = match () {
            _ if self.is(0xbf80_0000, 0x9100_0000) => {
                let amount = self.bits(10, 12) << (12 * self.bits(22, 1));
                let amount = if self.bits(30, 1) == 1 { amount.wrapping_neg() } else { amount };
                return vec![Effect::Set(self.register(0), Value::Sum(Address::from(self.register(5), amount)))];
            }
            _ if self.is(0xffe0_ffe0, 0xaa00_03e0) => self.source(16),
            _ if self.is(0xff80_0000, 0xd280_0000) => Value::constant(shifted),
            _ if self.is(0xff80_0000, 0x9280_0000) => Value::constant(!shifted),
            _ if self.is(0xffe0_f000, 0x8b00_0000) && self.register(5) != SP && self.register(16) != SP => {
                let index = Some((self.register(16), 1 << self.bits(10, 2)));
                Value::Sum(Address { index, ..Address::from(self.register(5), 0) })
            }
            // Narrower stores.
            _ if self.is(0x3bc0_0000, 0x3900_0000) => return Vec::new(),
            _ => self.page(pc).map_or(Value::Unknown, Value::constant),
        };
        self.transfer().unwrap_or_else(|| Vec::from_iter(self.set(0, value)))
    }
}

pub fn decode(code: &[u8], pc: u64) -> Instruction {
    let word = |index: usize| Word(code.as_chunks().0.get(index).copied().map_or(0, u32::from_le_bytes));
    let (it, next, flow) = (word(0), word(1), word(0).flow(pc));
    // The instruction after the one that names a page adds to it, loads from it or stores to it.
    let scale = if next.is(0x3b00_0000, 0x3900_0000) { next.bits(30, 2) } else { 0 };
    let mentions = it.page(pc).map(|page| page.wrapping_add(next.bits(10, 12) << scale));
    Instruction { length: 4, effects: if flow == Flow::Next { it.effects(pc) } else { Vec::new() }, flow, mentions }
}
