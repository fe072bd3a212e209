//! Pickles of plain data, in protocols 2 to 5. An instruction that would import or call anything is refused.

use rustc_hash::FxHashMap;

use super::error::{Error, TOO_MANY_VALUES};
use super::tree::{MOST_VALUES, Tree, Value};

pub const PROTOCOL: u8 = 0x80;

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    tree: Tree<'a>,
    stack: Vec<u32>,
    marks: Vec<usize>,
    memo: FxHashMap<u64, u32>,
    /// Instructions that keep something, which a file can do without making a value.
    kept: usize,
}

pub fn parse(bytes: &[u8]) -> Result<Tree<'_>, Error> {
    let mut machine = Machine { rest: bytes, ..Machine::default() };
    loop {
        match machine.take(1)?[0] {
            b'.' => return Ok(Tree { root: machine.pop()?, ..machine.tree }),
            code => machine.step(code)?,
        }
        machine.kept += 1;
        if machine.kept > 4 * MOST_VALUES {
            return Err(TOO_MANY_VALUES);
        }
    }
}

fn corrupt(problem: &str) -> Error {
    Error::Corrupt(problem.into())
}

impl<'a> Machine<'a> {
    fn take(&mut self, length: u64) -> Result<&'a [u8], Error> {
        usize::try_from(length).ok().and_then(|length| self.rest.split_off(..length)).ok_or(Error::Cut)
    }

    fn unsigned(&mut self, width: u64) -> Result<u64, Error> {
        Ok(self.take(width)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// Bytes that follow their count.
    fn counted(&mut self, width: u64) -> Result<&'a [u8], Error> {
        let length = self.unsigned(width)?;
        self.take(length)
    }

    fn text(&mut self, width: u64) -> Result<Value<'a>, Error> {
        Ok(Value::Text(String::from_utf8_lossy(self.counted(width)?)))
    }

    fn pop(&mut self) -> Result<u32, Error> {
        self.stack.pop().ok_or_else(|| corrupt("an instruction lacks its value"))
    }

    fn top(&self) -> Result<u32, Error> {
        self.stack.last().copied().ok_or_else(|| corrupt("an instruction lacks its value"))
    }

    fn last(&mut self, count: usize) -> Result<Vec<u32>, Error> {
        let start = self.stack.len().checked_sub(count).ok_or_else(|| corrupt("an instruction lacks its values"))?;
        Ok(self.stack.split_off(start))
    }

    fn marked(&mut self) -> Result<Vec<u32>, Error> {
        let count = self.marks.pop().and_then(|start| self.stack.len().checked_sub(start));
        self.last(count.ok_or_else(|| corrupt("a list ends that never began"))?)
    }

    fn fill(&mut self, items: Result<Vec<u32>, Error>, is_dictionary: bool) -> Result<(), Error> {
        let (mut items, container) = (items?, self.top()?);
        match &mut self.tree.values[container as usize] {
            Value::List(places) if !is_dictionary => places.append(&mut items),
            Value::Dictionary(places) if is_dictionary && items.len().is_multiple_of(2) => places.append(&mut items),
            _ => return Err(corrupt("items are added to something that takes none")),
        }
        Ok(())
    }

    fn remember(&mut self, key: u64) -> Result<(), Error> {
        self.memo.insert(key, self.top()?);
        if self.memo.len() > MOST_VALUES { Err(TOO_MANY_VALUES) } else { Ok(()) }
    }

    /// Each instruction has its name in Python's `pickletools` beside it.
    fn step(&mut self, code: u8) -> Result<(), Error> {
        let value = match code {
            PROTOCOL => return self.take(1).map(drop),
            0x95 => return self.take(8).map(drop), // FRAME
            b'(' => {
                self.marks.push(self.stack.len()); // MARK
                return Ok(());
            }
            b'q' | b'r' => {
                let key = self.unsigned(if code == b'q' { 1 } else { 4 })?; // BINPUT, LONG_BINPUT
                return self.remember(key);
            }
            0x94 => return self.remember(self.memo.len() as u64), // MEMOIZE
            b'h' | b'j' => {
                let key = self.unsigned(if code == b'h' { 1 } else { 4 })?; // BINGET, LONG_BINGET
                self.stack.push(*self.memo.get(&key).ok_or_else(|| corrupt("a reference leads nowhere"))?);
                return Ok(());
            }
            b'a' | b's' | b'e' | b'u' | 0x90 => {
                let items = match code {
                    b'a' => self.last(1), // APPEND
                    b's' => self.last(2), // SETITEM
                    _ => self.marked(),   // APPENDS, SETITEMS, ADDITEMS
                };
                return self.fill(items, matches!(code, b's' | b'u'));
            }
            b'N' => Value::Nothing,                                       // NONE
            0x88 | 0x89 => Value::Integer((code == 0x88).into()),         // NEWTRUE, NEWFALSE
            b'K' => Value::Integer(self.unsigned(1)? as i64),             // BININT1
            b'M' => Value::Integer(self.unsigned(2)? as i64),             // BININT2
            b'J' => signed(self.take(4)?),                                // BININT
            0x8a => signed(self.counted(1)?),                             // LONG1
            0x8b => signed(self.counted(4)?),                             // LONG4
            b'G' => self.take(8).map(|_| Value::Nothing)?,                // BINFLOAT
            0x8c | b'U' | b'C' => self.text(1)?,                          // SHORT_BINUNICODE, -STRING, -BYTES
            b'X' | b'T' | b'B' => self.text(4)?,                          // BINUNICODE, -STRING, -BYTES
            0x8d | 0x8e | 0x96 => self.text(8)?,                          // BINUNICODE8, BINBYTES8, BYTEARRAY8
            b']' | b')' | 0x8f => Value::List(Vec::new()),                // EMPTY_LIST, -TUPLE, -SET
            b'}' => Value::Dictionary(Vec::new()),                        // EMPTY_DICT
            b't' | b'l' | 0x91 => Value::List(self.marked()?),            // TUPLE, LIST, FROZENSET
            0x85..=0x87 => Value::List(self.last((code - 0x84).into())?), // TUPLE1 to TUPLE3
            // GLOBAL, STACK_GLOBAL, REDUCE, BUILD, INST, OBJ, NEWOBJ, NEWOBJ_EX, EXT1 to EXT4, and persistent ids.
            b'c' | 0x93 | b'R' | b'b' | b'i' | b'o' | 0x81 | 0x92 | 0x82..=0x84 | b'P' | b'Q' => {
                return Err(Error::Code);
            }
            _ => return Err(Error::Corrupt(format!("the byte {code:#04x} is no instruction of a dump"))),
        };
        self.stack.push(self.tree.add(value).ok_or(TOO_MANY_VALUES)?);
        Ok(())
    }
}

/// Two's complement, the lowest byte first.
fn signed(bytes: &[u8]) -> Value<'static> {
    let fill = if bytes.last().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
    let number = || bytes.iter().rev().fold(fill, |number: i64, &byte| number << 8 | i64::from(byte));
    if bytes.len() <= 8 { Value::Integer(number()) } else { Value::Nothing }
}
