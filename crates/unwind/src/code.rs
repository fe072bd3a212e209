//! What a walk needs to know about the target's code.

use model::Memory;

use crate::cfi::Cfi;
use crate::frame::RawFrame;
use crate::registers::Registers;
use crate::stop::Stop;

/// All addresses are the target's own.
pub trait Code {
    /// Whether the address is in an executable mapping.
    fn is_code(&self, address: u64) -> bool;

    /// Whether the code at the address was made at run time, and so need not follow the usual conventions.
    fn is_generated(&self, address: u64) -> bool;

    /// Fills `buffer` with code, and returns how many bytes that is.
    fn instructions(&self, address: u64, buffer: &mut [u8]) -> usize;

    /// A global's present value, such as a GOT entry.
    fn pointer_at(&self, address: u64) -> Option<u64>;

    fn cfi(&self, address: u64) -> Option<Cfi>;

    /// What a language runtime's own tables say. They come before CFI.
    fn runtime_frame(&self, address: u64) -> Option<RuntimeFrame>;

    /// The frames from here to the next native one, if a virtual machine made this code.
    fn run_at(&self, _registers: &Registers, _is_interrupted: bool, _stack: &dyn Memory) -> Option<Run> {
        None
    }

    /// By the symbol tables.
    fn function_start(&self, address: u64) -> Option<u64>;

    /// An address above all code. A signature on a return address is in the bits above that.
    fn end(&self) -> u64 {
        1 << 48
    }

    /// The entry point of the binary that holds the address.
    fn entry_point(&self, address: u64) -> Option<u64>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuntimeFrame {
    /// Bytes that the function has taken of the stack, without a return address that its call pushed.
    Sized(u64),
    Outermost,
    /// The function moves to another stack, so its size means nothing.
    SwitchesStack,
}

/// A virtual machine's frames, innermost first.
pub struct Run {
    pub frames: Vec<RawFrame>,
    /// The native frame that entered the machine.
    pub caller: Result<Registers, Stop>,
}
