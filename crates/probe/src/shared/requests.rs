//! The request table. Each request has a slot of its own: id, configuration, buffer and count of drops.
//!
//! Whoever opens or closes a slot holds the file lock on that slot's byte of the shared memory. The kernel drops the
//! lock of a client that dies, which is how the probe knows to end its request.

use core::sync::atomic::AtomicU64;

use super::ring::{Cell, Cursors, Ring, Word};

pub const MAX_REQUESTS: usize = 16;

/// What a client asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Host calls and the device's work, as [`super::Record`]s.
    Trace { stacks: bool },
    /// Host calls only, as [`super::Record`]s.
    Calls { stacks: bool },
    /// Changes to the ledger, as [`super::Change`]s.
    Memory,
}

/// Who a record is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    HostCall,
    DeviceWork,
    Ledger,
}

impl Kind {
    pub fn wants(self, topic: Topic) -> bool {
        match self {
            Self::Trace { .. } => topic != Topic::Ledger,
            Self::Calls { .. } => topic == Topic::HostCall,
            Self::Memory => topic == Topic::Ledger,
        }
    }

    pub fn wants_stacks(self) -> bool {
        matches!(self, Self::Trace { stacks: true } | Self::Calls { stacks: true })
    }

    fn code(self) -> u64 {
        match self {
            Self::Trace { stacks } => 2 + u64::from(stacks),
            Self::Calls { stacks } => 4 + u64::from(stacks),
            Self::Memory => 6,
        }
    }

    fn from_code(code: u64) -> Option<Self> {
        let stacks = code & 1 == 1;
        match code >> 1 {
            1 => Some(Self::Trace { stacks }),
            2 => Some(Self::Calls { stacks }),
            3 => Some(Self::Memory),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    pub kind: Kind,
    /// The request covers what begins from `from_ns` up to `until_ns`, on `CLOCK_MONOTONIC`.
    pub from_ns: u64,
    pub until_ns: u64,
    pub client: u32,
}

impl Config {
    pub fn covers(&self, time_ns: u64) -> bool {
        (self.from_ns..self.until_ns).contains(&time_ns)
    }
}

const OPEN: u64 = 1 << 63;

#[repr(C)]
pub struct Slot<W = AtomicU64> {
    /// [`OPEN`], plus the number of threads that are writing a record.
    pub gate: W,
    pub dropped: W,
    /// Stamped with the request's id.
    pub config: Cell<4, W>,
    pub cursors: Cursors<W>,
}

impl<W: Word> Slot<W> {
    /// The id and configuration of the open request.
    pub fn request(&self) -> Option<(u64, Config)> {
        if self.gate.get() & OPEN == 0 {
            return None;
        }
        let (id, [kind, from_ns, until_ns, client]) = self.config.read()?;
        Some((id, Config { kind: Kind::from_code(kind)?, from_ns, until_ns, client: client as u32 }))
    }

    /// Ends whatever was here and starts a request. False if a thread is still writing for the one before.
    pub fn open(&self, id: u64, config: Config) -> bool {
        self.close();
        if !self.is_quiet() {
            return false;
        }
        self.cursors.tail.0.set(self.cursors.head.0.get());
        self.dropped.set(0);
        self.config.write(id, [config.kind.code(), config.from_ns, config.until_ns, config.client.into()]);
        self.gate.add(OPEN);
        true
    }

    pub fn close(&self) {
        self.gate.modify(|gate| Some(gate & !OPEN));
    }

    /// Closed, with every record written.
    pub fn is_quiet(&self) -> bool {
        self.gate.get() == 0
    }

    /// Adds what `record` makes of the request's configuration. The slot cannot change hands meanwhile.
    #[inline]
    pub fn offer<const N: usize>(&self, cells: &[Cell<N, W>], record: impl FnOnce(Config) -> Option<[u64; N]>) {
        if self.gate.modify(|gate| (gate & OPEN != 0).then_some(gate.wrapping_add(1))).is_none() {
            return;
        }
        if let Some(words) = self.request().and_then(|(_, config)| record(config))
            && !(Ring { cursors: &self.cursors, cells }).push(words)
        {
            self.dropped.add(1);
        }
        self.gate.add(u64::MAX);
    }
}

#[repr(C)]
pub struct Table {
    /// A bit for each slot that may be open, so that an idle launch reads one word.
    pub active: AtomicU64,
    pub last_id: AtomicU64,
    pub slots: [Slot; MAX_REQUESTS],
}

impl Table {
    /// The slots that may be open, with their numbers.
    #[inline]
    pub fn in_use(&self) -> impl Iterator<Item = (usize, &Slot)> {
        self.among(self.active.get())
    }

    #[inline]
    pub fn among(&self, mut rest: u64) -> impl Iterator<Item = (usize, &Slot)> {
        core::iter::from_fn(move || {
            let index = rest.trailing_zeros() as usize;
            rest &= rest.wrapping_sub(1);
            Some((index, self.slots.get(index)?))
        })
    }

    pub fn mark(&self, index: usize, active: bool) {
        let bit = 1 << (index % MAX_REQUESTS);
        self.active.modify(|bits| Some(if active { bits | bit } else { bits & !bit }));
    }
}
