//! A bounded queue that never waits, and whose cells can be read by bystanders.

use core::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, fence};

/// An atomic word. The tests substitute loom's.
pub trait Word {
    fn read(&self, order: Ordering) -> u64;
    fn write(&self, value: u64, order: Ordering);
    /// Sequentially consistent.
    fn replace(&self, old: u64, new: u64) -> bool;
    /// Sequentially consistent, wrapping.
    fn add(&self, amount: u64) -> u64;
    fn fence(order: Ordering);

    fn get(&self) -> u64 {
        self.read(Acquire)
    }

    fn set(&self, value: u64) {
        self.write(value, Release);
    }

    /// Applies `change` until it holds or gives up. Returns the value that it replaced.
    fn modify(&self, change: impl Fn(u64) -> Option<u64>) -> Option<u64> {
        loop {
            let old = self.get();
            if self.replace(old, change(old)?) {
                return Some(old);
            }
        }
    }
}

impl Word for AtomicU64 {
    #[inline]
    fn read(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    #[inline]
    fn write(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }

    #[inline]
    fn replace(&self, old: u64, new: u64) -> bool {
        self.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
    }

    #[inline]
    fn add(&self, amount: u64) -> u64 {
        self.fetch_add(amount, SeqCst)
    }

    #[inline]
    fn fence(order: Ordering) {
        fence(order);
    }
}

/// `N` words under a stamp: one writer at a time, and readers that get all of a value or nothing.
#[repr(C)]
pub struct Cell<const N: usize, W = AtomicU64> {
    /// Zero while the cell is empty or being written. No two values of a cell have the same stamp.
    pub stamp: W,
    pub words: [W; N],
}

impl<const N: usize, W: Word> Cell<N, W> {
    #[inline]
    pub fn write(&self, stamp: u64, words: [u64; N]) {
        self.stamp.write(0, Relaxed);
        W::fence(Release);
        for (word, value) in self.words.iter().zip(words) {
            word.write(value, Relaxed);
        }
        self.stamp.set(stamp);
    }

    #[inline]
    pub fn read(&self) -> Option<(u64, [u64; N])> {
        let stamp = self.stamp.get();
        let words = self.words.each_ref().map(|word| word.read(Relaxed));
        W::fence(Acquire);
        (stamp != 0 && self.stamp.read(Relaxed) == stamp).then_some((stamp, words))
    }
}

/// Keeps what producers write off the cache line of what consumers write.
#[repr(C, align(64))]
pub struct Line<W>(pub W);

/// Positions only grow. Those from `tail` up to `head` are taken.
#[repr(C)]
pub struct Cursors<W = AtomicU64> {
    pub head: Line<W>,
    pub tail: Line<W>,
}

/// A view of a ring, for any number of producers and consumers. All zeroes are an empty ring.
pub struct Ring<'a, const N: usize, W = AtomicU64> {
    pub cursors: &'a Cursors<W>,
    /// A power of two of them.
    pub cells: &'a [Cell<N, W>],
}

impl<const N: usize, W: Word> Ring<'_, N, W> {
    #[inline]
    pub fn head(&self) -> u64 {
        self.cursors.head.0.read(SeqCst)
    }

    #[inline]
    pub fn tail(&self) -> u64 {
        self.cursors.tail.0.get()
    }

    #[inline]
    pub fn backlog(&self) -> u64 {
        let tail = self.tail();
        self.head().saturating_sub(tail).min(self.cells.len() as u64)
    }

    #[inline]
    pub fn index(&self, position: u64) -> usize {
        position as usize & self.cells.len().wrapping_sub(1)
    }

    /// Takes the next position, unless the ring is full. Consumers stop there until it is published.
    #[inline]
    pub fn claim(&self) -> Option<u64> {
        let has_room = |head: u64| head.saturating_sub(self.tail()) < self.cells.len() as u64;
        self.cursors.head.0.modify(|head| has_room(head).then_some(head.wrapping_add(1)))
    }

    #[inline]
    pub fn publish(&self, position: u64, words: [u64; N]) {
        if let Some(cell) = self.cells.get(self.index(position)) {
            cell.write(position.wrapping_add(1), words);
        }
    }

    /// False if the ring is full.
    #[inline]
    pub fn push(&self, words: [u64; N]) -> bool {
        self.claim().map(|position| self.publish(position, words)).is_some()
    }

    /// What was published at `position`, consumed or not, unless it has been overwritten.
    #[inline]
    pub fn peek(&self, position: u64) -> Option<[u64; N]> {
        let (stamp, words) = self.cells.get(self.index(position))?.read()?;
        (stamp == position.wrapping_add(1)).then_some(words)
    }

    #[inline]
    pub fn pop(&self) -> Option<[u64; N]> {
        loop {
            let tail = self.tail();
            match self.peek(tail) {
                Some(words) if self.cursors.tail.0.replace(tail, tail.wrapping_add(1)) => return Some(words),
                None if self.tail() == tail => return None,
                _ => {}
            }
        }
    }

    /// For a ring's only consumer: frees everything before `position`.
    #[inline]
    pub fn consume_to(&self, position: u64) {
        self.cursors.tail.0.set(position);
    }
}
