//! `threading.Lock` and `threading.RLock`: which one a thread is blocked on, and who holds it.
//!
//! Their structures are private to `_threadmodule.c`. In every version the first word after the header is the lock
//! itself or a pointer to its semaphore, and an RLock's second word is its owner.

use crate::code::Frame;
use crate::object::Heap;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Lock {
    pub object: u64,
    pub reentrant: bool,
}

impl Heap<'_> {
    fn as_lock(&self, object: u64) -> Option<Lock> {
        match self.type_of(object)?.name.as_str() {
            "_thread.lock" => Some(Lock { object, reentrant: false }),
            "_thread.RLock" => Some(Lock { object, reentrant: true }),
            _ => None,
        }
    }

    /// The lock that the call in progress in `frame` is about, confirmed by the address that the thread sleeps on.
    pub fn lock_waited_for(&self, frame: &Frame, futex: u64) -> Option<Lock> {
        // A thread that waits for a `PyMutex` sleeps on a semaphore of its own, just after the mutex's address.
        let parked_for = self.memory.u64(futex.wrapping_sub(8));
        let is_it = |lock: &Lock| {
            self.body(lock.object, 0) == Some(futex)
                || parked_for == Some(lock.object.wrapping_add(self.layout.object_body))
        };
        self.stack_room(frame)?.into_iter().filter_map(|value| self.as_lock(self.receiver(value)?)).find(is_it)
    }

    /// The `pthread_t` of an RLock's owner.
    pub fn rlock_owner(&self, lock: Lock) -> Option<u64> {
        self.body(lock.object, 1).filter(|&owner| lock.reentrant && owner != 0)
    }

    /// The lock itself, or that of a Condition.
    pub fn lock_within(&self, object: u64) -> Option<Lock> {
        self.as_lock(object).or_else(|| {
            let attributes = self.attributes(object)?;
            self.find(&attributes, "_waiters")?;
            self.as_lock(self.find(&attributes, "_lock")?)
        })
    }

    /// The locks whose `with` blocks these frames are in, less one that `Condition.wait` has let go of.
    pub fn locks_entered(&self, frames: &[&Frame]) -> Vec<Lock> {
        let mut locks = Vec::new();
        for frame in frames {
            let values = self.block_values(frame).unwrap_or_default();
            // A block keeps the bound `__exit__`; from 3.14 on, the object apart.
            locks.extend(values.into_iter().filter_map(|value| self.lock_within(self.receiver(value)?)));
        }
        for frame in frames.iter().filter(|frame| frame.is("/threading.py", "wait")) {
            let released = self.variable(frame, "self").and_then(|condition| self.lock_within(condition));
            locks.retain(|&lock| Some(lock) != released);
        }
        locks
    }
}
