//! Code objects: from a frame's raw words to its function, file and line.

use std::sync::Arc;

use model::{Memory, Name};
use rustc_hash::FxHashMap;

use crate::chain::{Chain, Link};
use crate::interpreter::Interpreter;
use crate::layout::Layout;
use crate::lines::Lines;
use crate::object::{Heap, int_at, word_at};

/// A program that keeps compiling code must not make a sampler grow for ever.
const MOST_CACHED: usize = 50_000;

const MOST_TRUSTED_ROUNDS: u64 = 200;
const MOST_UNCHECKED_ROUNDS: u64 = 10;

/// Values of a frame's `owner`. All from the second up are records on the C stack, with no code.
const OWNED_BY_GENERATOR: u8 = 1;
const OWNED_BY_C_STACK: u8 = 3;

#[derive(Debug, PartialEq, Eq)]
pub struct Code {
    pub address: u64,
    pub function: Name,
    pub file: Name,
    first_line: i32,
    /// From 3.11 on, the size of the instructions in bytes, and the offset where the frame is fully set up.
    size: u64,
    first_traceable: u64,
    lines: Lines,
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub address: u64,
    pub code: Arc<Code>,
    pub line: Option<u32>,
    /// Of the current instruction, in bytes.
    pub(crate) offset: u32,
}

/// The frames, innermost first, that one call of the evaluation loop runs. Up to 3.10 that is a single frame.
#[derive(Clone, Debug, Default)]
pub struct Run {
    pub frames: Vec<Frame>,
    /// An address inside that call's part of the C stack, from 3.10 on.
    pub c_stack: Option<u64>,
}

impl Frame {
    pub fn to_model(&self) -> model::Frame {
        model::Frame::python(self.code.function.clone(), self.code.file.clone(), self.line)
    }

    /// Whether this is `function` in a file whose path ends with `file`.
    pub fn is(&self, file: &str, function: &str) -> bool {
        *self.code.function == *function && self.code.file.ends_with(file)
    }

    pub fn is_standard_library(&self) -> bool {
        model::python::is_standard_library(&self.code.file)
    }
}

struct Cached {
    code: Arc<Code>,
    serial: i32,
    checked_in: u64,
    /// Without a serial: the fields of the object itself, and the rounds of its first and last whole readings.
    outline: [u64; 5],
    first_read_in: u64,
    read_in: u64,
}

impl Cached {
    /// Each check is a system call. A sampler meets the same lasting objects again and again; a dump's never get so old.
    fn needs_no_check_in(&self, round: u64) -> bool {
        round - self.checked_in <= ((self.checked_in - self.first_read_in) / 64).min(MOST_UNCHECKED_ROUNDS)
    }

    /// Reading all that an object points to at each sample costs a fiftieth of a core. An object that has lasted is
    /// likely to last, so the older it is, the longer its own fields are taken as proof. A dump's never gets that old.
    fn is_trusted_in(&self, round: u64) -> bool {
        round - self.read_in <= ((self.read_in - self.first_read_in) / 8).min(MOST_TRUSTED_ROUNDS)
    }
}

/// Names chains, and remembers the code objects of one process.
///
/// A freed code object's address is soon another's, with its name and file at their old addresses too. So call
/// [`Names::expire`] whenever the process has run since the last use: each entry is then checked before it is used.
#[derive(Default)]
pub struct Names {
    codes: FxHashMap<u64, Cached>,
    round: u64,
}

impl Names {
    pub fn expire(&mut self) {
        self.round += 1;
    }

    /// The frames that a traceback would show, innermost first; nothing if any link is not a frame after all.
    pub fn runs(&mut self, interpreter: &Interpreter, memory: &dyn Memory, chain: &Chain) -> Option<Vec<Run>> {
        let heap = Heap::new(memory, &interpreter.layout);
        let minor = heap.layout.minor;
        let mut runs = Vec::new();
        let mut frames = Vec::new();
        // From 3.15 on, every chain ends in a record inside the thread state.
        let is_base = |link: &Link| minor >= 15 && link.mark >= OWNED_BY_C_STACK && !chain.is_cut();
        for link in &chain.links[..chain.links.len() - usize::from(chain.links.last().is_some_and(is_base))] {
            let on_c_stack = minor >= 12 && link.mark >= OWNED_BY_C_STACK;
            if !on_c_stack {
                let frame = self.frame(&heap, link)?;
                let is_set_up = u64::from(frame.offset) >= frame.code.first_traceable;
                if is_set_up || (minor >= 12 && link.mark == OWNED_BY_GENERATOR) {
                    frames.push(frame);
                }
            }
            if on_c_stack || minor <= 10 || (minor == 11 && link.mark != 0) {
                runs.push(Run { frames: std::mem::take(&mut frames), c_stack: on_c_stack.then_some(link.address) });
            }
        }
        if !frames.is_empty() {
            runs.push(Run { frames, c_stack: None });
        }
        // The counts differ while a generator passes on a `throw`, and under greenlets.
        if chain.c_frames.len() == runs.len() {
            runs.iter_mut().zip(&chain.c_frames).for_each(|(run, &address)| run.c_stack = Some(address));
        }
        Some(runs)
    }

    pub(crate) fn frame(&mut self, heap: &Heap, link: &Link) -> Option<Frame> {
        let code = self.code(heap, heap.untagged(link.code))?;
        let offset = match heap.layout.minor {
            ..=9 => i64::from(link.instruction as i32),
            10 => 2 * i64::from(link.instruction as i32),
            _ => offset_of(heap, &code, link.instruction)?,
        };
        let (offset, line) = match u32::try_from(offset) {
            Ok(offset) => (offset, code.lines.at(offset)),
            Err(_) => (0, code.first_line.try_into().ok()),
        };
        Some(Frame { address: link.address, code, line, offset })
    }

    fn code(&mut self, heap: &Heap, address: u64) -> Option<Arc<Code>> {
        let layout = heap.layout;
        let cached = self.codes.get_mut(&address);
        if let Some(cached) = cached.as_ref().filter(|cached| cached.needs_no_check_in(self.round)) {
            return Some(cached.code.clone());
        }
        let head = heap.memory.bytes(address, layout.code_bytecode.max(layout.code_lines + 8) as usize)?;
        let serial = if layout.code_serial == 0 { 0 } else { int_at(&head, layout.code_serial) };
        let [name, file, lines] = [layout.code_name, layout.code_file, layout.code_lines].map(|at| word_at(&head, at));
        let outline =
            [name, file, lines, word_at(&head, layout.object_type), int_at(&head, layout.code_first_line) as u64];
        let round = self.round;
        let mut cached = cached.filter(|cached| cached.serial == serial && cached.outline == outline);
        if let Some(cached) = cached.as_mut().filter(|cached| serial != 0 || cached.is_trusted_in(round)) {
            cached.checked_in = round;
            return Some(cached.code.clone());
        }
        let code = Arc::new(read_code(heap, layout, address, &head)?);
        let first_read_in = cached.filter(|cached| cached.code == code).map_or(round, |cached| cached.first_read_in);
        if self.codes.len() >= MOST_CACHED {
            self.codes.clear();
        }
        self.codes.insert(
            address,
            Cached { code: code.clone(), serial, checked_in: round, outline, first_read_in, read_in: round },
        );
        Some(code)
    }
}

impl Heap<'_> {
    /// The place that a code object and an offset in it stand for, as a saved traceback has them.
    pub fn frame_at(&self, code: u64, offset: i32) -> Option<model::Frame> {
        let code = Names::default().code(self, code)?;
        let line = u32::try_from(offset).map_or(code.first_line.try_into().ok(), |offset| code.lines.at(offset));
        Some(model::Frame::python(code.function.clone(), code.file.clone(), line))
    }
}

fn read_code(heap: &Heap, layout: &Layout, address: u64, head: &[u8]) -> Option<Code> {
    (heap.type_at(word_at(head, layout.object_type))?.name == "code").then_some(())?;
    let first_line = int_at(head, layout.code_first_line);
    let first_traceable = if layout.minor >= 11 { int_at(head, layout.code_first_traceable) } else { 0 };
    Some(Code {
        address,
        function: heap.string(word_at(head, layout.code_name))?,
        file: heap.string(word_at(head, layout.code_file))?,
        first_line,
        size: if layout.minor >= 11 { word_at(head, layout.object_body).checked_mul(2)? } else { 0 },
        first_traceable: 2 * u64::try_from(first_traceable).ok()?,
        lines: Lines::decode(layout.minor, &heap.bytes(word_at(head, layout.code_lines))?, first_line),
    })
}

/// The offset of an instruction's address; -2 before the first. Nothing if it is not in this code.
fn offset_of(heap: &Heap, code: &Code, instruction: u64) -> Option<i64> {
    let within = |start: u64| {
        Some(instruction.wrapping_sub(start) as i64).filter(|&offset| offset >= -2 && offset < code.size as i64)
    };
    within(code.address.wrapping_add(heap.layout.code_bytecode)).or_else(|| {
        (heap.layout.code_thread_copies != 0).then_some(())?;
        let copies = heap.pointer(code.address, heap.layout.code_thread_copies)?;
        let starts = heap.words(copies.wrapping_add(8), heap.word(copies, 0)?.min(1 << 16))?;
        starts.into_iter().find_map(within)
    })
}
