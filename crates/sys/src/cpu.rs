//! Processors: how many there are, and how many a process may use.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::proc::Dir;

const SYSFS: &str = "/sys/devices/system/cpu";
const MOST_PROCESSORS: u32 = 1 << 16;

/// From the kernel's list format, such as `0-3,8`.
pub fn parse_list(list: &str) -> Vec<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse::<u32>().ok()?.min(MOST_PROCESSORS))
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

pub fn online() -> Vec<u32> {
    parse_list(&std::fs::read_to_string(format!("{SYSFS}/online")).unwrap_or_default())
}

/// How many physical cores these logical processors lie on, if the kernel tells.
pub fn physical_cores(processors: &[u32]) -> Option<usize> {
    let siblings = |cpu| std::fs::read_to_string(format!("{SYSFS}/cpu{cpu}/topology/thread_siblings_list")).ok();
    Some(processors.iter().map(siblings).collect::<Option<BTreeSet<_>>>()?.len())
}

/// Moves the calling thread, for good, to the processor that another is on. A real-time thread would never let it run.
pub fn join(tid: u32, processor: u32) -> std::io::Result<()> {
    // SAFETY: takes no pointer.
    let policy = crate::result::checked(unsafe { libc::syscall(libc::SYS_sched_getscheduler, tid) })? as i32;
    let is_fair =
        [libc::SCHED_OTHER, libc::SCHED_BATCH, libc::SCHED_IDLE].contains(&(policy & !libc::SCHED_RESET_ON_FORK));
    if !is_fair || processor >= MOST_PROCESSORS {
        return Err(std::io::ErrorKind::Unsupported.into());
    }
    let mut mask = vec![0u64; processor as usize / 64 + 1];
    mask[processor as usize / 64] = 1 << (processor % 64);
    // SAFETY: the mask is as long as the call is told.
    crate::result::checked(unsafe {
        libc::syscall(libc::SYS_sched_setaffinity, 0, size_of_val(&mask[..]), mask.as_ptr())
    })?;
    Ok(())
}

/// The tightest CPU quota, in cores, on the process's cgroup and the cgroups above it.
pub fn quota(process: &Dir) -> Option<f64> {
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").ok()?;
    let groups = process.text("cgroup").ok()?;
    let quotas = cpu_groups(&mounts, &groups).into_iter().filter_map(|group| quota_of(&group));
    quotas.min_by(f64::total_cmp)
}

/// A cgroup with a CPU quota, and how it has been throttled so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Throttling {
    pub folder: PathBuf,
    pub cores: f64,
    pub periods: u64,
    pub throttled_periods: u64,
    pub throttled_us: u64,
}

impl Throttling {
    /// From the text of `/proc/PID/cgroup`: the process's group and those above it.
    pub fn of(groups: &str) -> Vec<Self> {
        let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
        let read = |folder: PathBuf| {
            let mut group = Self { cores: quota_of(&folder)?, folder, ..Self::default() };
            group.read_again().map(|()| group)
        };
        cpu_groups(&mounts, groups).into_iter().filter_map(read).collect()
    }

    pub fn read_again(&mut self) -> Option<()> {
        let text = std::fs::read_to_string(self.folder.join("cpu.stat")).ok()?;
        let field = |name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok());
        (self.periods, self.throttled_periods) = (field("nr_periods ")?, field("nr_throttled ")?);
        // Version 1 counts nanoseconds.
        self.throttled_us = field("throttled_usec ").or_else(|| Some(field("throttled_time ")? / 1000))?;
        Some(())
    }
}

/// The processors that a thread may run on; none if it has exited.
pub fn affinity(tid: u32) -> Vec<u32> {
    let mut mask = [0u64; 128];
    // SAFETY: the mask is as long as the call is told.
    let bytes = unsafe { libc::syscall(libc::SYS_sched_getaffinity, tid, size_of_val(&mask), mask.as_mut_ptr()) };
    (0..bytes.max(0) as u32 * 8).filter(|id| mask[*id as usize / 64] >> (id % 64) & 1 == 1).collect()
}

/// Each online processor, with the ticks for which it has run anything.
pub fn busy_ticks() -> Vec<(u32, u64)> {
    let processor = |line: &str| {
        let mut fields = line.strip_prefix("cpu")?.split(' ').map(|field| field.parse::<u64>().ok());
        let mut next = || fields.next().flatten();
        let [id, user, nice, system, _idle, _waiting, interrupts, soft] = std::array::from_fn(|_| next());
        Some((id? as u32, user? + nice? + system? + interrupts? + soft?))
    };
    std::fs::read_to_string("/proc/stat").unwrap_or_default().lines().filter_map(processor).collect()
}

/// The processor time of all a process's threads, which anyone may ask for; zero if it has exited.
pub fn time_of(pid: u32) -> std::time::Duration {
    const BY_SCHEDULER: i32 = 2;
    crate::host::clock(!(pid as i32) << 3 | BY_SCHEDULER)
}

/// The folders of the process's CPU cgroup and its ancestors, under either version of cgroups.
fn cpu_groups(mounts: &str, groups: &str) -> Vec<PathBuf> {
    let has_cpu = |list: &str| list.split(',').any(|controller| controller == "cpu");
    let folders = |mount: &str| {
        let (place, kind) = mount.split_once(" - ")?;
        let (place, kind): (Vec<_>, Vec<_>) = (place.split(' ').collect(), kind.split(' ').collect());
        let path = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            match *kind.first()? {
                "cgroup2" => controllers.is_empty().then_some(path),
                "cgroup" => (has_cpu(kind.get(2)?) && has_cpu(controllers)).then_some(path),
                _ => None,
            }
        })?;
        let (root, point) = (place.get(3)?, Path::new(place.get(4)?));
        Some(Path::new(path).strip_prefix(root).ok()?.ancestors().map(|group| point.join(group)).collect::<Vec<_>>())
    };
    mounts.lines().filter_map(folders).flatten().collect()
}

fn quota_of(group: &Path) -> Option<f64> {
    let read = |name| std::fs::read_to_string(group.join(name)).ok();
    let text = read("cpu.max").or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
    // No limit is written `max` in version 2 and `-1` in version 1.
    let mut numbers = text.split_whitespace().map(|number| number.parse::<u64>().ok());
    Some(numbers.next()?? as f64 / numbers.next()??.max(1) as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parents_quota_binds_under_both_versions() {
        let root = tempfile::tempdir().unwrap();
        let point = root.path().display();
        std::fs::create_dir_all(root.path().join("job/step")).unwrap();
        std::fs::write(root.path().join("job/step/cpu.max"), "max 100000\n").unwrap();
        std::fs::write(root.path().join("job/cpu.max"), "150000 100000\n").unwrap();
        std::fs::write(root.path().join("cpu.cfs_quota_us"), "50000\n").unwrap();
        std::fs::write(root.path().join("cpu.cfs_period_us"), "100000\n").unwrap();
        let quotas = |mount: String, groups| cpu_groups(&mount, groups).iter().map(|g| quota_of(g)).collect::<Vec<_>>();
        assert_eq!(quotas(format!("1 2 0:3 / {point} rw - cgroup2 none rw"), "0::/job/step\n")[..2], [None, Some(1.5)]);
        let version_1 = format!("1 2 0:3 /pod {point} rw - cgroup none rw,cpu,cpuacct");
        assert_eq!(quotas(version_1, "5:cpuset:/other\n4:cpu,cpuacct:/pod\n"), [Some(0.5)]);
        assert_eq!(parse_list("0-2,8\n"), [0, 1, 2, 8]);
    }
}
