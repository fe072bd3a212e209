//! Python's pickle, protocol 2, for plain containers. No crate writes back-references, without which a million
//! allocations would each carry their stack.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

/// What is written once and referred to afterwards.
#[derive(PartialEq, Eq, Hash)]
pub enum Shared {
    Word(&'static str),
    Numbered(u32),
}

pub struct Pickle<'a> {
    out: &'a mut dyn Write,
    memo: FxHashMap<Shared, u32>,
}

type Done = io::Result<()>;

impl Pickle<'_> {
    pub fn write(out: &mut dyn Write, value: impl FnOnce(&mut Pickle) -> Done) -> Done {
        out.write_all(b"\x80\x02")?;
        value(&mut Pickle { out, memo: FxHashMap::default() })?;
        out.write_all(b".")
    }

    fn code(&mut self, code: u8, argument: u32) -> Done {
        let [a, b, c, d] = argument.to_le_bytes();
        self.out.write_all(&[code, a, b, c, d])
    }

    pub fn number(&mut self, number: u64) -> Done {
        if let Ok(small) = i32::try_from(number) {
            return self.code(b'J', small as u32);
        }
        // The bytes are signed, so the top bit must be clear.
        let length = (64 - number.leading_zeros() as usize) / 8 + 1;
        self.out.write_all(&[0x8a, length as u8])?;
        self.out.write_all(&u128::from(number).to_le_bytes()[..length])
    }

    pub fn text(&mut self, text: &str) -> Done {
        self.code(b'X', text.len() as u32)?;
        self.out.write_all(text.as_bytes())
    }

    pub fn shared(&mut self, key: Shared, value: impl FnOnce(&mut Self) -> Done) -> Done {
        match self.memo.get(&key) {
            Some(&index @ ..=255) => self.out.write_all(&[b'h', index as u8]),
            Some(&index) => self.code(b'j', index),
            None => {
                value(self)?;
                let index = self.memo.len() as u32;
                self.memo.insert(key, index);
                self.code(b'r', index)
            }
        }
    }

    /// A text that recurs, such as a key.
    pub fn word(&mut self, word: &'static str) -> Done {
        self.shared(Shared::Word(word), |pickle| pickle.text(word))
    }

    pub fn numbers(&mut self, fields: &[(&'static str, u64)]) -> Done {
        fields.iter().try_for_each(|&(key, number)| self.word(key).and_then(|()| self.number(number)))
    }

    /// `fields` writes keys and values in turn.
    pub fn dictionary(&mut self, fields: impl FnOnce(&mut Self) -> Done) -> Done {
        self.out.write_all(b"}(")?;
        fields(self)?;
        self.out.write_all(b"u")
    }

    pub fn list<T>(&mut self, items: impl IntoIterator<Item = T>, mut each: impl FnMut(&mut Self, T) -> Done) -> Done {
        self.out.write_all(b"](")?;
        items.into_iter().try_for_each(|item| each(self, item))?;
        self.out.write_all(b"e")
    }
}
