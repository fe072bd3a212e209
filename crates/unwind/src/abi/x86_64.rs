//! x86-64's registers, under their DWARF numbers (System V psABI, figure 3.36).

pub(crate) const NAMES: [&str; 17] = [
    "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rip",
];
pub(crate) const FP: usize = 6;
pub(crate) const SP: usize = 7;
pub(crate) const PC: usize = 16;
/// rbx, rbp and r12 to r15.
pub(crate) const CALLEE_SAVED: u64 = 1 << 3 | 1 << FP | 0xf << 12;
pub(crate) const WORD: u64 = 8;
pub(crate) const CALLS_PUSH: bool = true;
pub(crate) const CFI_DIALECT: gimli::Vendor = gimli::Vendor::Default;
