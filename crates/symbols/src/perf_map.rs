//! `/tmp/perf-PID.map`, where a JIT compiler names its code: `START SIZE NAME` on each line.

use std::collections::BTreeMap;

use crate::table::Symbol;
use crate::text::{LONGEST_NAME, text};

#[derive(Default)]
pub struct PerfMap {
    /// By start address; no two overlap.
    symbols: BTreeMap<u64, Symbol>,
}

impl PerfMap {
    pub fn parse(bytes: &[u8]) -> Self {
        let mut map = Self::default();
        map.extend(bytes);
        map
    }

    /// Adds lines. Code is made again at old addresses, so a later line replaces those that it overlaps.
    pub fn extend(&mut self, bytes: &[u8]) {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        for symbol in bytes.split(|&byte| byte == b'\n').filter_map(parse_line) {
            while let Some((&start, earlier)) = self.symbols.range(..symbol.address + symbol.size).next_back()
                && start + earlier.size > symbol.address
            {
                self.symbols.remove(&start);
            }
            self.symbols.insert(symbol.address, symbol);
        }
    }

    pub fn function_at(&self, address: u64) -> Option<&Symbol> {
        let (start, symbol) = self.symbols.range(..=address).next_back()?;
        (address - start < symbol.size).then_some(symbol)
    }
}

fn parse_line(line: &[u8]) -> Option<Symbol> {
    let line = text(&line[..line.len().min(LONGEST_NAME)]);
    let (address, rest) = line.trim().split_once(char::is_whitespace)?;
    let (size, name) = rest.trim_start().split_once(char::is_whitespace)?;
    let hex = |number: &str| u64::from_str_radix(number.trim_start_matches("0x").trim_start_matches("0X"), 16).ok();
    let symbol = Symbol { name: name.trim_start().into(), address: hex(address)?, size: hex(size)? };
    (symbol.address.checked_add(symbol.size)? > symbol.address).then_some(symbol)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_lines_win_and_gaps_have_no_name() {
        let map =
            PerfMap::parse(b"1000 100 old\r\n\r\nnoise\n0x1080  0X10\tnew name\r\nffffffffffffffff 2 x\n2A00 10 b");
        let name = |address| map.function_at(address).map(|symbol| symbol.name.as_str());
        assert_eq!([0x1000, 0x1080, 0x108f, 0x1090].map(name), [None, Some("new name"), Some("new name"), None]);
        assert_eq!([name(0x2a00), name(u64::MAX)], [Some("b"), None]);
    }
}
