//! What differs by processor in the machine's frames and pointers.

pub use here::*;

#[cfg(target_arch = "x86_64")]
mod here {
    use model::Memory;
    use unwind::Registers;

    /// Words below an interpreted frame's pointer.
    pub const BYTECODE_SLOT: u64 = 8;
    /// r13, which is ahead of the slot in the frame that runs.
    pub const BYTECODE_REGISTER: usize = 13;

    /// The caller's address and stack pointer, where a function has built no frame.
    pub fn without_frame(registers: &Registers, stack: &dyn Memory) -> Option<(u64, u64)> {
        Some((stack.u64(registers.sp()?)?, registers.sp()?.checked_add(8)?))
    }

    /// Whether the frame has been given up, apart from the saved frame pointer, which the next instruction pops.
    pub fn is_leaving(code: &dyn Memory, pc: u64) -> bool {
        code.bytes(pc, 1).is_some_and(|it| it == [0x5d])
    }

    /// Generational ZGC keeps an address above its colour, of which one bit says how far.
    pub fn without_colour(pointer: u64) -> u64 {
        pointer >> (13 + (pointer >> 12 | 8).trailing_zeros())
    }
}

#[cfg(target_arch = "aarch64")]
mod here {
    use model::Memory;
    use unwind::Registers;

    /// Words below an interpreted frame's pointer.
    pub const BYTECODE_SLOT: u64 = 9;
    /// x22, which is ahead of the slot in the frame that runs.
    pub const BYTECODE_REGISTER: usize = 22;

    /// The caller's address and stack pointer, where a function has built no frame.
    pub fn without_frame(registers: &Registers, _: &dyn Memory) -> Option<(u64, u64)> {
        registers.get(30).zip(registers.sp())
    }

    /// Whether the frame has been given up: between `add sp, sp, #size` and `ret` there is only a poll.
    pub fn is_leaving(code: &dyn Memory, pc: u64) -> bool {
        (1..=4).filter_map(|back| code.u32(pc.wrapping_sub(4 * back))).any(|word| word & 0xff80_03ff == 0x9100_03ff)
    }

    /// Generational ZGC keeps an address above its colour.
    pub fn without_colour(pointer: u64) -> u64 {
        pointer >> 16
    }
}
