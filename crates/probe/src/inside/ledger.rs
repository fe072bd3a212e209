//! Who holds device memory. Entries live in shared cells; the index that finds them by address is private.
//!
//! Allocating threads take turns at one lock. Launches never take it, and nor does a client.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::SeqCst;

use super::cache::mix;
use super::store::Store;
use crate::os;
use crate::shared::requests::Topic;
use crate::shared::ring::Word;
use crate::shared::{Allocation, Change, DeviceTotals, Gauge, MAX_ALLOCATIONS, MemoryKind};

const BUCKETS: usize = 1 << 20;

pub struct Ledger {
    store: Store,
    locked: &'static Locked,
}

struct Locked {
    mutex: UnsafeCell<[u64; 8]>,
    index: UnsafeCell<Index>,
}

// SAFETY: the index is reached only through `Book`, which holds the mutex.
unsafe impl Sync for Locked {}

/// Cells are counted from 1 here, so that 0 is none.
struct Index {
    last_serial: u64,
    last_stamp: u64,
    free: u32,
    buckets: [u32; BUCKETS],
    links: [Link; MAX_ALLOCATIONS],
}

#[derive(Clone, Copy, Default)]
pub struct Link {
    key: Key,
    /// In its bucket, or in the list of free cells.
    next: u32,
    /// Plain CUDA memory: one more than the index of its context. Virtual memory: how many handles and mappings keep
    /// it. A mapping: the cell of its virtual memory.
    pub owner: u32,
}

/// How the program names an allocation. A tensor starts at the same address as its segment, so each has its space.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Key(u64);

impl Key {
    pub fn address(address: u64) -> Self {
        Self(address)
    }

    pub fn of(kind: MemoryKind, name: u64) -> Self {
        Self(name ^ (kind as u64) << 58)
    }
}

/// An entry. It stays valid, and harmless, after the entry is gone.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub cell: u32,
    serial: u64,
}

/// The ledger, locked.
pub struct Book {
    ledger: &'static Ledger,
    index: &'static mut Index,
}

impl Ledger {
    pub fn new(store: Store) -> Option<Self> {
        // SAFETY: the index is made of integers.
        Some(Self { store, locked: unsafe { os::zeroed() }? })
    }

    pub fn book(&'static self) -> Book {
        // SAFETY: zeroes are an unlocked mutex, and holding it makes the index ours.
        unsafe {
            os::pthread_mutex_lock(self.locked.mutex.get());
            Book { ledger: self, index: &mut *self.locked.index.get() }
        }
    }

    pub fn totals(&self, device: i16) -> Option<&'static DeviceTotals> {
        let ledger = &self.store.shared.header.kept.ledger;
        usize::try_from(device).map_or(Some(&ledger.host), |device| ledger.devices.get(device))
    }

    /// A client opens its request and then reads the cells, so a change is in the one or the other.
    pub fn announce(&self, action: u64, allocation: Allocation) {
        core::sync::atomic::fence(SeqCst);
        let slots = self.store.shared.requests.active.get();
        if slots != 0 {
            let change = Change { allocation: allocation.into(), time_ns: os::now_ns(), action, ..Change::default() };
            self.store.offer(slots, Topic::Ledger, change.time_ns, |_| change.into());
        }
    }
}

impl Drop for Book {
    fn drop(&mut self) {
        // SAFETY: locked by `book`.
        unsafe { os::pthread_mutex_unlock(self.ledger.locked.mutex.get()) };
    }
}

impl Gauge {
    fn change(&self, by: u64) {
        self.now.set(self.now.get().wrapping_add(by));
        self.peak.set(self.peak.get().max(self.now.get()));
    }
}

impl Book {
    pub fn link(&mut self, cell: u32) -> Option<&mut Link> {
        self.index.links.get_mut((cell as usize).wrapping_sub(1))
    }

    fn bucket(&mut self, key: Key) -> &mut u32 {
        &mut self.index.buckets[mix(0, key.0) as usize % BUCKETS]
    }

    pub fn read(&self, cell: u32) -> Option<Allocation> {
        Some(self.ledger.store.shared.ledger.get((cell as usize).wrapping_sub(1))?.read()?.1.into())
    }

    pub fn ticket(&self, cell: u32) -> Option<Ticket> {
        Some(Ticket { cell, serial: self.read(cell)?.serial })
    }

    fn redeem(&self, ticket: Ticket) -> Option<Allocation> {
        self.read(ticket.cell).filter(|allocation| allocation.serial == ticket.serial)
    }

    fn write(&mut self, cell: u32, allocation: Option<Allocation>) {
        let Some(place) = self.ledger.store.shared.ledger.get((cell as usize).wrapping_sub(1)) else { return };
        self.index.last_stamp += 1;
        match allocation {
            Some(allocation) => place.write(self.index.last_stamp, allocation.into()),
            None => place.stamp.set(0),
        }
    }

    /// Peaks follow the program's calls, so memory leaves them when its free is asked for.
    fn count(&self, allocation: Allocation, bytes: u64) {
        let totals = self.ledger.totals(allocation.device);
        if allocation.kind == MemoryKind::Tensor as u8 {
            totals.inspect(|totals| totals.tensors.change(bytes));
        } else if allocation.kind != MemoryKind::Mapping as u8 {
            totals.inspect(|totals| totals.reserved.change(bytes));
            self.ledger.store.shared.header.kept.ledger.all.change(bytes);
        }
    }

    pub fn add(&mut self, key: Key, mut allocation: Allocation, owner: u32) -> Option<Ticket> {
        let totals = &self.ledger.store.shared.header.kept.ledger;
        let cell = match self.index.free {
            0 if totals.cells.get() as usize >= MAX_ALLOCATIONS => {
                totals.overflow.add(1);
                totals.overflow_bytes.add(allocation.bytes);
                return None;
            }
            0 => totals.cells.add(1) as u32 + 1,
            free => {
                self.index.free = self.link(free)?.next;
                free
            }
        };
        self.index.last_serial += 1;
        allocation.serial = self.index.last_serial;
        let next = core::mem::replace(self.bucket(key), cell);
        *self.link(cell)? = Link { key, next, owner };
        self.write(cell, Some(allocation));
        self.count(allocation, allocation.bytes);
        self.ledger.announce(Change::ALLOCATED, allocation);
        Some(Ticket { cell, serial: allocation.serial })
    }

    /// The newest entry with this key. Look it up before the real free: after that, the address may be another thread's.
    pub fn find(&mut self, key: Key) -> Option<Ticket> {
        let mut cell = *self.bucket(key);
        while self.link(cell)?.key != key {
            cell = self.link(cell)?.next;
        }
        self.ticket(cell)
    }

    fn unlink(&mut self, cell: u32) -> Option<()> {
        let Link { key, next, .. } = *self.link(cell)?;
        let mut before = *self.bucket(key);
        if before == cell {
            *self.bucket(key) = next;
            return Some(());
        }
        while self.link(before)?.next != cell {
            before = self.link(before)?.next;
        }
        self.link(before)?.next = next;
        Some(())
    }

    /// The program has let go of it, but the device may still be using it.
    pub fn request_free(&mut self, ticket: Ticket) {
        if let Some(allocation) = self.redeem(ticket).filter(|allocation| allocation.awaiting_free == 0) {
            self.unlink(ticket.cell);
            self.count(allocation, allocation.bytes.wrapping_neg());
            let allocation = Allocation { awaiting_free: 1, ..allocation };
            self.write(ticket.cell, Some(allocation));
            self.ledger.announce(Change::FREE_REQUESTED, allocation);
        }
    }

    pub fn remove(&mut self, ticket: Ticket) {
        let Some(allocation) = self.redeem(ticket) else { return };
        if allocation.awaiting_free == 0 {
            self.unlink(ticket.cell);
            self.count(allocation, allocation.bytes.wrapping_neg());
        }
        let next = core::mem::replace(&mut self.index.free, ticket.cell);
        if let Some(link) = self.link(ticket.cell) {
            *link = Link { next, ..Link::default() };
        }
        self.write(ticket.cell, None);
        self.ledger.announce(Change::FREED, allocation);
    }

    pub fn set_address(&mut self, ticket: Ticket, address: u64) {
        if let Some(allocation) = self.redeem(ticket).map(|allocation| Allocation { address, ..allocation }) {
            self.write(ticket.cell, Some(allocation));
            self.ledger.announce(Change::MAPPED, allocation);
        }
    }

    pub fn remove_where(&mut self, test: impl Fn(Allocation, u32) -> bool) {
        for cell in 1..=self.ledger.store.shared.ledger_in_use().len() as u32 {
            let owner = self.link(cell).map_or(0, |link| link.owner);
            if let Some(allocation) = self.read(cell).filter(|&allocation| test(allocation, owner)) {
                self.remove(Ticket { cell, serial: allocation.serial });
            }
        }
    }
}
