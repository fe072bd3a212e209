//! Mapped files that may be cut short or written over while we read them.
//!
//! Touching a page beyond a file's end raises SIGBUS, as does an I/O error. The handler puts zeros in place of the
//! whole mapping, which every reader can bear, and the mapping then says that it has changed.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::fs::{File, Metadata};
use std::io;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use memmap2::Mmap;

/// How much of each end is compared. A binary has its build id at one, and its table of sections at the other.
const COMPARED: usize = 1024;

/// By start address, each mapping's length and whether it has changed.
type Mappings = BTreeMap<usize, (usize, Arc<AtomicBool>)>;

static MAPPINGS: Mutex<Mappings> = Mutex::new(BTreeMap::new());
static EARLIER_ACTION: OnceLock<libc::sigaction> = OnceLock::new();

pub struct Mapped {
    pub metadata: Metadata,
    map: Mmap,
    first_ends: [Vec<u8>; 2],
    has_changed: Arc<AtomicBool>,
}

impl Mapped {
    pub(super) fn new(file: &File, metadata: Metadata) -> io::Result<Self> {
        survive_faults();
        // SAFETY: the mapping is read-only, and its readers check every offset whatever the bytes turn into.
        let map = unsafe { Mmap::map(file) }?;
        let has_changed = Arc::<AtomicBool>::default();
        mappings().insert(map.as_ptr() as usize, (map.len(), has_changed.clone()));
        Ok(Self { metadata, first_ends: ends(&map).map(Vec::from), map, has_changed })
    }

    /// Whether the file has been cut or replaced in place. Ask after reading: if so, what was read is not to be used.
    pub fn has_changed(&self) -> bool {
        if self.first_ends != ends(&self.map) {
            self.has_changed.store(true, Ordering::SeqCst);
        }
        self.has_changed.load(Ordering::SeqCst)
    }
}

fn ends(bytes: &[u8]) -> [&[u8]; 2] {
    let length = COMPARED.min(bytes.len());
    [&bytes[..length], &bytes[bytes.len() - length..]]
}

impl Deref for Mapped {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        mappings().remove(&(self.map.as_ptr() as usize));
    }
}

fn mappings() -> MutexGuard<'static, Mappings> {
    MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets this thread, and those that it starts, read mapped files. We may have been started with SIGBUS blocked, and a
/// fault then kills whatever the handler.
pub fn survive_faults() {
    // SAFETY: zeroes are a valid `sigaction` and signal set, and every pointer outlives its call.
    unsafe {
        EARLIER_ACTION.get_or_init(|| {
            let [mut action, mut earlier]: [libc::sigaction; 2] = std::mem::zeroed();
            action.sa_sigaction = on_bus_error as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(libc::SIGBUS, &action, &mut earlier);
            earlier
        });
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGBUS);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
    }
}

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, and these calls are safe in a handler.
    unsafe {
        let is_fault = matches!((*info).si_code, libc::BUS_ADRERR | libc::BUS_OBJERR | libc::BUS_MCEERR_AR);
        if is_fault && replace_with_zeros((*info).si_addr() as usize) {
            return;
        }
        if let Some(earlier) = EARLIER_ACTION.get().filter(|earlier| is_fault || earlier.sa_sigaction != libc::SIG_IGN)
        {
            libc::sigaction(signal, earlier, std::ptr::null_mut());
            libc::raise(signal);
        }
    }
}

/// The lock is safe to take: a fault comes from this thread's own read, and none that holds the lock reads a file.
fn replace_with_zeros(address: usize) -> bool {
    let mappings = mappings();
    let holder = mappings.range(..=address).next_back().filter(|&(start, (length, _))| address - start < *length);
    let Some((&start, (length, has_changed))) = holder else { return false };
    has_changed.store(true, Ordering::SeqCst);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
    // SAFETY: the range is that of a `Mapped`, which cannot be dropped while we hold the lock.
    unsafe { libc::mmap(start as *mut c_void, *length, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapped(contents: &[u8]) -> (tempfile::NamedTempFile, Mapped) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, contents).unwrap();
        let mapped = Mapped::new(file.as_file(), file.as_file().metadata().unwrap()).unwrap();
        (file, mapped)
    }

    #[test]
    fn a_file_that_is_cut_reads_as_zeros_and_says_so_for_good() {
        let [(file, cut), (_other, whole)] = [7, 8].map(|byte| mapped(&[byte; 1 << 17]));
        file.as_file().set_len(100).unwrap();
        assert_eq!(std::hint::black_box(&cut)[1 << 16], 0);
        std::fs::write(&file, [7; 1 << 17]).unwrap();
        assert_eq!((cut.has_changed(), whole.has_changed(), whole[1 << 16]), (true, false, 8));
    }

    #[test]
    fn a_file_that_is_written_over_between_two_reads_says_so() {
        let (file, mapped) = mapped(b"the old build");
        assert!(!mapped.has_changed());
        std::fs::write(&file, b"the new build").unwrap();
        assert!(mapped.has_changed());
    }

    #[test]
    fn one_that_only_grows_has_not_changed() {
        let (file, mapped) = mapped(b"a line");
        std::os::unix::fs::FileExt::write_all_at(file.as_file(), b" and more", 6).unwrap();
        assert!(!mapped.has_changed());
    }
}
