//! What the kernel's frames, and the system call of a wait, say about sampled time.

use facts::{Meaning, Purport, Rest};
use model::profile::{Kind, Location};

const PAGE_FAULTS: [&str; 4] = ["asm_exc_page_fault", "exc_page_fault", "do_page_fault", "el0_da"];
const SYNCS: [&str; 5] = ["do_fsync", "vfs_fsync", "vfs_fsync_range", "ksys_sync", "sync_filesystem"];
/// Calls that wait for a disk whatever their arguments.
const FLUSHES: [&str; 7] = ["fsync", "fdatasync", "sync", "syncfs", "msync", "sync_file_range", "io_getevents"];
const LISTENING: [&str; 7] =
    ["accept", "accept4", "pause", "rt_sigtimedwait", "rt_sigsuspend", "msgrcv", "mq_timedreceive"];
/// Devices that store data. Any other may deliver events.
const DISKS: [&str; 7] = ["/dev/sd", "/dev/vd", "/dev/xvd", "/dev/nvme", "/dev/md", "/dev/dm-", "/dev/loop"];

pub fn meaning(location: &Location) -> Option<Meaning> {
    let function = location.name.trim_end_matches("_[k]");
    Some(match location.kind {
        Kind::Wait => Meaning::Rest(rest(location)),
        Kind::Kernel if PAGE_FAULTS.contains(&function) => Meaning::Call(Purport::PageFault),
        Kind::Kernel if SYNCS.contains(&function) => Meaning::Call(Purport::Sync),
        Kind::Kernel | Kind::Marker => Meaning::Plumbing,
        _ => return (location.module.as_deref() == Some("[vdso]")).then_some(Meaning::Plumbing),
    })
}

fn rest(location: &Location) -> Rest {
    let (call, object) = location.call_and_object();
    let is_stored = |path: &str| match path.strip_prefix("/dev/") {
        Some(_) => crate::runtime::starts_with_any(path, &DISKS),
        None => !path.starts_with("/proc/") && !path.starts_with("/sys/"),
    };
    // A call that takes a path may be given a relative one.
    let takes_path = ["open", "stat", "unlink", "rename", "mkdir"].iter().any(|part| call.contains(part));
    match (call, object) {
        ("CPU", _) => Rest::Queued,
        ("page", Some("fault")) => Rest::Page,
        ("nanosleep" | "clock_nanosleep", _) => Rest::Sleep,
        ("wait4" | "waitid" | "vfork" | "clone" | "clone3", _) => Rest::Child,
        ("futex" | "futex_waitv" | "semop" | "semtimedop", _) => Rest::Parked,
        _ if FLUSHES.contains(&call) => Rest::Disk,
        _ if LISTENING.contains(&call) => Rest::Listening,
        ("flock" | "fcntl" | "ioctl", _) => Rest::Unknown,
        (_, Some(path)) if (path.starts_with('/') || takes_path) && is_stored(path) => Rest::Disk,
        _ => Rest::Unknown,
    }
}
