//! What a system call's arguments say about the wait: its descriptors, its path and its timeout.

use std::time::Duration;

use model::{Memory, Name};
use sys::proc::{Dir, Syscall};
/// Calls go by their names on x86-64, which has every call that arm64 has.
pub use syscalls::x86_64::Sysno;
use syscalls::x86_64::Sysno::*;

const MOST_DESCRIPTORS: usize = 64;
const SMALL_TABLE: u64 = 256;
const LONGEST_PATH: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    In,
    Out,
    /// The call is about the file as a whole, as a lock or a sync is.
    Neither,
}

#[cfg(target_arch = "x86_64")]
pub fn number(syscall: &Syscall) -> Option<Sysno> {
    Sysno::new(syscall.number as usize)
}

#[cfg(target_arch = "aarch64")]
pub fn number(syscall: &Syscall) -> Option<Sysno> {
    use syscalls::aarch64::Sysno as Own;
    static BY_NUMBER: std::sync::LazyLock<Vec<Option<Sysno>>> = std::sync::LazyLock::new(|| {
        let named = |own: Own| if own == Own::fstatat { Some(newfstatat) } else { own.name().parse().ok() };
        (0..=Own::last().id() as usize).map(|number| Own::new(number).and_then(named)).collect()
    });
    match *BY_NUMBER.get(syscall.number as usize)? {
        // arm64 has no `pause`, and this is what stands for it.
        Some(ppoll) if syscall.arguments[..4] == [0; 4] => Some(pause),
        call => call,
    }
}

pub fn name(syscall: &Syscall) -> Name {
    number(syscall).map_or_else(|| format!("syscall {}", syscall.number).into(), |number| number.name().into())
}

/// After a stop, a call with a timeout goes on as `restart_syscall`, with its arguments still in their registers.
pub fn restarted(syscall: Syscall, thread: &Dir) -> Syscall {
    if number(&syscall) != Some(restart_syscall) {
        return syscall;
    }
    let channel = thread.wait_channel().unwrap_or_default();
    let original = match () {
        _ if channel.contains("futex") => libc::SYS_futex,
        _ if channel.contains("nanosleep") && syscall.arguments[0] < 16 => libc::SYS_clock_nanosleep,
        _ if channel.contains("nanosleep") => libc::SYS_nanosleep,
        #[cfg(target_arch = "x86_64")]
        _ if channel.contains("poll") => libc::SYS_poll,
        _ => libc::SYS_restart_syscall,
    };
    Syscall { number: original as u64, ..syscall }
}

pub fn is_epoll(syscall: &Syscall) -> bool {
    matches!(number(syscall), Some(epoll_wait | epoll_pwait | epoll_pwait2))
}

/// Of a call that waits on no descriptor.
pub fn is_sleep(syscall: &Syscall) -> bool {
    matches!(number(syscall), Some(nanosleep | clock_nanosleep | select | pselect6 | poll | ppoll))
}

pub fn is_poll(syscall: &Syscall) -> bool {
    is_epoll(syscall) || matches!(number(syscall), Some(poll | ppoll | select | pselect6))
}

/// The descriptors that the call is about. For epoll that is the instance; see [`watched_by`].
pub fn descriptors(syscall: &Syscall, memory: &dyn Memory) -> Vec<(u32, Direction)> {
    let [first, second, third, ..] = syscall.arguments;
    let direction = match number(syscall) {
        Some(read | readv | pread64 | preadv | preadv2 | recvfrom | recvmsg | recvmmsg | accept | accept4) => {
            Direction::In
        }
        Some(write | writev | pwrite64 | pwritev | pwritev2 | sendto | sendmsg | sendmmsg | sendfile) => Direction::Out,
        Some(connect | flock | fcntl | ioctl | fsync | fdatasync | syncfs | sync_file_range | ftruncate) => {
            Direction::Neither
        }
        Some(fallocate | fstat | getdents64 | splice | copy_file_range | io_uring_enter) => Direction::Neither,
        Some(epoll_wait | epoll_pwait | epoll_pwait2 | mq_timedreceive | mq_timedsend) => Direction::Neither,
        Some(poll | ppoll) => {
            let entries =
                memory.bytes(first, (second as u32 as usize).min(MOST_DESCRIPTORS + 1) * 8).unwrap_or_default();
            let entry = |entry: &[u8; 8]| {
                let fd = u32::try_from(i32::from_le_bytes(*entry.first_chunk()?)).ok()?;
                Some((fd, if i16::from(entry[4]) & libc::POLLOUT == 0 { Direction::In } else { Direction::Out }))
            };
            return entries.as_chunks().0.iter().filter_map(entry).collect();
        }
        Some(select | pselect6) => {
            let count = (first as u32).min(1 << 16);
            let members = |(set, direction): (u64, Direction)| {
                let bits =
                    (set != 0).then(|| memory.bytes(set, count.div_ceil(8) as usize)).flatten().unwrap_or_default();
                let is_set = move |fd: &u32| bits.get(*fd as usize / 8).is_some_and(|byte| byte >> (fd % 8) & 1 == 1);
                (0..count).filter(is_set).map(move |fd| (fd, direction))
            };
            let sets = [(second, Direction::In), (third, Direction::Out)];
            return sets.into_iter().flat_map(members).take(MOST_DESCRIPTORS + 1).collect();
        }
        _ => return Vec::new(),
    };
    vec![(first as u32, direction)]
}

/// The descriptors of an epoll instance; none if they may be many.
pub fn watched_by(process: &Dir, epoll: u32) -> Vec<(u32, Direction)> {
    let entry = |line: &str| {
        let mut fields = line.strip_prefix("tfd:")?.split_whitespace();
        let (fd, events) = (fields.next()?.parse().ok()?, u32::from_str_radix(fields.nth(1)?, 16).ok()?);
        Some((fd, if events & libc::EPOLLIN as u32 == 0 { Direction::Out } else { Direction::In }))
    };
    // The kernel holds the instance's lock while it writes the whole list, which would stall a large server.
    let is_small = process.status().is_ok_and(|status| status.descriptor_room() <= SMALL_TABLE);
    let text = is_small.then(|| process.text(&format!("fdinfo/{epoll}")).ok()).flatten().unwrap_or_default();
    text.lines().filter_map(entry).take(MOST_DESCRIPTORS + 1).collect()
}

/// Whether a list of descriptors may have been cut.
pub fn is_cut(descriptors: &[(u32, Direction)]) -> bool {
    descriptors.len() > MOST_DESCRIPTORS
}

pub fn path(syscall: &Syscall, memory: &dyn Memory) -> Option<String> {
    let index = match number(syscall)? {
        open | creat | stat | lstat | access | statfs | unlink | rename | mkdir | chdir | readlink | execve => 0,
        openat | openat2 | newfstatat | statx | faccessat | faccessat2 | unlinkat | renameat | renameat2 | mkdirat => 1,
        _ => return None,
    };
    memory.c_string(syscall.arguments[index], LONGEST_PATH).filter(|path| !path.is_empty())
}

/// At most how long the call goes on. `now` tells the time on a clock.
pub fn timeout(syscall: &Syscall, memory: &dyn Memory, now: impl Fn(i32) -> Duration) -> Option<Duration> {
    let arguments = syscall.arguments;
    let span = |index: usize, unit_ns: u64| {
        let address = Some(arguments[index]).filter(|&address| address != 0)?;
        let fraction = Duration::from_nanos(memory.u64(address.wrapping_add(8))?.saturating_mul(unit_ns));
        Some(Duration::from_secs(memory.u64(address)?).saturating_add(fraction))
    };
    let until = |index, clock| Some(span(index, 1)?.saturating_sub(now(clock)));
    let milliseconds = |index: usize| u64::try_from(arguments[index] as i32).ok().map(Duration::from_millis);
    match number(syscall)? {
        nanosleep => span(0, 1),
        clock_nanosleep if arguments[1] as i32 & libc::TIMER_ABSTIME != 0 => until(2, arguments[0] as i32),
        clock_nanosleep | ppoll | rt_sigtimedwait => span(2, 1),
        poll => milliseconds(2),
        epoll_wait | epoll_pwait => milliseconds(3),
        epoll_pwait2 | semtimedop => span(3, 1),
        select => span(4, 1000),
        pselect6 => span(4, 1),
        futex => match (arguments[1] as i32 & libc::FUTEX_CMD_MASK, arguments[1] as i32 & libc::FUTEX_CLOCK_REALTIME) {
            (libc::FUTEX_WAIT, _) => span(3, 1),
            (libc::FUTEX_LOCK_PI, _) | (_, 1..) => until(3, libc::CLOCK_REALTIME),
            _ => until(3, libc::CLOCK_MONOTONIC),
        },
        _ => None,
    }
}
