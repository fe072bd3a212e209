//! Streams and queues, each with its ring of work. This is the launching side of the event manager.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::cache::Cache;
use super::callback::Callback;
use super::store::Store;
use crate::os;
use crate::shared::ring::{Cell, Ring, Word};
use crate::shared::{self, MAX_STREAMS, WORK_CELLS, WORK_WORDS, work_range};

/// The key of a stream that the program has destroyed, until its last work ends.
const RETIRED: u64 = u64::MAX;
/// The key of a stream whose context is gone, and its events with it.
const ORPHANED: u64 = u64::MAX - 1;

pub struct Streams {
    store: Store,
    tables: &'static Tables,
    slots: &'static [Slot; MAX_STREAMS],
}

struct Tables {
    last_id: AtomicU64,
    slots_by_key: Cache<256>,
    /// Beside each cell of the rings.
    pending: [Pending; WORK_CELLS],
}

/// The private half of a stream.
#[derive(Default)]
#[repr(C)]
pub struct Lane {
    /// Zero in a free slot.
    key: AtomicU64,
    /// How many things that the probe did not follow its last work came after.
    pub unseen: AtomicU64,
    pub handle: AtomicU64,
    /// CUDA: the index of its context, its green context, and the thread whose default stream it is.
    pub context: AtomicU64,
    pub green: AtomicU64,
    pub owner: AtomicU64,
    /// CUDA: whether its last work still lacks a marker.
    pub chain: AtomicU64,
    pub polling: Polling,
}

/// The poller's part of a lane, on a cache line that launches do not read.
#[derive(Default)]
#[repr(align(64))]
pub struct Polling {
    /// By whoever consumes the ring.
    held: AtomicU64,
    /// How long the oldest work is known to have been unfinished.
    pub stall_ns: AtomicU64,
    /// OpenCL: what to add to the device's clock, and when that was last worked out.
    pub clock_offset: AtomicU64,
    pub clock_matched_ns: AtomicU64,
}

/// The private half of a piece of work. Publishing its cell publishes this too.
pub struct Pending {
    start: AtomicU64,
    end: AtomicU64,
    /// The correlation, under the slots of the traces that want the work.
    traced: AtomicU64,
    callback: AtomicU64,
}

/// The runtime's events around a piece of work. Only a traced CUDA launch has a start, and unmarked work has neither.
#[derive(Clone, Copy)]
pub struct Markers {
    pub start: u64,
    pub end: u64,
}

impl Pending {
    #[inline]
    pub fn fill(&self, markers: Markers, traces: u16, correlation: u64, callback: Option<Callback>) {
        self.start.write(markers.start, Relaxed);
        self.end.write(markers.end, Relaxed);
        self.traced.write(u64::from(traces) << 48 | correlation, Relaxed);
        self.callback.write(callback.map_or(0, Callback::into_word), Relaxed);
    }

    /// Gives unmarked work an event that was recorded later. False if it has one.
    pub fn mark(&self, event: u64) -> bool {
        self.end.replace(0, event)
    }

    pub fn markers(&self) -> Markers {
        Markers { start: self.start.read(Relaxed), end: self.end.get() }
    }

    /// The slots of the traces that want the work, and its correlation.
    pub fn traced(&self) -> (u64, u64) {
        let word = self.traced.read(Relaxed);
        (word >> 48, word & ((1 << 48) - 1))
    }

    /// Only for the holder of the stream.
    pub fn take_callback(&self) -> Option<Callback> {
        let word = Some(self.callback.read(Relaxed)).filter(|&word| word != 0)?;
        self.callback.write(0, Relaxed);
        // SAFETY: stored by `fill`, and now gone from there.
        unsafe { Callback::from_word(word) }
    }
}

#[derive(Default)]
pub struct Description {
    pub handle: u64,
    pub flags: u64,
    pub device: i32,
    /// One more than its index, or zero.
    pub context: usize,
    pub green: u64,
    pub owner: u32,
}

pub type Stream = &'static Slot;

pub struct Slot {
    pub shown: &'static shared::Stream,
    pub lane: Lane,
    cells: &'static [Cell<WORK_WORDS>],
    pending: &'static [Pending],
}

impl Streams {
    pub fn new(store: Store) -> Option<Self> {
        // SAFETY: the tables are made of atomics.
        let (tables, place) = (unsafe { os::zeroed::<Tables>() }?, os::map_zeroed::<[Slot; MAX_STREAMS]>(None)?);
        for (index, shown) in store.shared.streams.iter().enumerate() {
            let (cells, pending) = (store.shared.work.get(work_range(index))?, tables.pending.get(work_range(index))?);
            // SAFETY: there is a place for each stream.
            unsafe { place.cast().add(index).write(Slot { shown, lane: Lane::default(), cells, pending }) };
        }
        // SAFETY: all written, and never unmapped.
        Some(Self { store, tables, slots: unsafe { place.as_ref() } })
    }

    pub fn all(&self) -> impl Iterator<Item = Stream> {
        self.slots.iter().take(self.store.shared.streams_in_use().len()).filter(|stream| stream.id() != 0)
    }

    #[inline(always)]
    pub fn known(&self, key: u64) -> Option<Stream> {
        let cached = self.tables.slots_by_key.get(key).and_then(|slot| self.slots.get(slot as usize - 1));
        cached.filter(|stream| stream.lane.key.get() == key).or_else(|| self.find(key))
    }

    #[cold]
    fn find(&self, key: u64) -> Option<Stream> {
        let mut in_use = self.slots.iter().take(self.store.shared.streams_in_use().len());
        let slot = in_use.position(|stream| stream.lane.key.get() == key && stream.id() != 0)?;
        self.tables.slots_by_key.insert(key, slot as u64 + 1);
        self.slots.get(slot)
    }

    /// Streams get a slot with their first work, since PyTorch makes a hundred and uses a few.
    #[cold]
    pub fn add(&self, key: u64, description: Description) -> Option<Stream> {
        let header = &self.store.shared.header;
        for (slot, stream) in self.slots.iter().enumerate() {
            let Slot { shown, lane, .. } = stream;
            if lane.key.get() == 0 && lane.key.replace(0, key) {
                lane.context.set((description.context as u64).wrapping_sub(1));
                lane.handle.set(description.handle);
                lane.green.set(description.green);
                lane.owner.set(description.owner.into());
                shown.handle.set(description.handle);
                shown.flags.set(description.flags);
                shown.device.set(description.device as u64);
                shown.context.set(description.context as u64);
                shown.first.set(shown.cursors.head.0.get());
                let counts = [&shown.untracked, &shown.error, &shown.failed, &lane.unseen, &lane.chain];
                let times = [&shown.polled_ns, &shown.advanced_ns, &shown.longest_stall_ns];
                let polling = [&lane.polling.stall_ns, &lane.polling.clock_matched_ns];
                counts.into_iter().chain(times).chain(polling).for_each(|word| word.set(0));
                header.stream_slots.modify(|used| Some(used.max(slot as u64 + 1)));
                shown.id.set(self.tables.last_id.add(1).wrapping_add(1));
                return Some(stream);
            }
            // Another thread met the same new stream, and is a few stores from having described it.
            if lane.key.get() == key {
                return os::wait_until(os::SECOND, || stream.id() != 0).then_some(stream);
            }
        }
        header.untracked_calls.add(1);
        None
    }
}

impl Slot {
    #[inline]
    pub fn id(&self) -> u32 {
        self.shown.id.get() as u32
    }

    #[inline]
    pub fn has(&self, flag: u64) -> bool {
        self.shown.flags.get() & flag != 0
    }

    #[inline]
    pub fn ring(&self) -> Ring<'static, WORK_WORDS> {
        Ring { cursors: &self.shown.cursors, cells: self.cells }
    }

    #[inline]
    pub fn pending(&self, position: u64) -> Option<&'static Pending> {
        self.pending.get(self.ring().index(position))
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.ring().backlog() < self.cells.len() as u64
    }

    /// Read before a call queues work. If the work gets a later position, another thread was queueing here meanwhile.
    /// A lock would prevent that, but could block a launch.
    #[inline]
    pub fn next_position(&self) -> u64 {
        self.shown.cursors.head.0.get()
    }

    /// Takes the right to consume the ring.
    pub fn try_hold(&self) -> bool {
        self.lane.polling.held.replace(0, 1)
    }

    /// Gives it up, and frees the slot of a stream that is spent.
    pub fn let_go(&self) {
        if self.is_spent() {
            self.shown.id.set(0);
            self.lane.key.set(0);
        }
        self.lane.polling.held.set(0);
    }

    /// Destroyed, with nothing left to do. What was in flight when a CUDA context failed stays as long as that does.
    pub fn is_spent(&self) -> bool {
        let keeps_error = self.shown.error.get() != 0 && !self.has(shared::Stream::OPENCL);
        (self.is_orphaned() || self.is_retired() && !keeps_error) && self.ring().backlog() == 0
    }

    pub fn is_retired(&self) -> bool {
        self.lane.key.get() == RETIRED
    }

    pub fn is_orphaned(&self) -> bool {
        self.lane.key.get() == ORPHANED
    }

    /// The handle is about to mean nothing, or another stream.
    pub fn retire(&self) {
        self.lane.key.modify(|key| (key != 0 && key != ORPHANED).then_some(RETIRED));
        if self.try_hold() {
            self.let_go();
        }
    }

    /// If `is_in_context` holds, says that the stream's events must not be touched again.
    pub fn orphan_if(&self, is_in_context: impl Fn(&Self) -> bool) -> bool {
        self.lane.key.modify(|key| (key != 0 && self.id() != 0 && is_in_context(self)).then_some(ORPHANED)).is_some()
    }
}
