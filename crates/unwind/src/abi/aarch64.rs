//! arm64's registers, under their DWARF numbers (DWARF for the Arm 64-bit Architecture, section 4.1).

pub(crate) const NAMES: [&str; 33] = [
    "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15", "x16", "x17",
    "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x29", "x30", "sp", "pc",
];
pub(crate) const FP: usize = 29;
/// The link register, in which a call leaves its return address.
pub(crate) const LR: usize = 30;
pub(crate) const SP: usize = 31;
pub(crate) const PC: usize = 32;
/// x19 to x29.
pub(crate) const CALLEE_SAVED: u64 = 0x7ff << 19;
pub(crate) const WORD: u64 = 8;
pub(crate) const CALLS_PUSH: bool = false;
/// For the instruction that says whether the return address is signed.
pub(crate) const CFI_DIALECT: gimli::Vendor = gimli::Vendor::AArch64;
