//! Pairs what the BPF program copied with the samples that it was copied for.

use std::collections::VecDeque;

use python::Interpreter;
use rustc_hash::FxHashMap;
use sys::bpf::copier::{Copier, Piece, PythonHint, Summary};

use super::event::StackCopy;

/// The program and the kernel read the clock microseconds apart, unless a hypervisor comes between them.
const SKEW_NS: u64 = 5_000_000;
/// A copy whose sample was lost is dropped at this age.
const OLDEST_NS: u64 = 1_000_000_000;

pub struct Copied {
    pub summary: Summary,
    pub stack: StackCopy,
    /// The address and the first bytes of each Python frame, innermost first.
    pub frames: Vec<(u64, [u8; 128])>,
}

pub struct Copies {
    pub copier: Copier,
    by_processor: FxHashMap<u32, VecDeque<Copied>>,
    /// How many bytes of stacks the last drain brought.
    pub drained: usize,
}

impl Copies {
    pub fn new(copier: Copier) -> Self {
        Self { copier, by_processor: FxHashMap::default(), drained: 0 }
    }

    /// The program runs before the kernel writes its sample, so drain the samples first.
    pub fn drain(&mut self) {
        self.drained = 0;
        self.copier.drain(|cpu, piece| {
            let copies = self.by_processor.entry(cpu).or_default();
            match (piece, copies.back_mut()) {
                (Piece::Summary(summary), _) => {
                    copies.push_back(Copied { summary, stack: StackCopy::default(), frames: Vec::new() });
                }
                (Piece::Stack(address, bytes), Some(copy)) => {
                    self.drained += bytes.len();
                    copy.stack.append(address, bytes);
                }
                (Piece::Frame(address, head), Some(copy)) => {
                    copy.frames.extend(head.first_chunk().map(|head| (address, *head)));
                }
                (_, None) => {}
            }
        });
    }

    /// The copy for a sample. Ask in order of time.
    pub fn take(&mut self, cpu: u32, time_ns: u64, sp: u64) -> Option<Copied> {
        let copies = self.by_processor.get_mut(&cpu)?;
        let early = copies.iter().take_while(|copy| copy.summary.time_ns < time_ns + SKEW_NS).enumerate();
        let distances = early.map(|(index, copy)| (copy.summary.time_ns.abs_diff(time_ns), index, copy.summary.sp));
        let (_, index, _) = distances.min().filter(|&(distance, _, found)| distance < SKEW_NS && found == sp)?;
        copies.drain(..=index).next_back()
    }

    pub fn drop_stale(&mut self, now_ns: u64) {
        for copies in self.by_processor.values_mut() {
            copies.retain(|copy| copy.summary.time_ns + OLDEST_NS > now_ns);
        }
    }
}

pub fn hint(interpreter: &Interpreter) -> PythonHint {
    let layout = &interpreter.layout;
    let through_cframe = layout.thread_frame == 0;
    let gc = layout.interpreter_gc + layout.runtime_gc.saturating_sub(layout.runtime_interpreters);
    PythonHint {
        interpreters: interpreter.runtime.wrapping_add(layout.runtime_interpreters),
        interpreter_next: layout.interpreter_next as u32,
        interpreter_threads: layout.interpreter_threads as u32,
        thread_next: layout.thread_next as u32,
        thread_ident: layout.thread_ident as u32,
        thread_cframe: layout.thread_cframe as u32,
        through_cframe: through_cframe.into(),
        current_frame: if through_cframe { layout.cframe_frame } else { layout.thread_frame } as u32,
        frame_previous: layout.frame_previous as u32,
        frame_head: layout.frame_head() as u32,
        collecting: (gc + layout.gc_collecting) as u32,
        is_collecting_global: (layout.runtime_gc != 0).into(),
        padding: 0,
    }
}
