//! Requests for memory: a snapshot of the ledger, with its history if it is watched for a while.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::Arc;
use std::time::Instant;

use model::gpu::MemorySnapshot;
use model::profile::Process;
use probe::client::{self, Memory, Request, now_ns};
use probe::shared::requests::Kind;
use probe::shared::ring::Word;
use probe::shared::{Allocation, Change, FAILURE_MAGIC, Shared};
use rustc_hash::FxHashMap;

use super::error::Error;
use super::ledger::{Ledger, Watched};
use super::live::{Probe, epoch_offset_ns};
use super::names::Names;
use super::process::describe;

/// A history keeps the latest.
const MOST_EVENTS: usize = 1_000_000;

/// A memory request in progress. Call [`Self::poll`] every few milliseconds.
pub struct MemoryWatch {
    probe: Probe,
    request: Request,
    process: Process,
    watched: Option<Watched>,
    started: Instant,
}

fn scan(shared: &Shared, mut meanwhile: impl FnMut()) -> Vec<Allocation> {
    let mut entries = Vec::new();
    for cells in shared.ledger_in_use().chunks(1 << 14) {
        entries.extend(cells.iter().filter_map(|cell| Some(Allocation::from(cell.read()?.1))));
        meanwhile();
    }
    entries
}

impl MemoryWatch {
    pub fn start(probe: Probe, with_history: bool) -> Result<Self, Error> {
        let request = probe.request(Kind::Memory, now_ns(), u64::MAX)?;
        let mut watch = Self { process: describe(probe.pid).0, probe, request, watched: None, started: Instant::now() };
        if with_history {
            let before = watch.entries().0;
            watch.watched = Some(Watched { before, changes: VecDeque::new(), dropped: 0, duration_ms: 0 });
        }
        Ok(watch)
    }

    pub fn has_ended(&self) -> bool {
        self.probe.has_ended()
    }

    pub fn poll(&mut self) {
        self.drain(|_| {});
    }

    fn drain(&mut self, mut see: impl FnMut(Change)) {
        self.request.drain(|words| {
            see(words.into());
            let Some(watched) = &mut self.watched else { return };
            watched.changes.push_back(words.into());
            if watched.changes.len() > MOST_EVENTS {
                watched.changes.pop_front();
                watched.dropped += 1;
            }
        });
    }

    /// The ledger at one moment, though it is read without a lock: the changes made meanwhile are applied to the copy.
    /// False if some of those were lost.
    fn entries(&mut self) -> (Vec<Allocation>, bool) {
        self.probe.refresh();
        self.poll();
        let (memory, dropped) = (self.probe.memory.clone(), self.request.dropped());
        let mut changed = FxHashMap::default();
        let mut entries = scan(memory.shared(), || {
            self.drain(|change| {
                let entry = Allocation::from(change.allocation);
                changed
                    .insert(entry.serial, (![Change::FREED, Change::FAILED].contains(&change.action)).then_some(entry));
            });
        });
        if !changed.is_empty() {
            entries.retain(|entry| !changed.contains_key(&entry.serial));
            entries.extend(changed.into_values().flatten());
        }
        (entries, self.request.dropped() == dropped)
    }

    pub fn finish(mut self) -> MemorySnapshot {
        let (entries, is_exact) = self.entries();
        let Self { mut probe, request, process, mut watched, started } = self;
        if let Some(watched) = &mut watched {
            watched.dropped += request.dropped();
            watched.duration_ms = started.elapsed().as_millis() as u64;
        }
        drop(request);
        let offset_ns = epoch_offset_ns();
        let (memory, taken_at_ms) = (probe.memory.clone(), now_ns().wrapping_add(offset_ns) / 1_000_000);
        let mut snapshot =
            Ledger { shared: memory.shared(), names: &mut probe.names, offset_ns }.snapshot(entries, watched);
        if probe.tids.is_some() {
            let events =
                snapshot.history.iter_mut().flat_map(|history| &mut history.events).map(|event| &mut event.allocation);
            let all = snapshot.allocations.iter_mut().chain(&mut snapshot.segments).chain(events);
            all.for_each(|allocation| allocation.tid = probe.tid(allocation.tid));
        }
        if !is_exact {
            snapshot
                .notices
                .push("the ledger changed faster than it could be read, so this is not of one moment".into());
        }
        if probe.has_ended() {
            snapshot.notices.push("the process has ended; this is what it held at its end".into());
        }
        MemorySnapshot { process, taken_at_ms, ..snapshot }
    }
}

pub fn is_failure_snapshot(start: &[u8]) -> bool {
    start.starts_with(&FAILURE_MAGIC)
}

/// Reads the file that a probe kept when an allocation failed. Native frames are named from this machine's binaries.
pub fn open_failure_snapshot(input: impl Read) -> Result<MemorySnapshot, Error> {
    let memory = Arc::new(load(input)?);
    let (shared, mut names) = (memory.shared(), Names::new(memory.clone(), None, Arc::default()));
    let (kept, text) = (&shared.header.kept, |id: u64| memory.text(id as u32).unwrap_or_default());
    let failed_ns = kept.failure.allocation.read().map_or(0, |(_, words)| Allocation::from(words).time_ns);
    let offset_ns = kept.failure.unix_ns.get().wrapping_sub(failed_ns);
    let process = Process {
        pid: kept.pid.get() as u32,
        host: text(kept.failure.host.get()),
        rank: text(kept.failure.rank.get()).trim().parse().ok(),
        ..Process::default()
    };
    let snapshot = Ledger { shared, names: &mut names, offset_ns }.snapshot(scan(shared, || {}), None);
    Ok(MemorySnapshot { process, taken_at_ms: kept.failure.unix_ns.get() / 1_000_000, ..snapshot })
}

fn load(input: impl Read) -> Result<Memory, Error> {
    Memory::load(input).map_err(|error| match error {
        client::Error::Version(version) => Error::Version(version),
        _ => Error::NotASnapshot,
    })
}
