//! The lock file that a sleeping thread keeps trying for. Between tries the kernel knows nothing of it, so it is
//! looked for among the process's descriptors and the paths that the thread has in hand.

use std::fs::Metadata;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use model::{Blocker, Holder, Memory, Via};
use sys::descriptors::opening;
use sys::files::{Root, patiently};
use sys::proc::Dir;

use super::liveness::live_thread;
use super::reading::Reading;

const MOST_PATHS: usize = 24;
const MOST_DESCRIPTORS: u64 = 256;
const LONGEST_PATH: usize = 512;
/// A lock file is empty, or names its holder.
const LARGEST_LOCK_FILE: u64 = 4096;
const STACK_BYTES: usize = 2048;
const MOST_POINTERS: usize = 64;

/// The text that the top of a native stack holds or points to.
pub fn texts_on_stack(memory: &dyn Memory, reading: &Reading) -> Vec<String> {
    let mut stack = vec![0; STACK_BYTES];
    let length = reading.registers.sp().map_or(0, |sp| memory.read(sp, &mut stack));
    let words = stack[..length].as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    let pointers = words.filter(|word| (1 << 16..1 << 48).contains(word)).take(MOST_POINTERS);
    let inline = stack[..length].split(|&byte| byte == 0).filter_map(|text| Some(str::from_utf8(text).ok()?.into()));
    pointers.filter_map(|address| memory.c_string(address, LONGEST_PATH)).chain(inline).collect()
}

fn is_named_as_lock(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.split(|it: char| !it.is_ascii_alphabetic()).any(|word| matches!(word, "lock" | "lck" | "lockfile" | "lockdir"))
}

/// `own_pid` is the pid that the process has for itself.
pub fn retried(process: &Dir, pid: u32, own_pid: u32, texts: Vec<String>) -> Option<Blocker> {
    let is_path = |text: &String| {
        (3..LONGEST_PATH).contains(&text.len())
            && !text.contains(|it: char| it.is_control() || it == char::REPLACEMENT_CHARACTER)
            && (text.contains(['/', '.']) || is_named_as_lock(Path::new(text)))
    };
    let folder = PathBuf::from(process.link("cwd").ok()?);
    let mut paths: Vec<_> =
        texts.into_iter().filter(is_path).map(|text| PathBuf::from_iter(folder.join(text).components())).collect();

    let has_few = process.status().is_ok_and(|status| status.descriptor_room() <= MOST_DESCRIPTORS);
    let descriptors = has_few.then(|| process.numbers_in("fd").ok()).flatten().unwrap_or_default();
    let (mut held, mut open) = (Vec::new(), Vec::new());
    for fd in descriptors {
        let Some(link) = process.link(&format!("fd/{fd}")).ok().filter(|link| link.starts_with('/')) else { continue };
        match process.first_page(&format!("fdinfo/{fd}")).is_ok_and(|details| details.contains("\nlock:")) {
            true => held.push(PathBuf::from(link)),
            false => open.extend((!link.starts_with("/dev/") || link.starts_with("/dev/shm/")).then(|| link.into())),
        }
    }
    paths.extend_from_slice(&open);
    paths.retain(|path| !held.contains(path));
    paths.sort_by_cached_key(|path| !is_named_as_lock(path));
    paths.dedup();
    paths.truncate(MOST_PATHS);

    let (first, id) = (paths.first()?.clone(), process.id);
    let search = move || {
        let (root, table) =
            (Root::of(id)?, std::cell::LazyCell::new(|| opening(|| std::fs::read_to_string("/proc/locks"))));
        let blocker = |path: &PathBuf| {
            let file = root.metadata(path).ok().filter(|file| file.is_dir() || file.len() <= LARGEST_LOCK_FILE)?;
            let holders = match exclusive_holder(table.as_deref().ok()?, &file) {
                Some(holder) if holder == Some(pid) => return None,
                Some(holder) => holder.filter(|&holder| is_alive(holder)).map(Holder::Process),
                None if is_named_as_lock(path) => {
                    let text = contents(&root, path);
                    match named_holder(&text) {
                        Some(holder) if holder == own_pid => return None,
                        // In a container, the number is not one of ours.
                        Some(holder) if pid == own_pid && is_alive(holder) => Some(Holder::Process(holder)),
                        Some(holder) if pid == own_pid => Some(Holder::Exited(holder)),
                        // A script or a list of packages may be named so too. And what it has open, it was not refused.
                        None if text.trim().contains('\n') || open.contains(path) => return None,
                        _ => Some(Holder::Outside),
                    }
                }
                None => return None,
            };
            let (name, holders) = (Some(path.to_string_lossy().into()), holders.into_iter().collect());
            Some(Blocker { name, holders, is_retried: true, ..Blocker::new(Via::FileLock) })
        };
        Ok(paths.iter().filter_map(blocker).min_by_key(|found| found.holders == [Holder::Outside]))
    };
    patiently(&first, search).ok()?
}

fn is_alive(pid: u32) -> bool {
    Dir::of(pid).is_ok_and(|dir| live_thread(&dir).is_ok()) || sys::proc::is_hidden(pid)
}

/// Empty for a folder, or for a file that may not be read.
fn contents(root: &Root, path: &Path) -> String {
    let mut bytes = Vec::new();
    _ = root.open(path).and_then(|opened| opened.file.take(LARGEST_LOCK_FILE).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into()
}

/// The pid on the first line of a file whose existence is the lock. One written on another host means nothing here.
fn named_holder(text: &str) -> Option<u32> {
    let mut words = text.split_whitespace();
    let pid = words.next()?.parse().ok().filter(|&pid| pid > 1)?;
    words.next().is_none_or(|host| host == sys::host::name()).then_some(pid)
}

/// Lines are like `1: FLOCK ADVISORY WRITE 77 fe:00:1234 0 EOF`. A lock of an open file has no pid.
fn exclusive_holder(table: &str, file: &Metadata) -> Option<Option<u32>> {
    let (inode, device) =
        (file.ino().to_string(), format!("{:02x}:{:02x}", libc::major(file.dev()), libc::minor(file.dev())));
    let holder = |line: &str| {
        let [_, "FLOCK" | "POSIX" | "OFDLCK", _, "WRITE", pid, id, ..] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        // File systems without a device of their own, such as overlays, give `stat` another number than the table.
        let (on, number) = id.rsplit_once(':')?;
        (number == inode && (on == device || libc::major(file.dev()) == 0))
            .then(|| pid.parse().ok().filter(|&it| it != 0))
    };
    table.lines().find_map(holder)
}
