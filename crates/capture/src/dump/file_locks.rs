//! Who holds the lock that a thread in `flock` or `fcntl` waits for.

use std::cell::OnceCell;

use model::{Blocker, Holder, Via};
use sys::descriptors::opening;
use sys::proc::{Dir, Syscall};

use super::calls;
use super::calls::Sysno;

/// Reads `/proc/locks` once, and only if a thread waits for a lock.
#[derive(Default)]
pub struct FileLocks(OnceCell<String>);

impl FileLocks {
    /// It has no holder where the kernel names none that is alive: locks that belong to an open file outlive the
    /// process that took them.
    pub fn blocker(&self, process: &Dir, pid: u32, syscall: &Syscall) -> Option<Blocker> {
        let [fd, command, ..] = syscall.arguments;
        match calls::number(syscall)? {
            Sysno::flock => {}
            Sysno::fcntl if matches!(command as i32, libc::F_SETLKW | libc::F_OFD_SETLKW) => {}
            _ => return None,
        }
        let details = process.first_page(&format!("fdinfo/{}", fd as i32)).unwrap_or_default();
        let inode = details.lines().find_map(|line| Some(line.strip_prefix("ino:")?.trim()));
        let table =
            self.0.get_or_init(|| contended(&opening(|| std::fs::read_to_string("/proc/locks")).unwrap_or_default()));
        let is_alive = |pid: &u32| Dir::of(*pid).is_ok_and(|dir| super::liveness::live_thread(&dir).is_ok());
        Some(Blocker {
            name: process.link(&format!("fd/{}", fd as i32)).ok(),
            holders: holder(table, pid, inode).filter(is_alive).map(Holder::Process).into_iter().collect(),
            ..Blocker::new(Via::FileLock)
        })
    }
}

/// The lines of the locks that have waiters, and of those. The rest may be as many as the machine's descriptors.
fn contended(table: &str) -> String {
    let (lines, is_waiter) = (table.split_inclusive('\n'), |line: &str| line.contains("->"));
    let pairs = lines.clone().zip(lines.skip(1).chain([""]));
    pairs.filter(|(line, next)| is_waiter(line) || is_waiter(next)).map(|(line, _)| line).collect()
}

/// Each lock's line is followed by those of its waiters: `1: -> FLOCK ADVISORY WRITE 77 fe:00:1234 0 EOF`.
fn holder(table: &str, waiter: u32, inode: Option<&str>) -> Option<u32> {
    let mut holder = None;
    for line in table.lines() {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [.., pid, file, _, _] = fields[..] else { continue };
        let is_the_file = inode.is_none_or(|inode| file.rsplit(':').next() == Some(inode));
        if fields[1] != "->" {
            holder = pid.parse().ok().filter(|&pid| pid != 0);
        } else if is_the_file && (pid.parse() == Ok(waiter) || (pid == "-1" && inode.is_some())) {
            return holder;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiter_belongs_to_the_lock_above_it() {
        let table = "1: POSIX  ADVISORY  WRITE 10 fe:00:5 0 EOF\n\
                     1: -> POSIX  ADVISORY  WRITE 20 fe:00:5 0 EOF\n\
                     2: FLOCK  ADVISORY  WRITE 11 fe:00:6 0 EOF\n\
                     2: -> FLOCK  ADVISORY  WRITE 21 fe:00:6 0 EOF\n\
                     2:  -> FLOCK  ADVISORY  WRITE 20 fe:00:6 0 EOF\n\
                     3: OFDLCK ADVISORY  WRITE -1 fe:00:7 0 EOF\n\
                     3: -> OFDLCK ADVISORY  WRITE -1 fe:00:7 0 EOF\n";
        assert_eq!(contended(&format!("0: FLOCK  ADVISORY  WRITE 9 fe:00:4 0 EOF\n{table}")), table);
        assert_eq!(["5", "6", "7"].map(|inode| holder(table, 20, Some(inode))), [Some(10), Some(11), None]);
    }
}
