//! The tables of a code object that map instructions to lines and to exception handlers.

use crate::line_table;

/// Ranges of instructions, each as the byte offset where it ends and its line.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Lines(Vec<(u32, Option<u32>)>);

impl Lines {
    pub fn decode(minor: u8, table: &[u8], first_line: i32) -> Self {
        let mut lines = Self::default();
        let mut end = 0u32;
        let add = |size: u32, line: Option<i32>| {
            end = end.saturating_add(size);
            let line = line.and_then(|line| u32::try_from(line).ok());
            match lines.0.last_mut() {
                Some(last) if last.1 == line => last.0 = end,
                _ => lines.0.push((end, line)),
            }
        };
        line_table::decode(minor, table, first_line, add);
        lines
    }

    pub fn at(&self, offset: u32) -> Option<u32> {
        self.0.get(self.0.partition_point(|&(end, _)| end <= offset))?.1
    }
}

/// How many values are on the stack for the handler that covers an instruction (3.11 and later).
pub(crate) fn handler_depth(table: &[u8], offset: u32) -> Option<u32> {
    // Six bits a byte, highest first. An entry is a start, a size, a target and a doubled depth.
    let number = |bytes: &[u8]| bytes.iter().fold(0u32, |value, byte| value << 6 | u32::from(byte & 63));
    let numbers: Vec<u32> = table.split_inclusive(|byte| byte & 64 == 0).map(number).collect();
    let covers = |entry: &&[u32]| (offset / 2).checked_sub(entry[0]).is_some_and(|into| into < entry[1]);
    numbers.chunks_exact(4).find(covers).map(|entry| entry[3] >> 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_may_go_back_and_be_absent() {
        let old = Lines::decode(8, &[0, 1, 4, 2, 6, 0xff], 10);
        assert_eq!([0, 3, 4, 10, 999].map(|offset| old.at(offset)), [11, 11, 13, 12, 12].map(Some));
        let middle = Lines::decode(10, &[4, 1, 2, 0x80, 2, 0xff], 10);
        assert_eq!([0, 4, 6, 8].map(|offset| middle.at(offset)), [Some(11), None, Some(10), None]);
        let new = Lines::decode(12, &[0xd9, 4, 8, 0xf8, 0xe8, 0x49, 0x03], 200);
        assert_eq!([2, 4, 6, 8].map(|offset| new.at(offset)), [Some(201), None, Some(101), None]);
    }
}
