//! Streams and queues, each with its ring of work. This is the launching side of the event manager.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::Probe;
use super::cache::Cache;
use super::call::Call;
use super::callback::Callback;
use crate::os;
use crate::shared::ring::{Ring, Word};
use crate::shared::{self, MAX_STREAMS, Record, WORK_CELLS, WORK_WORDS, Work, work_range};

/// The key of a stream that the program has destroyed, until its last work ends.
const RETIRED: u64 = u64::MAX;

pub struct Streams {
    last_id: AtomicU64,
    slots_by_key: Cache<256>,
    lanes: [Lane; MAX_STREAMS],
    /// Beside each cell of the rings.
    pending: [Pending; WORK_CELLS],
}

/// The private half of a stream.
#[repr(align(64))]
pub struct Lane {
    /// Zero in a free slot.
    key: AtomicU64,
    /// Held by whoever consumes the ring.
    polling: AtomicU64,
    /// CUDA: the index of its context, and the thread whose default stream it is.
    pub context: AtomicU64,
    pub owner: AtomicU64,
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

/// The runtime's events around a piece of work. Only a traced CUDA launch has a start.
#[derive(Clone, Copy)]
pub struct Markers {
    pub start: u64,
    pub end: u64,
}

impl Pending {
    pub fn markers(&self) -> Markers {
        Markers { start: self.start.read(Relaxed), end: self.end.read(Relaxed) }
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
        // SAFETY: stored by `submit`, and now gone from there.
        unsafe { Callback::from_word(word) }
    }
}

#[derive(Default)]
pub struct Description {
    pub handle: u64,
    pub flags: u64,
    pub device: i32,
    pub context: usize,
    pub owner: u32,
}

#[derive(Clone, Copy)]
pub struct Stream {
    pub shown: &'static shared::Stream,
    pub lane: &'static Lane,
    slot: usize,
}

impl Probe {
    #[inline]
    fn stream_at(&'static self, slot: usize) -> Option<Stream> {
        Some(Stream { shown: self.shared().streams.get(slot)?, lane: self.streams.lanes.get(slot)?, slot })
    }

    pub fn all_streams(&'static self) -> impl Iterator<Item = Stream> {
        (0..self.shared().streams_in_use().len())
            .filter_map(|slot| self.stream_at(slot))
            .filter(|found| found.id() != 0)
    }

    #[inline(always)]
    pub fn known_stream(&'static self, key: u64) -> Option<Stream> {
        let holds_key = |&slot: &usize| self.streams.lanes.get(slot).is_some_and(|lane| lane.key.get() == key);
        let cached = self.streams.slots_by_key.get(key).map(|slot| slot as usize - 1).filter(holds_key);
        self.stream_at(cached.or_else(|| self.find_slot(key))?)
    }

    #[cold]
    fn find_slot(&'static self, key: u64) -> Option<usize> {
        let slot = self.all_streams().find(|stream| stream.lane.key.get() == key)?.slot;
        self.streams.slots_by_key.insert(key, slot as u64 + 1);
        Some(slot)
    }

    /// Streams get a slot with their first work, since PyTorch makes a hundred and uses a few.
    #[inline(always)]
    pub fn stream(&'static self, key: u64, describe: impl FnOnce() -> Option<Description>) -> Option<Stream> {
        match self.known_stream(key) {
            None => self.stream_at(self.add_stream(key, describe()?)?.slot),
            known => known,
        }
    }

    #[cold]
    fn add_stream(&'static self, key: u64, description: Description) -> Option<Stream> {
        let header = &self.shared().header;
        for stream in (0..MAX_STREAMS).filter_map(|slot| self.stream_at(slot)) {
            let (shown, lane) = (stream.shown, stream.lane);
            if lane.key.get() == 0 && lane.key.replace(0, key) {
                lane.context.set(description.context as u64);
                lane.owner.set(description.owner.into());
                shown.handle.set(description.handle);
                shown.flags.set(description.flags);
                shown.device.set(description.device as u64);
                shown.first.set(shown.cursors.head.0.get());
                let counts = [
                    &shown.untracked,
                    &shown.error,
                    &shown.advanced_ns,
                    &shown.longest_stall_ns,
                    &lane.clock_matched_ns,
                ];
                counts.into_iter().for_each(|word| word.set(0));
                header.stream_slots.modify(|used| Some(used.max(stream.slot as u64 + 1)));
                shown.id.set(self.streams.last_id.add(1).wrapping_add(1));
                self.start_poller();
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

impl Stream {
    #[inline]
    pub fn id(&self) -> u32 {
        self.shown.id.get() as u32
    }

    #[inline]
    pub fn has(&self, flag: u64) -> bool {
        self.shown.flags.get() & flag != 0
    }

    #[inline]
    pub fn ring(&self, probe: &Probe) -> Ring<'static, WORK_WORDS> {
        Ring { cursors: &self.shown.cursors, cells: probe.shared().work.get(work_range(self.slot)).unwrap_or(&[]) }
    }

    #[inline]
    pub fn pending(&self, probe: &'static Probe, position: u64) -> Option<&'static Pending> {
        let range = work_range(self.slot);
        probe.streams.pending.get(range.start + (position as usize & range.len().wrapping_sub(1)))
    }

    #[inline]
    pub fn has_room(&self, probe: &Probe) -> bool {
        let ring = self.ring(probe);
        ring.backlog() < ring.cells.len() as u64
    }

    /// Read before a call queues work. If the work gets a later position, another thread was queueing here meanwhile.
    /// A lock would prevent that, but could block a launch.
    #[inline]
    pub fn next_position(&self) -> u64 {
        self.shown.cursors.head.0.get()
    }

    /// Takes the right to consume the ring.
    pub fn try_hold(&self) -> bool {
        self.lane.polling.replace(0, 1)
    }

    /// Gives it up, and frees the slot of a destroyed stream that has nothing left to do.
    pub fn let_go(&self, probe: &Probe) {
        if self.is_retired() && self.ring(probe).backlog() == 0 {
            self.shown.id.set(0);
            self.lane.key.set(0);
        }
        self.lane.polling.set(0);
    }

    pub fn is_retired(&self) -> bool {
        self.lane.key.get() == RETIRED
    }

    /// The handle is about to mean nothing, or another stream.
    pub fn retire(&self, probe: &Probe) {
        self.lane.key.modify(|key| (key != 0).then_some(RETIRED));
        if self.try_hold() {
            self.let_go(probe);
        }
    }
}

impl Call<'_> {
    /// Shows, before the call can block, which stream it is on.
    #[inline]
    pub fn on(&mut self, stream: Stream) {
        (self.record.stream, self.record.device) = (stream.id(), stream.shown.device.get() as i32);
        self.thread.shown().stream.write(stream.id().into(), Relaxed);
    }

    /// Hands work that the call has queued to the poller, with its events and its callback. False if the ring is full.
    #[inline(always)]
    pub fn submit(&mut self, stream: Stream, markers: Markers, expected: u64, callback: &mut Option<Callback>) -> bool {
        let (probe, site) = (self.probe, self.site());
        let ring = stream.ring(probe);
        let Some(position) = ring.claim() else { return false };
        if let Some(pending) = stream.pending(probe, position) {
            pending.start.write(markers.start, Relaxed);
            pending.end.write(markers.end, Relaxed);
            pending.traced.write(u64::from(self.audience.device) << 48 | self.record.correlation, Relaxed);
            pending.callback.write(callback.take().map_or(0, Callback::into_word), Relaxed);
        }
        let work = Work {
            submitted_ns: self.record.start_ns,
            subject: self.record.subject,
            site,
            tid: self.thread.tid.get(),
            call: self.target.index,
            flags: if position == expected { 0 } else { Work::RACED },
        };
        ring.publish(position, work.into());
        self.record.flags |= Record::QUEUED;

        let header = &probe.shared().header;
        let is_filling = position.wrapping_sub(ring.tail()) == ring.cells.len() as u64 / 4;
        if is_filling || header.events.asleep.read(SeqCst) != 0 && header.events.asleep.replace(1, 0) {
            os::ring(&header.poller_bell);
        }
        true
    }

    /// Counts queued work that the poller will not hear of.
    pub fn lose_track(&mut self, stream: Option<Stream>) {
        self.record.flags |= Record::UNTRACKED;
        if let Some(stream) = stream {
            stream.shown.untracked.add(1);
        }
    }
}
