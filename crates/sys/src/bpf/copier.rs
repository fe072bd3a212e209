//! Loads copier.bpf.c, which copies a thread's stack and Python frames at the instant of a sample, and reads its ring.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use memmap2::{Mmap, MmapOptions, MmapRaw};

use super::btf;
use super::loader::{self, MAP, Map, NUMBER};

const OBJECT: &[u8] = include_bytes!("copier.bpf.o");

const KERNEL_TYPES: &str = "/sys/kernel/btf/vmlinux";
const PROG_TYPE_PERF_EVENT: u32 = 7;
const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;

const RING_BYTES: usize = 16 << 20;

/// What the program is told of the processor.
struct Processor {
    /// In `thread_struct`.
    thread_pointer: &'static str,
    sp_in_pt_regs: u32,
    /// How far below the thread pointer the C library's record of the thread may start.
    record_reach: u32,
}

#[cfg(target_arch = "x86_64")]
const PROCESSOR: Processor = Processor { thread_pointer: "fsbase", sp_in_pt_regs: 152, record_reach: 0 };
#[cfg(target_arch = "aarch64")]
const PROCESSOR: Processor = Processor { thread_pointer: "uw", sp_in_pt_regs: 248, record_reach: 4096 };

/// The way from a CPython runtime to its frames, as offsets in bytes.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct PythonHint {
    /// The address of the pointer to the first interpreter.
    pub interpreters: u64,
    pub interpreter_next: u32,
    pub interpreter_threads: u32,
    pub thread_next: u32,
    pub thread_ident: u32,
    pub thread_cframe: u32,
    /// Whether `current_frame` is an offset in the C frame, rather than in the thread state.
    pub through_cframe: u32,
    pub current_frame: u32,
    pub frame_previous: u32,
    pub frame_head: u32,
    /// The cycle collector's flag: from the thread's interpreter, or from `interpreters` if it is global.
    pub collecting: u32,
    pub is_collecting_global: u32,
    pub padding: u32,
}

/// The start of what was copied for one sample. Its pid is that of the machine's first pid namespace.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub time_ns: u64,
    pub pid: u32,
    pub sp: u64,
    /// If the frames that follow are the thread's whole chain, the word at `thread_cframe`.
    pub python: Option<u64>,
    pub is_collecting: bool,
}

pub enum Piece<'a> {
    Summary(Summary),
    Stack(u64, &'a [u8]),
    /// The head of a Python frame, with spare bytes after it.
    Frame(u64, &'a [u8]),
}

pub struct Copier {
    program: OwnedFd,
    ring: OwnedFd,
    pythons: Map<PythonHint>,
    consumer: MmapRaw,
    /// The producer's page, and then the data twice over, so that no record wraps.
    producer: Mmap,
}

impl Copier {
    /// Needs Linux 5.15 with BTF, and CAP_BPF with CAP_PERFMON.
    pub fn load() -> io::Result<Self> {
        let (ring, pythons) = (Map::ring(RING_BYTES)?, Map::table(1 << 12)?);
        let offsets =
            kernel_offsets().ok_or_else(|| io::Error::new(ErrorKind::Unsupported, "the kernel has no BTF"))?;
        let values = [&[("ring", MAP, ring.number()), ("python_hints", MAP, pythons.number())][..], &offsets].concat();
        let (program, ring) = (loader::load(OBJECT, "perf_event", PROG_TYPE_PERF_EVENT, 0, &values)?, ring.descriptor);
        let page = crate::host::page_size();
        let consumer = MmapOptions::new().len(page).map_raw(ring.as_raw_fd())?;
        // SAFETY: `drain` reads only the records that the kernel has finished writing.
        let producer =
            unsafe { MmapOptions::new().offset(page as u64).len(page + 2 * RING_BYTES).map(ring.as_raw_fd()) }?;
        Ok(Self { program, ring, pythons, consumer, producer })
    }

    /// `pid` is a [`Summary`]'s. Without a hint the summary says that no frames were read, so failure is not told.
    pub fn set_python(&self, pid: u32, hint: Option<&PythonHint>) {
        let _ = self.pythons.set(pid, hint);
    }

    pub fn program(&self) -> BorrowedFd<'_> {
        self.program.as_fd()
    }

    /// Shows each waiting piece to `visit`, with its processor, and frees its room.
    pub fn drain(&mut self, mut visit: impl FnMut(u32, Piece)) {
        let start = self.producer.as_ptr();
        // SAFETY: both pages start with an aligned word that is only accessed atomically.
        let (consumed, produced) =
            unsafe { (&*self.consumer.as_ptr().cast::<AtomicU64>(), &*start.cast::<AtomicU64>()) };
        let (mut at, end) = (consumed.load(Ordering::Relaxed), produced.load(Ordering::Acquire));
        let mut give_up = None;
        while at < end {
            let header = start.wrapping_add(self.consumer.len() + at as usize % RING_BYTES);
            // SAFETY: a record starts with an aligned word that the kernel writes atomically.
            let length = unsafe { &*header.cast::<AtomicU32>() }.load(Ordering::Acquire);
            if length & BUSY != 0 {
                // Another processor is in the program now, and finished samples may lie behind its record.
                if *give_up.get_or_insert_with(|| Instant::now() + Duration::from_millis(100)) < Instant::now() {
                    break;
                }
                std::thread::yield_now();
                continue;
            }
            let size = (length & !DISCARDED) as usize;
            if length & DISCARDED == 0 {
                // SAFETY: the kernel leaves a finished record alone until it is consumed, and the mapping holds it.
                let record = unsafe { std::slice::from_raw_parts(header.add(8), size) };
                parse(record).into_iter().for_each(|(cpu, piece)| visit(cpu, piece));
            }
            at += (8 + size).next_multiple_of(8) as u64;
            consumed.store(at, Ordering::Release);
        }
    }
}

impl AsFd for Copier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

fn parse(record: &[u8]) -> Option<(u32, Piece<'_>)> {
    let word = |index: usize| record.as_chunks().0.get(index).copied().map(u64::from_ne_bytes);
    let (kind, cpu, address) = (word(0)? as u32, (word(0)? >> 32) as u32, word(1)?);
    let piece = match kind {
        0 => Piece::Summary(Summary {
            time_ns: word(2)?,
            pid: (word(3)? >> 32) as u32,
            sp: address,
            python: (word(4)? != 0).then_some(word(5)?),
            is_collecting: word(4)? == 2,
        }),
        1 => Piece::Stack(address, &record[16..]),
        _ => Piece::Frame(address, &record[16..]),
    };
    Some((cpu, piece))
}

/// The offsets that the program needs, under its names for them.
fn kernel_offsets() -> Option<[(&'static str, u8, u32); 5]> {
    let offsets = |types: &[u8]| {
        let offset = |structure, member| btf::member_offset(types, structure, member);
        Some([
            ("sp_in_pt_regs", NUMBER, PROCESSOR.sp_in_pt_regs),
            ("record_reach", NUMBER, PROCESSOR.record_reach),
            (
                "task_thread_pointer",
                NUMBER,
                offset("task_struct", "thread")? + offset("thread_struct", PROCESSOR.thread_pointer)?,
            ),
            ("task_mm", NUMBER, offset("task_struct", "mm")?),
            ("mm_start_stack", NUMBER, offset("mm_struct", "start_stack")?),
        ])
    };
    // SAFETY: the kernel's types never change. Before Linux 6.16 they cannot be mapped.
    match unsafe { MmapOptions::new().map_copy_read_only(&File::open(KERNEL_TYPES).ok()?) } {
        Ok(types) => offsets(&types),
        Err(_) => offsets(&std::fs::read(KERNEL_TYPES).ok()?),
    }
}
