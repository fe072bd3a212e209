//! `/proc/PID/task/TID/syscall`.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Syscall {
    pub number: u64,
    pub arguments: [u64; 6],
}

/// Where a thread that is off the run queue stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocked {
    /// Absent in a page fault, or when a signal stopped the thread in user code.
    pub syscall: Option<Syscall>,
    pub sp: u64,
    pub pc: u64,
}

impl Blocked {
    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(line).ok()?.split_ascii_whitespace();
        let number: i64 = fields.next()?.parse().ok()?;
        let mut word = || u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok();
        let syscall = match u64::try_from(number) {
            Ok(number) => Some(Syscall { number, arguments: [word()?, word()?, word()?, word()?, word()?, word()?] }),
            Err(_) => None,
        };
        Some(Self { syscall, sp: word()?, pc: word()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_all_three_forms() {
        assert_eq!(Blocked::parse(b"running\n"), None);
        assert_eq!(Blocked::parse(b"-1 0x10 0x20\n"), Some(Blocked { syscall: None, sp: 16, pc: 32 }));
        let syscall = Some(Syscall { number: 202, arguments: [1, 2, 3, 4, 5, 6] });
        assert_eq!(
            Blocked::parse(b"202 0x1 0x2 0x3 0x4 0x5 0x6 0x10 0x20\n"),
            Some(Blocked { syscall, sp: 16, pc: 32 })
        );
    }
}
