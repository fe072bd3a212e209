//! Reading every goroutine while the program runs.
//!
//! Its `g` is read, then its stack, then its `g` again. The stack counts if the two agree and it leads to `goexit`.

use std::hash::BuildHasher;
use std::ops::Range;

use model::{End, Memory, MemoryCopy, Thread};
use python::Pages;
use rustc_hash::{FxBuildHasher, FxHashMap};
use unwind::{RawFrame, Stop};

use super::arch::Position;
use super::evidence::On;
use super::layout::Layout;
use super::names;
use super::places::{DEEPEST, Places};
use super::program::{Program, words};
use crate::runtime::Target;

/// A snapshot has one line for their evidence.
pub const MOST: usize = 200_000;
const MOST_EVER: u64 = 8 << 20;
/// Neighbours share pages, and a short batch leaves each little time to move.
const BATCH: usize = 256;
const TRIES: usize = 5;
const LARGEST_COPY: u64 = 1 << 20;
const MOST_CASES: usize = 1024;

pub mod status {
    pub const RUNNABLE: u64 = 1;
    pub const RUNNING: u64 = 2;
    pub const SYSCALL: u64 = 3;
    pub const WAITING: u64 = 4;
    pub const PREEMPTED: u64 = 9;
    pub const LEAKED: u64 = 10;
    pub(super) const UNUSED: [u64; 3] = [0, 6, 11];
    /// The collector adds this while it scans a stack.
    pub(super) const SCANNED: u64 = 0x1000;
}

pub struct Goroutine {
    pub address: u64,
    pub id: u64,
    pub status: u64,
    /// A number, or before Go 1.11 the address and length of its text.
    pub reason: (u64, u64),
    pub waiting_since_ns: u64,
    pub created_at: u64,
    pub closure: u64,
    pub defers: u64,
    pub tid: Option<u32>,
    pub is_runtimes: bool,
    pub stack: Range<u64>,
    pub sp: u64,
    pub place: usize,
    /// A hash of the stack.
    pub variables: u32,
    pub runs: u8,
    pub on: On,
    /// Its places in queues, each with the channel or the value of package `sync` that the queue is of.
    pub queued: Vec<(u64, u64)>,
    pub wakes_at_ns: Option<u64>,
}

#[derive(Default)]
pub struct Goroutines {
    pub all: Vec<Goroutine>,
    pub places: Places,
    /// Of every `g`, in use or not.
    pub addresses: Vec<u64>,
    pub sum_of_ids: u64,
    pub is_cut: bool,
}

struct Reader<'a> {
    target: &'a Target<'a>,
    program: &'a Program<'a>,
    layout: &'a Layout,
    threads: FxHashMap<u32, (usize, &'a Thread)>,
    found: Goroutines,
    raw: Vec<RawFrame>,
}

fn hash(stack: &[u8]) -> u32 {
    FxBuildHasher.hash_one(stack) as u32
}

impl Goroutine {
    fn copy_stack(&self, memory: &dyn Memory) -> Option<Vec<u8>> {
        self.stack.contains(&self.sp).then_some(())?;
        memory.bytes(self.sp, (self.stack.end - self.sp).min(LARGEST_COPY) as usize)
    }

    /// From its stack pointer up, if that is still as it was walked.
    pub fn same_stack(&self, memory: &dyn Memory) -> Option<Vec<u8>> {
        self.copy_stack(memory).filter(|stack| self.status == status::RUNNING || hash(stack) == self.variables)
    }

    pub fn object(&self) -> Option<u64> {
        self.queued.first().map(|queued| queued.1)
    }
}

pub fn read(target: &Target, program: &Program, layout: &Layout, threads: &[Thread]) -> Option<Goroutines> {
    let memory = target.memory;
    let is_g = |address: u64| layout.g.itself.at(memory, address) == Some(address);
    let list =
        program.slices_in(&program.bss, MOST_EVER).into_iter().find(|it| memory.u64(it.start).is_some_and(is_g))?;
    let threads = threads.iter().enumerate().map(|(at, thread)| (thread.tid, (at, thread))).collect();
    let mut reader = Reader { target, program, layout, threads, found: Goroutines::default(), raw: Vec::new() };
    let addresses = words(memory, list);
    for batch in addresses.chunks(BATCH) {
        if reader.found.all.len() >= MOST || reader.found.places.is_full() {
            reader.found.is_cut = true;
            break;
        }
        for address in reader.batch(batch, false) {
            let _ = (1..=TRIES).find(|&tries| reader.batch(&[address], tries == TRIES).is_empty());
        }
    }
    reader.found.all.sort_unstable_by_key(|goroutine| goroutine.id);
    reader.found.all.dedup_by_key(|goroutine| goroutine.id);
    Some(Goroutines { addresses, ..reader.found })
}

impl Reader<'_> {
    /// Returns those that moved meanwhile. On the last try they are kept, with no stack.
    fn batch(&mut self, addresses: &[u64], is_last_try: bool) -> Vec<u64> {
        let (memory, g) = (self.target.memory, &self.layout.g);
        let records = || {
            let pages = Pages::new(memory);
            addresses.iter().map(|&at| pages.bytes(at, g.size as usize).unwrap_or_default()).collect::<Vec<_>>()
        };
        let (before, pages) = (records(), Pages::new(memory));
        let read: Vec<_> = addresses.iter().zip(&before).map(|(&at, record)| self.one(at, record, &pages)).collect();
        let position = |record: &[u8]| {
            let fields = [g.id, g.stack, g.sp, g.pc, g.syscall_sp, g.runs.unwrap_or(g.id)];
            (g.status.of(record) & !status::SCANNED, fields.map(|field| field.of(record)))
        };
        let mut moved = Vec::new();
        for ((before, after), read) in before.iter().zip(records()).zip(read) {
            if let Some((mut goroutine, is_whole)) = read {
                let is_torn =
                    !is_whole || (goroutine.status != status::RUNNING && position(before) != position(&after));
                if is_torn && !is_last_try {
                    moved.push(goroutine.address);
                    continue;
                } else if is_torn {
                    let is_running = goroutine.status == status::RUNNING;
                    let reason =
                        if is_running { "it began to run after its thread was read" } else { "it kept changing" };
                    goroutine.place = self.found.places.add(&[], Default::default(), End::Stopped(reason.into()));
                    (goroutine.on, goroutine.queued) = (if is_running { On::Thread } else { On::Unread }, Vec::new());
                }
                self.found.all.push(goroutine);
            }
            self.found.sum_of_ids = self.found.sum_of_ids.wrapping_add(g.id.of(before));
        }
        moved
    }

    /// With whether its stack was found.
    fn one(&mut self, address: u64, record: &[u8], memory: &dyn Memory) -> Option<(Goroutine, bool)> {
        let g = &self.layout.g;
        let status = Some(g.status.of(record) & !status::SCANNED).filter(|it| !status::UNUSED.contains(it))?;
        let is_on_thread = matches!(status, status::RUNNING | status::SYSCALL);
        let thread = Some(if is_on_thread { g.thread } else { g.locked_thread }.of(record)).filter(|&at| at != 0);
        let (pc, sp) = if status == status::SYSCALL { (g.syscall_pc, g.syscall_sp) } else { (g.pc, g.sp) };
        let mut goroutine = Goroutine {
            id: g.id.of(record),
            reason: (g.reason.first_word().of(record), g.reason.of(record)),
            waiting_since_ns: g.waiting_since.of(record),
            created_at: g.created_at.of(record),
            closure: g.closure.of(record),
            defers: g.defers.of(record),
            tid: thread.and_then(|at| (self.target.outer_tid)(self.layout.thread_id.at(memory, at)? as u32)),
            is_runtimes: false,
            stack: g.stack.first_word().of(record)..g.stack.of(record),
            sp: sp.of(record),
            runs: g.runs.map_or(0, |runs| runs.of(record) as u8),
            on: if is_on_thread { On::Thread } else { On::Ready },
            queued: Vec::new(),
            wakes_at_ns: None,
            place: 0,
            variables: 0,
            address,
            status,
        };
        let of_thread = is_on_thread.then(|| self.place_of_thread(&mut goroutine)).flatten();
        let stack = goroutine.copy_stack(memory).unwrap_or_default();
        let start = Position { pc: pc.of(record), sp: goroutine.sp, link: g.link_register.of(record) };
        let copy = MemoryCopy { start: goroutine.sp, bytes: &stack };
        let Some(place) = of_thread.or_else(|| (status != status::RUNNING).then(|| self.walk(start, &copy))?) else {
            let entry = self.program.name_at(g.entry.of(record));
            return Some((
                Goroutine { is_runtimes: names::is_runtimes(entry) && goroutine.id != 1, ..goroutine },
                false,
            ));
        };
        (goroutine.place, goroutine.variables) = (place, hash(&stack));
        goroutine.is_runtimes = self.found.places.all[place].is_runtimes;
        if matches!(status, status::WAITING | status::LEAKED) {
            goroutine.on = self.found.places.all[place].on;
            self.add_objects(&mut goroutine, record, &stack, memory);
        }
        Some((goroutine, true))
    }

    /// Its thread's stack has C's frames too. That was read earlier, so it has to be this goroutine's.
    fn place_of_thread(&mut self, goroutine: &mut Goroutine) -> Option<usize> {
        let &(at, thread) = self.threads.get(&goroutine.tid?)?;
        let walk = self.target.walks.get(at).map(|it| it.0).filter(|walk| walk.stop == Stop::Complete)?;
        let own = &walk.frames[walk.frames.iter().position(|frame| goroutine.stack.contains(&frame.sp))?..];
        (goroutine.status == status::RUNNING || own.iter().any(|frame| frame.sp == goroutine.sp)).then_some(())?;
        goroutine.sp = own[0].sp;
        Some(self.found.places.add(own, thread.frames.clone(), End::Complete))
    }

    fn walk(&mut self, start: Position, stack: &MemoryCopy) -> Option<usize> {
        self.raw.clear();
        let end = match self.found.places.walk(self.program, start, stack, &mut self.raw) {
            true => End::Complete,
            false if self.raw.len() == DEEPEST || stack.bytes.len() as u64 == LARGEST_COPY => {
                End::Stopped("the stack is too deep to be read whole".into())
            }
            false => return None,
        };
        Some(self.found.places.find(self.target.space, &self.raw, end))
    }

    fn add_objects(&self, goroutine: &mut Goroutine, record: &[u8], stack: &[u8], memory: &dyn Memory) {
        /// The frames of package `sync` and the runtime are within this many words.
        const NEAR: usize = 96;
        let (Layout { g, sudog, .. }, owner) = (self.layout, goroutine.address);
        let near = || {
            let words = stack.as_chunks().0.iter().take(NEAR).map(|word| u64::from_le_bytes(*word));
            words.filter(|&word| word > 1 << 16 && word % 4 == 0 && !self.program.text.contains(&word))
        };
        let is_own = |&at: &u64| at != 0 && sudog.goroutine.at(memory, at) == Some(owner);
        let own_sudog = || near().find(|at| !goroutine.stack.contains(at) && is_own(at));
        let semaphore =
            |offset| own_sudog().and_then(|at| Some((at, sudog.element.at(memory, at)?.checked_sub(offset)?)));
        goroutine.queued = match goroutine.on {
            On::Send | On::Receive | On::Select => {
                let all = std::iter::successors(Some(g.sudogs.of(record)), |&at| sudog.next.at(memory, at));
                all.take_while(is_own)
                    .take(MOST_CASES)
                    .filter_map(|at| Some((at, sudog.channel.at(memory, at)?)))
                    .collect()
            }
            On::Mutex | On::Once | On::WriteLock => Vec::from_iter(semaphore(4)),
            On::Readers => Vec::from_iter(semaphore(8)),
            On::WaitGroup => Vec::from_iter(semaphore(0).and_then(|(_, at)| {
                // For a while the semaphore came first in a group that was not aligned to eight bytes.
                semaphore(match self.program.release {
                    ..11 => 12,
                    11..18 if at % 8 != 0 => 0,
                    _ => 8,
                })
            })),
            On::ReadLock => Vec::from_iter(semaphore(12)),
            // A `Cond` ends with its own address, by which it notices being copied.
            On::Cond => {
                let is_cond = |at: &u64| memory.u64(at.wrapping_add(48)) == Some(at.wrapping_add(48));
                Vec::from_iter(own_sudog().zip(near().flat_map(|word| [word, word - 16]).find(is_cond)))
            }
            On::Sleep => {
                goroutine.wakes_at_ns = g.timer.and_then(|(timer, when)| when.at(memory, timer.of(record)));
                Vec::new()
            }
            _ => Vec::new(),
        };
        let is_nil_channel = goroutine.on.is_channel() && g.sudogs.of(record) == 0;
        if goroutine.queued.is_empty()
            && !is_nil_channel
            && (goroutine.on.is_channel() || goroutine.on.needs().is_some() || goroutine.on == On::Cond)
        {
            goroutine.on = On::Other;
        }
    }
}
