//! What a futex belongs to, and who owns that.
//!
//! It goes by the call's arguments and by the structures of glibc and musl, so it needs no symbol. A name on the
//! stack only ever makes it claim less.

use model::{Blocker, Frame, Holder, Memory, Via};
use python::thread_record;
use sys::proc::Syscall;

use super::calls::{self, Sysno};
use super::ids::Ids;
use crate::space::AddressSpace;

const TID_MASK: u32 = 0x3fff_ffff;
const WAITERS: u32 = 0x8000_0000;
/// PID_MAX_LIMIT.
const HIGHEST_TID: u32 = 1 << 22;
const FUTEX_LOCK_PI2: i32 = 13;

/// Parts of the names of functions that take a lock which records no owner.
const OWNERLESS_MUTEXES: [&str; 4] =
    ["Mutex>::lock_contended", "Mutex::lock_contended", "__cxa_guard_acquire", "pthread_once"];
/// The same for locks whose waiters each park on a word of their own: parking_lot's, and Java's monitors.
const PARKING_MUTEXES: [&str; 3] = ["RawMutex::lock_slow", "RawMutex>::lock_slow", "ObjectMonitor::enter"];
/// How many frames may lie between such a function and the system call.
const PARKING_DEPTH: usize = 8;
const RWLOCKS: [&str; 5] =
    ["pthread_rwlock_", "read_contended", "write_contended", "lock_exclusive_slow", "lock_shared_slow"];
const CONDITIONS: [&str; 4] = ["pthread_cond_", "sem_wait", "sem_timedwait", "pthread_barrier_"];

/// The address that a thread in this call sleeps on.
pub fn address(syscall: &Syscall) -> Option<u64> {
    (calls::number(syscall) == Some(Sysno::futex)).then_some(syscall.arguments[0])
}

struct Futex<'a> {
    memory: &'a dyn Memory,
    address: u64,
    command: i32,
    is_private: bool,
    expected: u32,
}

/// A kind of lock, where it starts, and its owner's tid as the process numbers it.
type Lock = (Via, u64, Option<u32>);

pub fn blocker(space: &AddressSpace, ids: &Ids, syscall: &Syscall, frames: &[Frame]) -> Option<Blocker> {
    let [_, operation, expected, ..] = syscall.arguments;
    let (address, command) = (address(syscall)?, operation as i32 & libc::FUTEX_CMD_MASK);
    let is_private = operation as i32 & libc::FUTEX_PRIVATE_FLAG != 0;
    let futex = Futex { memory: space, address, command, is_private, expected: expected as u32 };
    let is_shared = space.mapping_at(address).is_some_and(|mapping| mapping.shared);

    let native = frames.iter().take_while(|frame| !frame.is_python()).filter(|frame| !frame.inlined);
    let is_within = |depth, names: &[&str]| {
        let mut functions = native.clone().take(depth).filter_map(|frame| frame.function.as_deref());
        functions.any(|function| names.iter().any(|name| function.contains(name)))
    };
    let is_in = |names| is_within(3, names);
    let innermost = native.clone().next();
    let is_in_musl =
        || innermost.is_some_and(|frame| frame.module.starts_with("ld-musl") || &*frame.module == "libc.so");
    let lock = match () {
        _ if is_within(PARKING_DEPTH, &PARKING_MUTEXES) => {
            return Some(Blocker::new(Via::Mutex));
        }
        _ if is_in(&CONDITIONS) => None,
        _ if is_in(&OWNERLESS_MUTEXES) => Some((Via::Mutex, address, None)),
        _ if is_in(&RWLOCKS) => futex.rwlock().or(Some((Via::RwLock, address, None))),
        _ if innermost.is_some_and(|frame| frame.function.as_deref() == Some("__lock")) => futex.musl_own_lock(),
        _ => (futex.mutex().or_else(|| futex.join()).or_else(|| futex.stream_lock()))
            .or_else(|| futex.musl_stream_lock())
            .or_else(|| futex.musl_rwlock())
            .or_else(|| futex.musl_own_lock().filter(|_| is_in_musl()))
            .or_else(|| futex.rwlock().filter(|lock| lock.2.is_some_and(|tid| ids.outer(tid).is_some())))
            .or_else(|| is_in(&["pthread_mutex_", "lll_lock_wait"]).then_some((Via::Mutex, address, None))),
    };
    let Some((via, start, owner)) = lock else {
        return Some(Blocker::new(if is_shared { Via::SharedCondition } else { Via::Condition }));
    };
    let holder = |tid| match ids.outer(tid) {
        Some(tid) => Holder::Thread(tid),
        // Whether it is another process's is settled once all have been read.
        None if is_shared => Holder::Thread(tid),
        None => Holder::Exited(tid),
    };
    let name = (via != Via::Join).then(|| space.variable_at(start).unwrap_or_else(|| format!("{start:#x}")));
    Some(Blocker { name, holders: owner.map(holder).into_iter().collect(), ..Blocker::new(via) })
}

/// By the structures alone, for a sampler, which names the stack later.
pub fn lock(memory: &dyn Memory, syscall: &Syscall) -> Option<Lock> {
    let (operation, expected) = (syscall.arguments[1] as i32, syscall.arguments[2] as u32);
    let (command, is_private) = (operation & libc::FUTEX_CMD_MASK, operation & libc::FUTEX_PRIVATE_FLAG != 0);
    let futex = Futex { memory, address: address(syscall)?, command, is_private, expected };
    let written = || futex.rwlock().filter(|lock| lock.2.is_some());
    futex.mutex().or_else(|| futex.join()).or_else(|| futex.stream_lock()).or_else(written)
}

impl Futex<'_> {
    fn words<const N: usize>(&self, start: u64) -> Option<[u32; N]> {
        let bytes = self.memory.bytes(start, N * 4)?;
        Some(std::array::from_fn(|index| u32::from_le_bytes(bytes.as_chunks().0[index])))
    }

    /// glibc's `pthread_mutex_t` is lock, count, owner, users, kind. musl's has its type before the lock.
    fn mutex(&self) -> Option<Lock> {
        let is_tid = |tid: &u32| (1..=HIGHEST_TID).contains(tid);
        let is_inherited = matches!(self.command, libc::FUTEX_LOCK_PI | FUTEX_LOCK_PI2);
        if !is_inherited && self.expected != 2 && self.expected & WAITERS == 0 {
            return None;
        }
        let [lock, _, owner, users, kind] = self.words(self.address)?;
        let is_glibcs = self.address.is_multiple_of(8);
        if is_inherited || self.expected & WAITERS != 0 {
            // Robust and priority-inheriting mutexes, and all of musl's but the plain one, keep the tid in the lock.
            let musl_type = (!is_glibcs).then(|| self.memory.u32(self.address.wrapping_sub(4))).flatten();
            let start = if is_glibcs { self.address } else { self.address.wrapping_sub(4) };
            let tid = Some(lock & TID_MASK).filter(is_tid)?;
            return match musl_type {
                _ if is_inherited => Some((Via::Mutex, start, Some(tid))),
                Some(kind) if kind < 0x100 => Some((Via::Mutex, start, (kind & 15 != 0).then_some(tid))),
                None if owner == tid => Some((Via::Mutex, start, Some(tid))),
                _ => None,
            };
        }
        let fits = is_glibcs && lock != 0 && (1..HIGHEST_TID).contains(&users) && kind < 0x400 && is_tid(&owner);
        fits.then_some((Via::Mutex, self.address, Some(owner)))
    }

    /// A joiner sleeps on a word inside the other thread's descriptor.
    fn join(&self) -> Option<Lock> {
        let (descriptor, tid) = thread_record::joined(self.memory, self.address, self.expected)?;
        (tid <= HIGHEST_TID).then_some((Via::Join, descriptor, Some(tid)))
    }

    /// The lock of one of glibc's `FILE`s is lock, count, and the owner's descriptor.
    fn stream_lock(&self) -> Option<Lock> {
        (self.command == libc::FUTEX_WAIT && self.expected == 2).then_some(())?;
        let owner = self.memory.u64(self.address.wrapping_add(8))?;
        thread_record::is_glibcs(self.memory, owner).then_some(())?;
        Some((Via::Mutex, self.address, Some(python::kernel_tid(self.memory, owner)?)))
    }

    /// The lock of one of musl's `FILE`s is its owner's tid and a bit for waiters. An owner that exits leaves the bit.
    fn musl_stream_lock(&self) -> Option<Lock> {
        const HAS_WAITERS: u32 = 0x4000_0000;
        const LOCK_OFFSET: u64 = 140;
        let tid = Some(self.expected ^ HAS_WAITERS).filter(|&tid| tid <= HIGHEST_TID)?;
        let start = self.address.checked_sub(LOCK_OFFSET).filter(|start| start.is_multiple_of(8))?;
        let [orientation, _, line_end] = self.words(self.address - 4)?.map(|word| word as i32);
        let fits = (self.command, self.is_private) == (libc::FUTEX_WAIT, true)
            && matches!((orientation, line_end), (-1..=1, -1 | 0 | 10))
            // `mustbezero_1`, and the function that closes it.
            && self.memory.u64(start + 48)? == 0
            && self.memory.u64(start + 24)? != 0;
        fits.then_some((Via::Mutex, start, (tid != 0).then_some(tid)))
    }

    /// musl's `pthread_rwlock_t` is readers, waiters, a flag for sharing, and zeros. It records no owner.
    fn musl_rwlock(&self) -> Option<Lock> {
        (self.command == libc::FUTEX_WAIT && self.expected > WAITERS && self.address.is_multiple_of(8)).then_some(())?;
        let [_, waiters, shared, unused @ ..] = self.words::<14>(self.address)?;
        // Up to musl 1.2.3 a semaphore looks the same, but for that flag, which it has the other way round.
        let fits = (1..HIGHEST_TID).contains(&waiters) && shared == if self.is_private { 0 } else { 128 };
        (fits && unused == [0; 11]).then_some((Via::RwLock, self.address, None))
    }

    /// What musl takes inside `malloc` and the like is one word: the sign bit, and how many threads hold or want it.
    fn musl_own_lock(&self) -> Option<Lock> {
        let fits = self.is_private && (2..HIGHEST_TID).contains(&(self.expected ^ WAITERS));
        fits.then_some((Via::Mutex, self.address, None))
    }

    /// glibc's `pthread_rwlock_t` is readers, writers, two futexes, two words of padding, and the writer's tid.
    fn rwlock(&self) -> Option<Lock> {
        const WRITE_LOCKED: u32 = 2;
        (self.command == libc::FUTEX_WAIT_BITSET && matches!(self.expected, 2 | 3)).then_some(())?;
        let start = self.address.checked_sub(8)? & !7;
        let [readers, _, _, _, 0, 0, writer] = self.words(start)? else { return None };
        (readers & WRITE_LOCKED != 0 && writer <= HIGHEST_TID).then_some((
            Via::RwLock,
            start,
            (writer != 0).then_some(writer),
        ))
    }
}
