//! A frame before it has a name.

use model::FoundBy;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RawFrame {
    pub pc: u64,
    pub sp: u64,
    pub found_by: FoundBy,
    /// `pc` follows a call, so the instruction that belongs to this frame is the one before it.
    pub is_return_address: bool,
    /// In generated code an address may not tell the function, so its runtime numbers the places. Zero elsewhere.
    pub site: u32,
}

impl RawFrame {
    pub fn new(pc: u64, sp: u64, found_by: FoundBy, is_return_address: bool) -> Self {
        Self { pc, sp, found_by, is_return_address, site: 0 }
    }

    /// The address to look this frame's function and line up by.
    pub fn address(&self) -> u64 {
        self.pc.wrapping_sub(self.is_return_address.into())
    }

    /// Whether `pc` stands for a whole function, in which the frame's own place is not known.
    pub fn is_unplaced(&self) -> bool {
        self.found_by == FoundBy::Scan && !self.is_return_address
    }
}
