//! Reading a target's memory, whether it is a live process, a core file or a copy.

use std::sync::Arc;

pub type Bytes = Arc<dyn Contents>;

/// A mapped file, or a buffer.
pub trait Contents: AsRef<[u8]> + Send + Sync {
    /// Whether a file was cut or written over. Ask after reading: if so, what was read is not to be used.
    fn has_changed(&self) -> bool {
        false
    }
}

impl Contents for Vec<u8> {}

/// A target's address space. Whatever it returns is untrusted.
pub trait Memory {
    /// Fills `buffer` from `address` up to the first unreadable byte, and returns how many bytes that is.
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize;

    /// Exactly `length` bytes. The caller bounds `length`.
    fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut buffer = vec![0; length];
        (self.read(address, &mut buffer) == length).then_some(buffer)
    }

    /// As much as can be read, up to `limit` bytes. The caller bounds `limit`.
    fn some_bytes(&self, address: u64, limit: usize) -> Vec<u8> {
        let mut buffer = vec![0; limit];
        let length = self.read(address, &mut buffer);
        buffer.truncate(length);
        buffer
    }

    /// As many 64-bit words as can be read, up to `limit`. The caller bounds `limit`.
    fn some_words(&self, address: u64, limit: usize) -> Vec<u64> {
        self.some_bytes(address, 8 * limit).as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
    }

    fn u64(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        (self.read(address, &mut word) == word.len()).then(|| u64::from_le_bytes(word))
    }

    fn u32(&self, address: u64) -> Option<u32> {
        let mut word = [0; 4];
        (self.read(address, &mut word) == word.len()).then(|| u32::from_le_bytes(word))
    }

    /// A NUL-terminated string, cut at `limit` bytes.
    fn c_string(&self, address: u64, limit: usize) -> Option<String> {
        let bytes = self.some_bytes(address, limit);
        let text = bytes.split(|&byte| byte == 0).next()?;
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(text).into_owned())
    }
}

/// One range of a target's memory, copied earlier.
#[derive(Clone, Copy, Debug)]
pub struct MemoryCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Memory for MemoryCopy<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let rest = address.checked_sub(self.start).and_then(|offset| self.bytes.get(offset as usize..));
        let rest = rest.unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_answers_only_for_its_own_range() {
        let copy = MemoryCopy { start: 100, bytes: b"ab\0defghi" };
        assert_eq!(copy.u32(99), None);
        assert_eq!(copy.u64(102), None);
        assert_eq!(copy.u32(105), Some(u32::from_le_bytes(*b"fghi")));
        assert_eq!(copy.some_words(100, 2), [u64::from_le_bytes(*b"ab\0defgh")]);
        assert_eq!(copy.c_string(100, 64).as_deref(), Some("ab"));
        assert_eq!(copy.c_string(u64::MAX, 64), None);
    }
}
