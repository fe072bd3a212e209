//! The names of the running kernel's functions.

use model::profile::{Kind, Location};

#[derive(Default)]
pub struct KernelNames {
    /// Where this is present, the list is not read.
    one_by_one: Option<sys::bpf::KernelNames>,
    text: String,
    /// Each function's address, and where its name starts in `text`.
    functions: Vec<(u64, u32)>,
}

impl KernelNames {
    /// By the cheapest way that is permitted.
    pub fn open() -> Self {
        sys::bpf::KernelNames::load()
            .map_or_else(|_| Self::read(), |names| Self { one_by_one: Some(names), ..Self::default() })
    }

    /// Empty if the kernel hides its addresses from us.
    pub fn read() -> Self {
        Self::parse(std::fs::read_to_string("/proc/kallsyms").unwrap_or_default())
    }

    fn parse(text: String) -> Self {
        let function = |line: &str| {
            let (address, rest) = line.split_once(' ')?;
            let name = rest.strip_prefix(['t', 'T', 'w', 'W'])?.get(1..).filter(|name| !name.starts_with("__pfx_"))?;
            let address = u64::from_str_radix(address, 16).ok().filter(|&address| address != 0)?;
            Some((address, (name.as_ptr().addr() - text.as_ptr().addr()) as u32))
        };
        let mut functions: Vec<_> = text.lines().filter_map(function).collect();
        functions.sort();
        Self { one_by_one: None, text, functions }
    }

    fn name(&self, start: u32) -> &str {
        self.text[start as usize..].split_ascii_whitespace().next().unwrap_or("")
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.functions.iter().find(|function| self.name(function.1) == name).map(|function| function.0)
    }

    /// The suffix is the mark that flame graph tools know kernel frames by.
    pub fn location(&self, address: u64) -> Option<Location> {
        let name = match &self.one_by_one {
            Some(names) => names.name(address)?,
            None => {
                self.name(self.functions[..self.functions.partition_point(|found| found.0 <= address)].last()?.1).into()
            }
        };
        Some(Location::new(Kind::Kernel, name + "_[k]"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_functions_with_addresses_give_names() {
        let names = KernelNames::parse("0 T hidden\n300 t late\t[module]\n100 T early\n200 D data\n".into());
        let name = |address| names.location(address).map(|location| location.name.to_string());
        assert_eq!([0x50, 0x250, 0x300].map(name), [None, Some("early_[k]".into()), Some("late_[k]".into())]);
    }
}
