//! Facts about this machine and our own standing on it.

use std::time::Duration;

use crate::descriptors::opening;

pub const CAP_SYS_PTRACE: u32 = 19;
pub const CAP_SYS_ADMIN: u32 = 21;

/// A value under `/proc/sys`, such as `kernel/osrelease`.
pub fn setting(name: &str) -> Option<String> {
    Some(opening(|| std::fs::read_to_string(format!("/proc/sys/{name}"))).ok()?.trim().into())
}

/// `kernel.yama.ptrace_scope`, which is as good as 0 where there is no Yama.
pub fn ptrace_scope() -> u8 {
    setting("kernel/yama/ptrace_scope").and_then(|scope| scope.parse().ok()).unwrap_or(0)
}

pub fn page_size() -> usize {
    // SAFETY: only reads a constant.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn name() -> String {
    setting("kernel/hostname").unwrap_or_default()
}

pub fn user_id() -> u32 {
    // SAFETY: takes nothing and cannot fail.
    unsafe { libc::geteuid() }
}

pub fn has_capability(capability: u32) -> bool {
    let status = crate::proc::Dir::of(std::process::id()).and_then(|dir| dir.status());
    status.is_ok_and(|status| status.capabilities() >> capability & 1 == 1)
}

/// The time that a count in `/proc/PID/stat` stands for. `USER_HZ` is 100 on every processor that we run on.
pub fn ticks(count: u64) -> Duration {
    Duration::from_millis(count.saturating_mul(10))
}

/// On the clock that a process's start time is given by.
pub fn uptime() -> Duration {
    clock(libc::CLOCK_BOOTTIME)
}

/// The time on one of the `CLOCK_` clocks; zero if there is no such clock.
pub fn clock(id: i32) -> Duration {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is valid for the write.
    unsafe { libc::clock_gettime(id, &mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

/// Lets us hold as many descriptors as the hard limit allows.
pub fn raise_file_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for both calls.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
        }
    }
}
