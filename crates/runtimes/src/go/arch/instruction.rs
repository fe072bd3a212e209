//! As much of an instruction as it takes to follow a pointer through Go's code.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub base: Option<u8>,
    /// A register and its scale.
    pub index: Option<(u8, u8)>,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Unknown,
    Sum(Address),
    Load(Address),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Set(u8, Value),
    Store(Address, Value),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Next,
    Call(Value),
    Jump(Value),
    Branch(u64),
    Return,
    Trap,
}

#[derive(Clone, Debug, Default)]
pub struct Instruction {
    pub length: u64,
    /// Each is worked out from the state before the instruction.
    pub effects: Vec<Effect>,
    pub flow: Flow,
    /// An address in the binary that it names.
    pub mentions: Option<u64>,
}

/// Where a goroutine is in one frame.
#[derive(Clone, Copy)]
pub struct Position {
    pub pc: u64,
    pub sp: u64,
    #[cfg_attr(target_arch = "x86_64", expect(dead_code))]
    pub link: u64,
}

/// Where the variables that a function's tables describe lie: locals end at one address, and arguments begin at another.
pub struct Variables {
    pub locals_end: u64,
    pub arguments: u64,
}

impl Variables {
    pub fn of_frame(sp: u64, size: u64) -> Self {
        let top = sp.wrapping_add(size);
        Self { locals_end: top.wrapping_sub(if size > 0 { 8 } else { 0 }), arguments: top.wrapping_add(8) }
    }
}

impl Address {
    pub fn from(base: u8, offset: u64) -> Self {
        Self { base: Some(base), index: None, offset }
    }
}

impl Value {
    pub fn constant(offset: u64) -> Self {
        Self::Sum(Address { offset, ..Address::default() })
    }

    pub fn register(number: u8) -> Self {
        Self::Sum(Address::from(number, 0))
    }

    pub fn as_constant(self) -> Option<u64> {
        if let Self::Sum(Address { base: None, index: None, offset }) = self { Some(offset) } else { None }
    }
}
