//! Reading the semaphores that every lock, queue and condition of multiprocessing is made of.

use model::python::Owner;
use python::{Frame, Heap, Reach, Surveyor};
use rustc_hash::FxHashMap;

use super::evidence::{Hold, On, Signal};
use crate::runtime::Target;

const SYNCHRONIZE: &str = "/multiprocessing/synchronize.py";
pub const QUEUES: &str = "/multiprocessing/queues.py";
const WRAPPERS: [&str; 4] = ["Lock", "RLock", "Semaphore", "BoundedSemaphore"];
const MOST_SEARCHED: usize = 4000;

/// `_multiprocessing.SemLock` is the semaphore's address, the ident of the last thread to take it, how often this
/// process holds it, and its greatest value.
#[derive(Clone, Copy)]
struct SemLock {
    wrapper: u64,
    address: u64,
    ident: u64,
    count: i32,
    most: i32,
}

fn sem_lock(heap: &Heap, wrapper: u64) -> Option<SemLock> {
    let class = heap.type_of(wrapper)?;
    let inner = WRAPPERS.contains(&&*class.name).then(|| heap.attribute(wrapper, "_semlock"))??;
    let counts = heap.body(inner, 2).filter(|_| heap.is_named(inner, "_multiprocessing.SemLock"))?;
    let (address, ident) = (heap.body(inner, 0)?, heap.body(inner, 1)?);
    Some(SemLock { wrapper, address, ident, count: counts as i32, most: (counts >> 32) as i32 })
}

pub struct Semaphores<'a> {
    python: &'a Surveyor<'a>,
    /// By address.
    inodes: FxHashMap<u64, u64>,
    contended: FxHashMap<u64, Option<SemLock>>,
}

impl<'a> Semaphores<'a> {
    pub fn read(target: &Target, python: &'a Surveyor) -> Self {
        // glibc makes each under a temporary name, which may be the one that is left.
        let files =
            (target.shared_files)().into_iter().filter(|file| file.path.to_string_lossy().starts_with("/dev/shm/"));
        let is_semaphore = |path: &std::path::Path| {
            ["sem.", "mp-", "tmp-"].iter().any(|it| path.to_string_lossy()[9..].starts_with(it))
        };
        let inodes: FxHashMap<_, _> =
            files.filter(|file| is_semaphore(&file.path)).map(|it| (it.start, it.inode)).collect();
        // A `sem_t` begins with its value, and the count of its waiters.
        let has_waiters = |address: &&u64| target.memory.u32(address.wrapping_add(4)).is_some_and(|count| count > 0);
        let contended = inodes.keys().filter(has_waiters).map(|&address| (address, None)).collect();
        let mut semaphores = Self { python, inodes, contended };
        semaphores.find_objects();
        semaphores
    }

    /// A process lists those that it made or forked with. One that was sent to it has to be searched for.
    fn find_objects(&mut self) {
        let (python, heap) = (self.python, &self.python.heap);
        let mut lacking = self.contended.len();
        if lacking == 0 {
            return;
        }
        let listed =
            || heap.entries(heap.attribute(python.module("multiprocessing.util")?, "_afterfork_registry.data")?);
        let listed = listed().into_iter().flatten().filter_map(|(_, reference)| heap.body(reference, 0));
        let near = std::iter::once_with(|| {
            let mut reach = Reach::new(python, false);
            python.stacks().flat_map(|(_, frames)| frames).for_each(|frame| reach.add_frame(frame));
            reach
        });
        for found in listed.chain(near.flatten()).take(MOST_SEARCHED).filter_map(|object| sem_lock(heap, object)) {
            let Some(slot) = self.contended.get_mut(&found.address) else { continue };
            lacking -= usize::from(slot.is_none());
            if slot.is_none_or(|known| known.count < found.count) {
                *slot = Some(found);
            }
            if lacking == 0 {
                break;
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.inodes.is_empty()
    }

    pub fn holds(&self) -> Vec<(u64, Hold)> {
        let hold = |lock: &Option<SemLock>| match lock {
            None => Hold::Unknown,
            Some(lock) if lock.count <= 0 => Hold::No,
            Some(lock) => {
                Hold::Yes(if let Some(Owner::Thread(tid)) = self.python.owner(lock.ident) { Some(tid) } else { None })
            }
        };
        let mut holds: Vec<_> =
            self.contended.iter().map(|(address, lock)| (self.inodes[address], hold(lock))).collect();
        holds.sort_unstable_by_key(|hold| hold.0);
        holds
    }

    /// Of the lock or semaphore at this path from the object.
    pub fn inode_at(&self, object: u64, path: &str) -> Option<u64> {
        let heap = &self.python.heap;
        self.inodes.get(&sem_lock(heap, heap.attribute(object, path)?)?.address).copied()
    }

    /// Of each `Condition.wait` that the frames are in, the semaphore on which it will say that it has woken.
    pub fn slept_on(&self, frames: &[&Frame]) -> impl Iterator<Item = u64> {
        let waits = frames.iter().filter(|frame| frame.is(SYNCHRONIZE, "wait"));
        waits.filter_map(|frame| self.inode_at(self.python.heap.variable(frame, "self")?, "_woken_count"))
    }

    /// What a thread that sleeps at this address waits for, and the object that stands for it.
    pub fn wait(&self, frames: &[&Frame], futex: u64) -> Option<(On, Option<u64>)> {
        let (heap, inode) = (&self.python.heap, *self.inodes.get(&futex)?);
        let lock = self.contended.get(&futex).copied().flatten();
        let library = || frames.iter().take_while(|frame| frame.is_standard_library());
        let selves = || library().filter_map(|frame| heap.variable(frame, "self"));
        let is_field = |path| selves().any(|object| self.inode_at(object, path) == Some(inode));
        let is_in = |class| selves().any(|object| heap.is_named(object, class));
        let is_in_block = frames.first()?.is(SYNCHRONIZE, "__enter__");
        let on = match lock {
            _ if is_field("_rlock") => On::Turn(inode),
            _ if is_field("_sem") => On::Room,
            _ if is_field("_woken_count") => On::Sleepers(inode),
            _ if is_field("_wait_semaphore") => On::Signal(match () {
                _ if is_in("Event") => Signal::Event,
                _ if is_in("Barrier") => Signal::Barrier,
                _ if is_in("JoinableQueue") => Signal::QueueJoin,
                _ => Signal::Condition,
            }),
            Some(SemLock { most: 1, .. }) => On::Lock(inode),
            Some(SemLock { most, .. }) if most < i32::MAX || is_in_block => On::Permit(inode),
            _ => On::Signal(Signal::Semaphore),
        };
        Some((on, lock.map(|lock| lock.wrapper)))
    }
}
