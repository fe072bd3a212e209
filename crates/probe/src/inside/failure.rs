//! Keeps the ledger in a file when an allocation fails, since the process may be about to end.

use core::ffi::c_int;
use core::sync::atomic::AtomicU64;

use super::callback::Callback;
use super::ledger::Ledger;
use super::store::Store;
use super::worker::Worker;
use crate::os::{self, MILLISECOND, SECOND, Text};
use crate::shared::ring::Word;
use crate::shared::{Allocation, Change, FAILURE_MAGIC, FAILURE_VERSION};

/// Allocators fail, free their caches and try again as a matter of routine. Beyond this allowance, writing snapshots
/// takes at most a hundredth of the time.
const ALLOWANCE_NS: u64 = 200 * MILLISECOND;
const PATIENCE_NS: u64 = 5 * SECOND;
const EXTENSION: &[u8] = b".gpumem";

type Path = Text<1024>;

pub struct Failures {
    store: Store,
    /// When the time spent so far will have been paid off.
    paid_off_ns: AtomicU64,
    /// The count of failures as of the last snapshot.
    written: AtomicU64,
    complained: AtomicU64,
}

impl Failures {
    pub fn new(store: Store) -> Self {
        let [paid_off_ns, written, complained] = Default::default();
        Self { store, paid_off_ns, written, complained }
    }

    /// The worker writes the file: a full disk, a hung one or a closed stderr then costs the program a bounded wait.
    pub fn keep(&'static self, allocation: Allocation, ledger: &'static Ledger, worker: &'static Worker) {
        let failure = &self.store.shared.header.kept.failure;
        let count = {
            let _book = ledger.book();
            let count = failure.count.add(1).wrapping_add(1);
            failure.allocation.write(count, allocation.into());
            failure.unix_ns.set(os::unix_ns());
            ledger.announce(Change::FAILED, allocation);
            count
        };
        let start = os::now_ns();
        if self.paid_off_ns.get() > start + 100 * ALLOWANCE_NS {
            return;
        }
        let keep = Callback::new(move || {
            self.keep_snapshot(allocation.bytes);
            self.written.modify(|written| Some(written.max(count)));
        });
        worker.start();
        if keep.is_some_and(|keep| worker.take(keep).is_ok()) {
            worker.wake();
            os::wait_until(PATIENCE_NS, || self.written.get() >= count);
        }
        let spent = os::now_ns().wrapping_sub(start);
        self.paid_off_ns.modify(|paid_off| Some(paid_off.max(start).saturating_add(spent.saturating_mul(100))));
    }

    /// Each snapshot takes the place of the one before.
    fn keep_snapshot(&self, bytes: u64) {
        let failure = &self.store.shared.header.kept.failure;
        let mut host = Text::<256>::of(&[]);
        // SAFETY: the last byte stays NUL.
        failure.host.set(
            self.store
                .text(unsafe {
                    os::gethostname(host.as_ptr(), 255);
                    os::c_bytes(host.as_ptr())
                })
                .into(),
        );
        let ranks = [c"RANK", c"OMPI_COMM_WORLD_RANK", c"PMIX_RANK", c"PMI_RANK", c"SLURM_PROCID"];
        failure.rank.set(self.store.text(first_set(&ranks).unwrap_or_default()).into());

        let folder = first_set(&[c"STALLSCOPE_OOM_DIR", c"TMPDIR"]).unwrap_or(b"/tmp");
        let mut path = Path::of(&[folder, b"/stallscope-oom-"]);
        path.push_number::<10>(os::getpid() as u64);
        [&b"-XXXXXX"[..], EXTENSION].into_iter().for_each(|part| path.push(part));
        let mut message = Text::<1400>::of(&[b"stallscope: a GPU allocation of "]);
        message.push_number::<10>(bytes);

        let written = self.write_snapshot(&mut path);
        if let Some((length, first)) = self.store.shared.arena.item(failure.path.get() as u32) {
            // SAFETY: a text's bytes are in its words and never change; both paths end in NUL.
            unsafe {
                let first =
                    core::slice::from_raw_parts(first.as_ptr().cast(), (length as usize).min(size_of_val(first)));
                if written && os::rename(path.as_ptr(), Path::of(&[first]).as_ptr()) != 0 {
                    os::unlink(path.as_ptr());
                }
            }
            return;
        }
        let ending: [&[u8]; 2] = if written {
            failure.path.set(self.store.text(path.as_bytes()).into());
            [b" bytes failed. To see who held the memory: stallscope gpu memory ", path.as_bytes()]
        } else if self.complained.replace(0, 1) {
            [b" bytes failed, and no snapshot could be written in ", folder]
        } else {
            return;
        };
        ending.into_iter().chain([&b"\n"[..]]).for_each(|part| message.push(part));
        write_all(2, os::bytes_of(message.as_bytes()));
    }

    fn write_snapshot(&self, path: &mut Path) -> bool {
        const CLOSE_ON_EXEC: c_int = 0o2_000_000;
        // SAFETY: the template ends in NUL, and has its X's before the extension.
        let fd = unsafe { os::mkostemps(path.as_ptr(), EXTENSION.len() as c_int, CLOSE_ON_EXEC) };
        if fd < 0 {
            return false;
        }
        let shared = self.store.shared;
        // Other threads go on allocating, so the counts in the file are what say how much follows.
        let mut kept = [0u64; size_of::<crate::shared::Kept>() / 8];
        let words = core::ptr::from_ref(&shared.header.kept).cast::<AtomicU64>();
        // SAFETY: `Kept` is made of atomic words.
        kept.iter_mut().enumerate().for_each(|(index, word)| *word = unsafe { &*words.add(index) }.get());
        let cells = kept[core::mem::offset_of!(crate::shared::Kept, ledger.cells) / 8] as usize;
        let arena = shared.arena.written();
        let start = [u64::from_le_bytes(FAILURE_MAGIC), FAILURE_VERSION];
        let used = arena.len().saturating_sub(1) as u64;
        let ledger = shared.ledger.get(..cells).unwrap_or(&[]);
        let parts =
            [os::bytes_of(&start), os::bytes_of(&kept), os::bytes_of(&used), os::bytes_of(arena), os::bytes_of(ledger)];
        let written = parts.into_iter().all(|part| write_all(fd, part));
        // SAFETY: our own descriptor and file.
        unsafe {
            let whole = os::close(fd) == 0 && written;
            if !whole {
                os::unlink(path.as_ptr());
            }
            whole
        }
    }
}

fn first_set(names: &[&core::ffi::CStr]) -> Option<&'static [u8]> {
    names.iter().map(|name| os::variable(name)).find(|value| !value.is_empty())
}

fn write_all(fd: c_int, (mut bytes, mut length): (*const u8, usize)) -> bool {
    while length > 0 {
        // SAFETY: the range is that of a live value.
        let Ok(written @ 1..) = usize::try_from(unsafe { os::write(fd, bytes, length) }) else { return false };
        (bytes, length) = (bytes.wrapping_add(written), length.saturating_sub(written));
    }
    true
}
