//! A64 instructions, as far as they bear on a frame or on a loop. The classes are those of the Arm Architecture
//! Reference Manual, section C4.1.

use crate::abi::SP;
use crate::arch::window::Window;
use crate::code::Code;

pub const LENGTH: u64 = 4;
/// Stands for the zero register, and for an operand that is not a whole general register.
pub const NONE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    Jump(u64),
    JumpIf(u64),
    JumpTo(usize),
    Call(u64),
    CallTo(usize),
    Return,
    /// Also what could not be read.
    Trap,
    SystemCall,
    /// `yield`, `wfe`, or the `isb` that spin loops use for its delay.
    Pause,
    /// A hint, a barrier or a comparison. Signing a return address is one, since it stays the same address.
    Nothing,
    Set {
        to: usize,
        value: u64,
    },
    Add {
        to: usize,
        from: usize,
        amount: i64,
    },
    AddRegister {
        to: usize,
        from: usize,
        other: usize,
        sign: i64,
    },
    /// Any other result in a general register. Counting and comparing need only the simple kinds.
    Compute {
        to: usize,
        is_simple: bool,
    },
    Load(Transfer),
    Store(Transfer),
    /// An exclusive store, or an atomic operation of a kind that takes locks.
    TryLock {
        to: usize,
    },
    Vector,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub registers: [usize; 2],
    /// Each register is moved whole, to or from eight bytes.
    pub is_words: bool,
    pub is_vector: bool,
    pub base: usize,
    /// Absent where another register gives it.
    pub offset: Option<i64>,
    /// What is added to the base.
    pub writeback: i64,
}

impl Instruction {
    pub fn at(code: &dyn Code, address: u64) -> Self {
        let mut bytes = [0; LENGTH as usize];
        let is_read = address.is_multiple_of(LENGTH) && code.instructions(address, &mut bytes) == bytes.len();
        if is_read { decode(Word(u32::from_le_bytes(bytes)), address) } else { Self::Trap }
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::Call(_) | Self::CallTo(_))
    }

    /// Whether the next instruction is reached only from elsewhere.
    pub fn ends_block(self) -> bool {
        matches!(self, Self::Jump(_) | Self::JumpTo(_) | Self::Return | Self::Trap)
    }

    pub fn may_branch(self) -> bool {
        self.ends_block() || self.is_call() || matches!(self, Self::JumpIf(_))
    }
}

impl Window<'_> {
    pub fn decode(&mut self, address: u64) -> Instruction {
        let bytes = self.bytes_at(address, LENGTH).first_chunk().filter(|_| address.is_multiple_of(LENGTH));
        bytes.map_or(Instruction::Trap, |bytes| decode(Word(u32::from_le_bytes(*bytes)), address))
    }
}

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    fn bit(self, position: u32) -> bool {
        self.bits(position, 1) == 1
    }

    fn bits(self, low: u32, count: u32) -> u32 {
        self.0 >> low & ((1 << count) - 1)
    }

    fn signed(self, low: u32, count: u32) -> i64 {
        ((self.0 << (32 - low - count)) as i32 >> (32 - count)).into()
    }

    /// A field in which 31 is the stack pointer.
    fn or_sp(self, low: u32) -> usize {
        self.bits(low, 5) as usize
    }

    /// One in which it is the zero register.
    fn or_zero(self, low: u32) -> usize {
        if self.or_sp(low) == SP { NONE } else { self.or_sp(low) }
    }

    /// Where an addition puts its result. One that sets the flags cannot write to the stack pointer.
    fn sum(self) -> usize {
        if self.bit(29) { self.or_zero(0) } else { self.or_sp(0) }
    }

    fn sign(self) -> i64 {
        if self.bit(30) { -1 } else { 1 }
    }
}

fn decode(word: Word, address: u64) -> Instruction {
    match word.bits(25, 4) {
        0b0000 if word.0 >> 16 == 0 => Instruction::Trap,
        // `addvl` and `addpl`, which take room for scalable vectors.
        0b0010 if word.is(0xffa0_f800, 0x0420_5000) => Instruction::Compute { to: word.or_sp(0), is_simple: false },
        0b1000 | 0b1001 => with_immediate(word, address),
        0b1010 | 0b1011 => control(word, address),
        0b0101 | 0b1101 => with_registers(word),
        0b0100 | 0b0110 | 0b1100 | 0b1110 => memory(word),
        _ => Instruction::Vector,
    }
}

fn with_immediate(word: Word, address: u64) -> Instruction {
    let simple = |to| Instruction::Compute { to, is_simple: true };
    match word.bits(23, 3) {
        0 | 1 => {
            let distance = word.signed(5, 19) << 2 | i64::from(word.bits(29, 2));
            let (base, distance) = if word.bit(31) { (address & !0xfff, distance << 12) } else { (address, distance) };
            Instruction::Set { to: word.or_zero(0), value: base.wrapping_add_signed(distance) }
        }
        2 if word.bit(31) => {
            let amount = word.sign() * (i64::from(word.bits(10, 12)) << (12 * word.bits(22, 1)));
            Instruction::Add { to: word.sum(), from: word.or_sp(5), amount }
        }
        2 => simple(word.sum()),
        4 if word.bits(29, 2) != 3 => simple(word.or_sp(0)),
        5 if word.bits(29, 2) == 2 => {
            Instruction::Set { to: word.or_zero(0), value: u64::from(word.bits(5, 16)) << (16 * word.bits(21, 2)) }
        }
        _ => simple(word.or_zero(0)),
    }
}

fn with_registers(word: Word) -> Instruction {
    let (to, other) = (word.or_zero(0), word.or_zero(16));
    match () {
        _ if word.is(0xffe0_ffe0, 0xaa00_03e0) => Instruction::Add { to, from: other, amount: 0 },
        _ if word.is(0x9fe0_fc00, 0x8b20_6000) => {
            Instruction::AddRegister { to: word.sum(), from: word.or_sp(5), other, sign: word.sign() }
        }
        _ if word.is(0x1f20_0000, 0x0b20_0000) => Instruction::Compute { to: word.sum(), is_simple: true },
        _ if word.is(0x1fe0_0000, 0x1a40_0000) => Instruction::Nothing,
        // Of the class with one source or two, only the shifts.
        _ if word.is(0x1fe0_0000, 0x1ac0_0000) => {
            Instruction::Compute { to, is_simple: word.is(0x4000_f000, 0x0000_2000) }
        }
        _ => Instruction::Compute { to, is_simple: !word.is(0x1f00_0000, 0x1b00_0000) },
    }
}

fn control(word: Word, address: u64) -> Instruction {
    let target = |low, count| address.wrapping_add_signed(word.signed(low, count) << 2);
    match () {
        _ if word.is(0xfc00_0000, 0x1400_0000) => Instruction::Jump(target(0, 26)),
        _ if word.is(0xfc00_0000, 0x9400_0000) => Instruction::Call(target(0, 26)),
        _ if word.is(0x7e00_0000, 0x3400_0000) || word.is(0xff00_0000, 0x5400_0000) => {
            Instruction::JumpIf(target(5, 19))
        }
        _ if word.is(0x7e00_0000, 0x3600_0000) => Instruction::JumpIf(target(5, 14)),
        _ if word.is(0xffe0_001f, 0xd400_0001) => Instruction::SystemCall,
        _ if word.is(0xfee0_0000, 0xd600_0000) => Instruction::JumpTo(word.or_zero(5)),
        _ if word.is(0xfee0_0000, 0xd620_0000) => Instruction::CallTo(word.or_zero(5)),
        _ if word.is(0xffe0_0000, 0xd640_0000) => Instruction::Return,
        _ if matches!(word.0, 0xd503_203f | 0xd503_205f | 0xd503_3fdf) => Instruction::Pause,
        _ if word.is(0xffe0_0000, 0xd520_0000) => Instruction::Compute { to: word.or_zero(0), is_simple: true },
        _ if word.is(0xffff_e000, 0xd503_2000) => Instruction::Nothing,
        // Such as `dc zva`, which clears memory.
        _ if word.is(0xffc0_0000, 0xd500_0000) => Instruction::Vector,
        _ => Instruction::Trap,
    }
}

fn memory(word: Word) -> Instruction {
    let (size, is_vector, operation) = (word.bits(30, 2), word.bit(26), word.bits(22, 2));
    let register = |low| if is_vector { NONE } else { word.or_zero(low) };
    let single = Transfer {
        registers: [register(0), NONE],
        is_words: size == 3,
        is_vector,
        base: word.or_sp(5),
        offset: None,
        writeback: 0,
    };
    let directed = |is_load, transfer| if is_load { Instruction::Load(transfer) } else { Instruction::Store(transfer) };
    // The two bits that say when the base moves have the same meaning for one register and for a pair.
    let indexed = |mode, amount| match mode {
        1 => (Some(0), amount),
        3 => (Some(amount), amount),
        _ => (Some(amount), 0),
    };
    let is_load = if is_vector { word.bit(22) } else { operation != 0 };
    match (word.bits(28, 2), word.bit(24)) {
        (0, _) if is_vector && word.bit(23) && single.base == SP => Instruction::Compute { to: SP, is_simple: false },
        (0, _) if is_vector => Instruction::Vector,
        (0, _) if word.bit(21) && word.bit(23) || !word.bit(22) && !word.bit(23) => {
            Instruction::TryLock { to: word.or_zero(16) }
        }
        (0, _) => directed(word.bit(22), single),
        (1, false) => Instruction::Compute { to: register(0), is_simple: !is_vector },
        (1, true) => directed(is_load, single),
        (2, _) => {
            let scale = 2 + if is_vector { size } else { size / 2 };
            let (offset, writeback) = indexed(word.bits(23, 2), word.signed(15, 7) << scale);
            let registers = [register(0), register(10)];
            directed(word.bit(22), Transfer { registers, is_words: size == 2, offset, writeback, ..single })
        }
        (_, false) if word.bit(21) && word.bits(10, 2) == 0 => match word.bits(12, 4) {
            0b1000 | 0b0011 => Instruction::TryLock { to: register(0) },
            0b1100 => Instruction::Load(single),
            _ => Instruction::Compute { to: register(0), is_simple: false },
        },
        _ if !is_vector && (size, operation) == (3, 2) => Instruction::Nothing,
        (_, true) => {
            let scale = if is_vector && operation >= 2 { 4 } else { size };
            directed(is_load, Transfer { offset: Some(i64::from(word.bits(10, 12)) << scale), ..single })
        }
        _ if word.bit(21) => directed(is_load, single),
        _ => {
            let (offset, writeback) = indexed(word.bits(10, 2), word.signed(12, 9));
            directed(is_load, Transfer { offset, writeback, ..single })
        }
    }
}
