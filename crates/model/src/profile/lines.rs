//! The lines of a text that anybody may have written.

use std::borrow::Cow;
use std::io::{self, BufRead, ErrorKind};

const LONGEST: usize = 64 << 20;

/// A line ends in LF, CRLF or CR.
pub struct Lines<R> {
    input: R,
    line: Vec<u8>,
    number: usize,
    follows_return: bool,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input, line: Vec::new(), number: 0, follows_return: false }
    }

    /// Its number, from one, and its text.
    pub fn next_line(&mut self) -> io::Result<Option<(usize, Cow<'_, str>)>> {
        self.line.clear();
        self.number += 1;
        if std::mem::take(&mut self.follows_return) && self.input.fill_buf()?.starts_with(b"\n") {
            self.input.consume(1);
        }
        loop {
            let bytes = self.input.fill_buf()?;
            let (end, length) = (memchr::memchr2(b'\n', b'\r', bytes), bytes.len());
            self.line.extend_from_slice(&bytes[..end.unwrap_or(length)]);
            self.follows_return = end.is_some_and(|end| bytes[end] == b'\r');
            self.input.consume(end.map_or(length, |end| end + 1));
            if self.line.len() > LONGEST {
                let problem = format!("line {} has over 64 MiB, which is the limit", self.number);
                return Err(io::Error::new(ErrorKind::InvalidData, problem));
            } else if length == 0 && self.line.is_empty() {
                return Ok(None);
            } else if length == 0 || end.is_some() {
                // Files that were joined with `cat` may each have begun with a byte-order mark.
                let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
                let text = str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Cow::Borrowed);
                return Ok(Some((self.number, text)));
            }
        }
    }
}
