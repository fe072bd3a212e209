//! `stat`, `status` and `schedstat`.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

const PF_EXITING: u64 = 4;
const PF_FORKNOEXEC: u64 = 0x40;
const PF_KTHREAD: u64 = 0x0020_0000;
/// The threads of io_uring and of vhost, each with the release that made them threads of the process. Earlier, these
/// bits were PF_VCPU and PF_USED_ASYNC, which ordinary threads have.
const PF_IO_WORKER: (u64, (u32, u32)) = (0x10, (5, 12));
const PF_USER_WORKER: (u64, (u32, u32)) = (0x4000, (6, 4));

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    pub name: String,
    pub state: char,
    pub parent: u32,
    flags: u64,
    /// User and system time together.
    pub cpu_ticks: u64,
    /// The same for the children that were waited for.
    pub children_ticks: u64,
    pub major_faults: u64,
    pub started_at_ticks: u64,
    /// The start of the code and of the first stack, which `exec` moves.
    pub layout: [u64; 2],
    /// The processor that the thread last ran on.
    pub processor: u32,
    /// As `wait` would give it, once it has exited.
    pub wait_status: i32,
}

impl Stat {
    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        // The name may hold anything, parentheses included.
        let open = line.iter().position(|&byte| byte == b'(')?;
        let close = line.iter().rposition(|&byte| byte == b')')?;
        let mut fields = [""; 53];
        let rest = str::from_utf8(line.get(close + 1..)?).ok()?;
        fields[3..].iter_mut().zip(rest.split_ascii_whitespace()).for_each(|(slot, field)| *slot = field);
        // Numbered as in proc_pid_stat(5).
        let number = |field: usize| fields[field].parse::<u64>().unwrap_or(0);
        Some(Self {
            name: String::from_utf8_lossy(line.get(open + 1..close)?).into_owned(),
            state: fields[3].chars().next()?,
            parent: number(4) as u32,
            flags: number(9),
            cpu_ticks: number(14) + number(15),
            children_ticks: number(16) + number(17),
            major_faults: number(12),
            started_at_ticks: number(22),
            layout: [number(26), number(28)],
            processor: number(39) as u32,
            wait_status: number(52) as i32,
        })
    }

    pub fn is_kernel_thread(&self) -> bool {
        self.flags & PF_KTHREAD != 0
    }

    /// A thread of the process that the kernel runs, and that has no user stack.
    pub fn is_kernel_worker(&self) -> bool {
        self.is_worker_on(|(major, minor)| crate::release::is_at_least(major, minor))
    }

    fn is_worker_on(&self, is_at_least: impl Fn((u32, u32)) -> bool) -> bool {
        [PF_IO_WORKER, PF_USER_WORKER].into_iter().any(|(flag, since)| self.flags & flag != 0 && is_at_least(since))
    }

    /// Of a process's first thread: it has not called `exec` since it was forked.
    pub fn is_forked(&self) -> bool {
        self.flags & PF_FORKNOEXEC != 0
    }

    /// It has begun to exit, or is done.
    pub fn is_exiting(&self) -> bool {
        self.flags & PF_EXITING != 0
    }

    pub fn has_exited(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }
}

pub struct Status(pub(super) String);

impl Status {
    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    fn numbers(&self, name: &str) -> impl DoubleEndedIterator<Item = u64> {
        self.field(name).unwrap_or("").split_whitespace().filter_map(|number| number.parse().ok())
    }

    pub fn pid(&self) -> Option<u32> {
        self.numbers("Tgid").next().map(|pid| pid as u32)
    }

    /// The thread's id inside its own pid namespace, where that is not ours.
    pub fn inner_id(&self) -> Option<u32> {
        self.numbers("NSpid").skip(1).last().map(|id| id as u32)
    }

    pub fn tracer(&self) -> Option<u32> {
        self.numbers("TracerPid").next().map(|pid| pid as u32).filter(|&pid| pid != 0)
    }

    /// The effective one.
    pub fn user_id(&self) -> Option<u32> {
        self.numbers("Uid").nth(1).map(|id| id as u32)
    }

    /// The size of the descriptor table, which is at least the number of open files.
    pub fn descriptor_room(&self) -> u64 {
        self.numbers("FDSize").next().unwrap_or(u64::MAX)
    }

    pub fn capabilities(&self) -> u64 {
        self.field("CapEff").and_then(|mask| u64::from_str_radix(mask, 16).ok()).unwrap_or(0)
    }

    /// A set of signals such as `SigCgt`, in which bit 0 is signal 1.
    pub fn signals(&self, name: &str) -> Option<u64> {
        u64::from_str_radix(self.field(name)?, 16).ok()
    }

    /// How often the thread has left a processor.
    pub fn switches(&self) -> u64 {
        self.numbers("voluntary_ctxt_switches").chain(self.numbers("nonvoluntary_ctxt_switches")).sum()
    }
}

/// What the scheduler has given a thread so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    pub cpu_ns: u64,
    /// How long it had queued for a processor when it last got one.
    pub queued_ns: u64,
    /// How often it was put on a processor. A blocked thread whose count stands still has not run.
    pub runs: u64,
}

impl Schedule {
    /// From an open `schedstat`, which can be read again and again.
    pub fn read(file: &File) -> io::Result<Self> {
        parse_short(file, |line| {
            let mut numbers = str::from_utf8(line).ok()?.split_ascii_whitespace().map(|number| number.parse().ok());
            Some(Self { cpu_ns: numbers.next()??, queued_ns: numbers.next()??, runs: numbers.next()?? })
        })
    }
}

/// Reads a one-record file with one system call; a dump reads several for each thread.
pub(super) fn parse_short<T>(file: &File, parse: impl FnOnce(&[u8]) -> Option<T>) -> io::Result<T> {
    let mut buffer = [0; 4096];
    let length = file.read_at(&mut buffer, 0)?;
    parse(&buffer[..length]).ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "unexpected contents in /proc"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_fields() {
        let stat = Stat::parse(b"7 (a) R 1 (\n\xff) S 3 7 7 0 -1 4194304 0 0 0 0 5 6 0 0 20 0 1 0 99 0 0").unwrap();
        assert_eq!((stat.name.as_str(), stat.state, stat.parent), ("a) R 1 (\n\u{fffd}", 'S', 3));
        assert_eq!((stat.cpu_ticks, stat.started_at_ticks), (11, 99));
    }

    #[test]
    fn a_thread_that_runs_a_guest_on_an_old_kernel_is_no_worker() {
        let on = |flags, release| Stat { flags, ..Stat::default() }.is_worker_on(|since| release >= since);
        assert_eq!([on(0x10, (4, 18)), on(0x10, (5, 4)), on(0x10, (5, 15))], [false, false, true]);
        assert_eq!([on(0x4000, (5, 4)), on(0x4000, (6, 8))], [false, true]);
    }

    #[test]
    fn only_a_nested_namespace_gives_an_inner_id() {
        assert_eq!(Status("NSpid:\t900\t40\t1\n".into()).inner_id(), Some(1));
        assert_eq!(Status("NSpid:\t900\n".into()).inner_id(), None);
    }
}
