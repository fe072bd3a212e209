//! Reads code in blocks, since generated code costs a system call for each read.

use crate::code::Code;

/// Each processor's module gives it a `decode`.
pub(super) struct Window<'a> {
    code: &'a dyn Code,
    start: u64,
    length: usize,
    bytes: [u8; 512],
}

impl<'a> Window<'a> {
    pub fn new(code: &'a dyn Code) -> Self {
        Self { code, start: 0, length: 0, bytes: [0; 512] }
    }

    /// At least `wanted` bytes, unless the code ends sooner.
    pub fn bytes_at(&mut self, address: u64, wanted: u64) -> &[u8] {
        if address.wrapping_sub(self.start).saturating_add(wanted) > self.length as u64 {
            self.start = address;
            self.length = self.code.instructions(address, &mut self.bytes);
        }
        &self.bytes[address.wrapping_sub(self.start) as usize..self.length]
    }
}
