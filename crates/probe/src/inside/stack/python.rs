//! The calling thread's Python frames. They cannot change while it is in our call, so reading them needs no GIL.

use core::ffi::c_char;

use super::layout::Layout;
use super::line_table;
use crate::inside::cache::SPREAD;
use crate::inside::library::{Library, Once};
use crate::inside::store::Store;
use crate::os::{self, Text};
use crate::shared::arena::PythonFrame;

/// A frame's `owner`, from 3.12 on: this and all above it are records on the C stack, with no code.
const OWNED_BY_C_STACK: u8 = 3;

#[derive(Clone, Copy)]
struct Interpreter {
    layout: Layout,
    thread_state: extern "C" fn() -> u64,
    is_finalizing: extern "C" fn() -> i32,
    code_type: u64,
}

static INTERPRETER: Once<Interpreter> = Once::new();

impl Interpreter {
    /// Only a final release of a version in the table: a wrong offset here would crash the job.
    #[cold]
    fn find() -> Option<Self> {
        let symbol = |name| Library::DEFAULT.symbol(name);
        // SAFETY: these are the signatures in Python.h.
        let (version, thread_state, is_finalizing) = unsafe {
            use core::mem::transmute;
            let finalizing = symbol(c"Py_IsFinalizing").or_else(|| symbol(c"_Py_IsFinalizing"))?;
            (
                os::c_bytes(transmute::<u64, extern "C" fn() -> *const c_char>(symbol(c"Py_GetVersion")?)()),
                transmute::<u64, extern "C" fn() -> u64>(symbol(c"PyGILState_GetThisThreadState")?),
                transmute::<u64, extern "C" fn() -> i32>(finalizing),
            )
        };
        let number = version.strip_prefix(b"3.")?.split(|&byte| byte == b' ').next()?;
        let is_final = number.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'+'));
        let digits = number.iter().take_while(|byte| byte.is_ascii_digit());
        let minor = digits.fold(0u8, |minor, digit| minor.wrapping_mul(10).wrapping_add(digit - b'0'));
        let is_debug_build = symbol(c"_Py_RefTotal").or_else(|| symbol(c"_Py_GetGlobalRefTotal")).is_some();
        (is_final && !is_debug_build).then_some(())?;

        let runtime = symbol(c"_PyRuntime")?;
        let mut layout = Layout::of(minor, minor >= 13 && word(runtime, 16) != 0)?;
        if minor >= 13 {
            layout.thread_frame = word(runtime, layout.published_thread_frame);
        }
        Some(Self { layout, thread_state, is_finalizing, code_type: symbol(c"PyCode_Type")? })
    }
}

/// The same layout, with the offsets that those versions share as constants.
#[inline(always)]
fn before_3_12(layout: &Layout) -> Layout {
    Layout {
        object_type: 8,
        object_body: 16,
        string_state: 32,
        string_ascii: 48,
        bytes_data: 32,
        code_serial: 0,
        ..*layout
    }
}

/// Likewise, with all that a hash reads.
#[inline(always)]
fn of_3_11(layout: &Layout) -> Layout {
    let frames = Layout { minor: 11, frame_code: 32, frame_previous: 48, frame_instruction: 56, ..before_3_12(layout) };
    Layout { code_first_line: 72, code_file: 112, code_name: 120, code_lines: 136, ..frames }
}

#[inline]
fn field<T: Copy>(object: u64, offset: u64) -> T {
    // SAFETY: used only for fields, by the version's own layout, of objects that this thread's frames keep alive.
    unsafe { os::peek(object.wrapping_add(offset)) }
}

#[inline]
fn word(object: u64, offset: u64) -> u64 {
    field(object, offset)
}

#[derive(Clone, Copy)]
pub struct Python {
    interpreter: &'static Interpreter,
    innermost: u64,
}

pub struct Frame<'a> {
    layout: &'a Layout,
    code: u64,
    instruction: u64,
    is_entry: bool,
}

impl Python {
    #[inline(always)]
    pub fn of_this_thread() -> Option<Self> {
        let interpreter = INTERPRETER.get_or(Interpreter::find)?;
        // Finalizing frees the states of daemon threads, even while they run.
        let state =
            ((interpreter.is_finalizing)() == 0).then(|| (interpreter.thread_state)()).filter(|&state| state != 0)?;
        let layout = &interpreter.layout;
        let innermost = match layout.minor {
            11 | 12 => word(word(state, layout.thread_cframe), layout.cframe_frame),
            _ => word(state, layout.thread_frame),
        };
        (innermost != 0).then_some(Self { interpreter, innermost })
    }

    /// Adds the innermost frames to a hash. Each arm is compiled for its own versions, since every launch runs one.
    #[inline(always)]
    pub fn hash(&self, most: usize, mut hash: u64, step: impl Fn(u64, u64) -> u64) -> u64 {
        macro_rules! by {
            ($layout:expr) => {
                self.walk_by(
                    &$layout,
                    most,
                    #[inline(always)]
                    |frame| hash = step(hash, frame.identity()),
                )
            };
        }
        let layout = &self.interpreter.layout;
        match layout.minor {
            ..=10 => by!(Layout { minor: 10, ..before_3_12(layout) }),
            11 => by!(of_3_11(layout)),
            _ => by!(Layout { minor: 12, ..*layout }),
        };
        hash
    }

    /// Innermost first. Says whether that was all of them.
    pub fn walk(&self, most: usize, visit: impl FnMut(Frame)) -> bool {
        self.walk_by(&self.interpreter.layout, most, visit)
    }

    #[inline(always)]
    fn walk_by(&self, layout: &Layout, mut most: usize, mut visit: impl FnMut(Frame)) -> bool {
        let mark = |frame: u64| field::<u8>(frame, layout.frame_mark);
        let is_record = |frame: u64| layout.minor >= 12 && mark(frame) >= OWNED_BY_C_STACK;
        let mut next = self.innermost;
        while next != 0 {
            let frame = next;
            next = word(frame, layout.frame_previous);
            if is_record(frame) {
                continue;
            }
            // 3.14 keeps tags in the low bits.
            let code = word(frame, layout.frame_code) & if layout.minor >= 12 { !7 } else { !0 };
            if most == 0 || code == 0 || word(code, layout.object_type) != self.interpreter.code_type {
                return false;
            }
            most -= 1;
            let (instruction, is_entry) = match layout.minor {
                ..=10 => (field::<i32>(frame, layout.frame_instruction) as u64, true),
                11 => (word(frame, layout.frame_instruction), mark(frame) != 0),
                _ => (word(frame, layout.frame_instruction), next == 0 || is_record(next)),
            };
            visit(Frame { layout, code, instruction, is_entry });
        }
        true
    }
}

impl Frame<'_> {
    /// Tells this place from others, even from one in a freed code object at the same address.
    #[inline(always)]
    fn identity(&self) -> u64 {
        let layout = self.layout;
        // From 3.11 on an instruction is an address, within its code object or a copy of that.
        let place = if layout.minor <= 10 { self.code ^ self.instruction << 24 } else { self.instruction };
        if layout.code_serial != 0 && field::<u32>(self.code, layout.code_serial) != 0 {
            return place ^ u64::from(field::<u32>(self.code, layout.code_serial)).wrapping_mul(SPREAD);
        }
        // Before 3.12 only its contents can. A name is interned, so its hash is there, after its length. Generated
        // files differ in how their paths end.
        const COMPACT_ASCII: u32 = 3 << 5;
        let [name, file, lines] = [layout.code_name, layout.code_file, layout.code_lines].map(|at| word(self.code, at));
        let is_plain = field::<u32>(file, layout.string_state) & COMPACT_ASCII == COMPACT_ASCII;
        let ending = if is_plain { word(file, layout.string_ascii - 8 + word(file, layout.object_body)) } else { 0 };
        // A product, or a step in one part could cancel a step in another: `a2.py:3` and `a3.py:4`.
        let names = (word(name, layout.object_body + 8) ^ ending).wrapping_add(file);
        let product = u128::from(names) * u128::from(word(lines, layout.bytes_data) ^ SPREAD);
        let first_line = u64::from(field::<u32>(self.code, layout.code_first_line));
        place ^ first_line << 47 ^ product as u64 ^ (product >> 64) as u64
    }

    pub fn describe(&self, store: &Store) -> PythonFrame {
        let text = |offset| store.text(self.string(word(self.code, offset)).as_bytes());
        let (function, file) = (text(self.layout.code_name), text(self.layout.code_file));
        PythonFrame { function, file, line: self.line().unwrap_or(0), is_entry: self.is_entry }
    }

    fn string(&self, string: u64) -> Text<1024> {
        let layout = self.layout;
        let state = field::<u32>(string, layout.string_state) >> layout.string_kind_shift;
        let (width, is_compact, is_ascii) = (u64::from(state & 7), state & 8 != 0, state & 16 != 0);
        let start = string.wrapping_add(if is_ascii { layout.string_ascii } else { layout.string_compact });
        let mut text = Text::of(&[]);
        for index in 0..if is_compact { word(string, layout.object_body).min(1024) } else { 0 } {
            let character = match width {
                1 => field::<u8>(start, index).into(),
                2 => field::<u16>(start, 2 * index).into(),
                _ => field::<u32>(start, 4 * index),
            };
            text.push(char::from_u32(character).unwrap_or('?').encode_utf8(&mut [0; 4]).as_bytes());
        }
        text
    }

    /// Of the current instruction, in bytes.
    fn offset(&self) -> Option<u64> {
        let layout = self.layout;
        let within = |start: u64| {
            Some(self.instruction.wrapping_sub(start))
                .filter(|&offset| offset / 2 < word(self.code, layout.object_body))
        };
        match layout.minor {
            ..=9 => Some(self.instruction),
            10 => Some(self.instruction.wrapping_mul(2)),
            _ => within(self.code.wrapping_add(layout.code_bytecode)).or_else(|| {
                let copies = (layout.code_thread_copies != 0).then(|| word(self.code, layout.code_thread_copies))?;
                (1..=word(copies, 0)).find_map(|index| within(word(copies, 8 * index)))
            }),
        }
    }

    fn line(&self) -> Option<u32> {
        let (layout, offset) = (self.layout, self.offset()?);
        let table = word(self.code, layout.code_lines);
        // SAFETY: the contents of a bytes object that the code keeps alive.
        let table = unsafe {
            let start = table.wrapping_add(layout.bytes_data) as *const u8;
            core::slice::from_raw_parts(start, word(table, layout.object_body) as usize)
        };
        let (mut start, mut found) = (0u64, None);
        line_table::decode(layout.minor, table, field(self.code, layout.code_first_line), |size, line| {
            if offset >= start {
                found = line;
            }
            start = start.saturating_add(size.into());
        });
        found?.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_constant_offsets_are_the_tables() {
        for layout in (8..=11).map(|minor| Layout::of(minor, false).unwrap()) {
            assert_eq!(before_3_12(&layout), layout);
            assert_eq!(of_3_11(&layout) == layout, layout.minor == 11);
        }
    }
}
