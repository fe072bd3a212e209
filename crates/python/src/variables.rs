//! A frame's variables, and simple values written as Python would.

use std::fmt::Write;

use model::{Local, Memory, Name};

use crate::code::Frame;
use crate::interpreter::Interpreter;
use crate::lines::handler_depth;
use crate::object::{Heap, flag};

const MOST_SLOTS: u64 = 4096;
const MOST_SHOWN: usize = 64;
const LONGEST_TEXT: usize = 120;
const MOST_ITEMS_SHOWN: usize = 8;

impl Interpreter {
    /// The variables of a frame whose thread is not running. Module-level code has its simple globals instead.
    pub fn locals(&self, memory: &dyn Memory, frame: &Frame) -> Vec<Local> {
        let heap = Heap::new(memory, &self.layout);
        let local = |(name, object): (Name, u64)| match heap.simple_value(object, 2) {
            _ if frame.is_module() && name.starts_with("__") => None,
            Some(value) => Some(Local { name, value }),
            None if frame.is_module() => None,
            None => Some(Local { name, value: heap.opaque_value(object)? }),
        };
        heap.variables(frame).into_iter().filter_map(local).take(MOST_SHOWN).collect()
    }

    /// A hash of which objects a frame's variables refer to. It reads no value.
    pub fn fingerprint(&self, memory: &dyn Memory, frame: &Frame) -> u64 {
        let heap = Heap::new(memory, &self.layout);
        let objects = match frame.is_module() {
            true => heap.globals(frame).map(|entries| entries.into_iter().map(|entry| entry.1).collect()),
            false => heap.slot_names(frame).and_then(|names| heap.slots(frame, 0, names.len() as u64)),
        };
        std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, objects)
    }
}

impl Frame {
    fn is_module(&self) -> bool {
        *self.code.function == *"<module>"
    }
}

impl Heap<'_> {
    /// The names of the slots that come before the frame's stack of values.
    pub(crate) fn slot_names(&self, frame: &Frame) -> Option<Vec<u64>> {
        let layout = self.layout;
        let tuples = [layout.code_variables, layout.code_cell_variables, layout.code_free_variables];
        let names = |offset| self.items_up_to(self.word(frame.code.address, offset)?, MOST_SLOTS);
        Some(tuples.into_iter().filter(|&offset| offset != 0).map(names).collect::<Option<Vec<_>>>()?.concat())
    }

    fn slots(&self, frame: &Frame, first: usize, count: u64) -> Option<Vec<u64>> {
        let start = frame.address.wrapping_add(self.layout.frame_slots + 8 * first as u64);
        Some(self.words(start, count.min(MOST_SLOTS))?.into_iter().map(|slot| self.untagged(slot)).collect())
    }

    /// A frame that has returned leaves its place to another function's.
    pub fn still_runs(&self, frame: &Frame) -> bool {
        self.word(frame.address, self.layout.frame_code).is_some_and(|code| self.untagged(code) == frame.code.address)
    }

    pub fn globals(&self, frame: &Frame) -> Option<Vec<(u64, u64)>> {
        self.entries(self.pointer(frame.address, self.layout.frame_globals)?)
    }

    /// The bound variables whose names `wanted` accepts.
    pub fn variables_named(&self, frame: &Frame, wanted: impl Fn(&str) -> bool) -> Vec<(Name, u64)> {
        let own = || {
            let names = self.slot_names(frame)?;
            let values = self.slots(frame, 0, names.len() as u64)?;
            Some(names.into_iter().zip(values).collect())
        };
        let pairs = if frame.is_module() { self.globals(frame) } else { own() };
        let variable = |(name, value): (u64, u64)| {
            let name = self.string(name).filter(|name| value != 0 && wanted(name))?;
            Some((name, self.through_cell(value)?))
        };
        pairs.unwrap_or_default().into_iter().filter_map(variable).collect()
    }

    pub fn variables(&self, frame: &Frame) -> Vec<(Name, u64)> {
        self.variables_named(frame, |_| true)
    }

    pub fn variable(&self, frame: &Frame, name: &str) -> Option<u64> {
        self.variables_named(frame, |found| found == name).first().map(|variable| variable.1)
    }

    /// The whole room for the frame's stack of values. What lies above its top is stale.
    pub fn stack_room(&self, frame: &Frame) -> Option<Vec<u64>> {
        let size = self.int(frame.code.address, self.layout.code_stack_size)?;
        self.slots(frame, self.slot_names(frame)?.len(), size.try_into().ok()?)
    }

    /// The values that the enclosing `with` and `try` blocks keep on the frame's stack. None of them is stale.
    pub fn block_values(&self, frame: &Frame) -> Option<Vec<u64>> {
        const BLOCK_SIZE: u64 = 12;
        let layout = self.layout;
        let depth = if layout.minor <= 10 {
            let innermost = u64::try_from(self.int(frame.address, layout.frame_block_count)?).ok()?.checked_sub(1)?;
            self.int(frame.address, layout.frame_block_level + BLOCK_SIZE * innermost)?.try_into().ok()?
        } else {
            handler_depth(&self.bytes(self.word(frame.code.address, layout.code_handlers)?)?, frame.offset)?
        };
        self.slots(frame, self.slot_names(frame)?.len(), depth.into())
    }

    fn opaque_value(&self, object: u64) -> Option<String> {
        Some(format!("<{}>", self.type_of(object)?.name))
    }

    /// None, numbers, text, and the start of tuples, lists and dicts down to `depth`.
    fn simple_value(&self, object: u64, depth: u32) -> Option<String> {
        let class = self.type_of(object)?;
        let inner = |item: u64| {
            let simple = depth.checked_sub(1).and_then(|depth| self.simple_value(item, depth));
            simple.or_else(|| self.opaque_value(item))
        };
        let listed = |items: Vec<Option<String>>| {
            let mut items = items.into_iter().collect::<Option<Vec<_>>>()?;
            if let Some(beyond) = items.get_mut(MOST_ITEMS_SHOWN) {
                *beyond = "...".into();
            }
            Some(items.join(", "))
        };
        let items = || listed(self.items_up_to(object, MOST_ITEMS_SHOWN as u64 + 1)?.into_iter().map(inner).collect());
        Some(match class.name.as_str() {
            "NoneType" => "None".into(),
            "bool" => if self.integer(object)? == 0 { "False" } else { "True" }.into(),
            "int" => self.integer(object)?.to_string(),
            "float" => float(f64::from_bits(self.body(object, 0)?)),
            "str" => quoted(self.string(object)?.chars(), false),
            "bytes" => {
                let bytes = self.bytes_up_to(object, LONGEST_TEXT as u64 + 1)?;
                format!("b{}", quoted(bytes.into_iter().map(char::from), true))
            }
            _ if depth == 0 => return None,
            "list" => format!("[{}]", items()?),
            "tuple" => format!("({}{})", items()?, if self.body(object, 0)? == 1 { "," } else { "" }),
            "dict" if class.flags & flag::DICT != 0 && self.body(object, 0)? <= 4096 => {
                let entry = |(key, value)| Some(format!("{}: {}", inner(key)?, inner(value)?));
                let entries = self.entries(object)?.into_iter().take(MOST_ITEMS_SHOWN + 1);
                format!("{{{}}}", listed(entries.map(entry).collect())?)
            }
            _ => return None,
        })
    }
}

fn float(value: f64) -> String {
    // Rust picks the same digits and turns to an exponent at the same sizes; Python signs and pads it.
    let text = format!("{value:?}").to_lowercase();
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}

fn quoted(characters: impl Iterator<Item = char>, ascii_only: bool) -> String {
    let mut characters = characters.peekable();
    let shown: String = characters.by_ref().take(LONGEST_TEXT).collect();
    let quote = if shown.contains('\'') && !shown.contains('"') { '"' } else { '\'' };
    let mut text = String::from(quote);
    for character in shown.chars() {
        let _ = match character {
            '\n' | '\r' | '\t' | '\\' => write!(text, "{}", character.escape_default()),
            _ if character == quote => write!(text, "\\{quote}"),
            _ if character.is_control() || (ascii_only && !character.is_ascii()) => {
                write!(text, "\\x{:02x}", character as u32)
            }
            _ => write!(text, "{character}"),
        };
    }
    text.push(quote);
    text + if characters.peek().is_some() { "..." } else { "" }
}
