//! Results to stdout, everything else to stderr.

use std::io::{self, BufWriter, ErrorKind, Write};

use anyhow::Context;
use report::terminal::{ALARM, CAUTION, Text};
use serde::Serialize;

/// The exit status when something that was asked for could not be read, and the rest is reported.
pub const PARTIAL: u8 = 3;

/// Writes text for a person, in colour on a terminal only.
pub fn styled(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    deliver(anstream::stdout().lock(), write)
}

/// Writes bytes as they are.
pub fn plain(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    deliver(io::stdout().lock(), write)
}

/// Writes one JSON document: `schema`, then the fields of `body`.
pub fn json(body: &impl Serialize) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Document<'a, T> {
        schema: u32,
        #[serde(flatten)]
        body: &'a T,
    }
    let stdout = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    finish(stdout, |out| {
        serde_json::to_writer(&mut *out, &Document { schema: model::SCHEMA, body })?;
        out.write_all(b"\n")
    })
}

fn deliver(stdout: impl Write, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    finish(BufWriter::with_capacity(1 << 16, stdout), |out| write(out))
}

fn finish<W: Write>(mut out: W, write: impl FnOnce(&mut W) -> io::Result<()>) -> anyhow::Result<()> {
    match write(&mut out).and_then(|()| out.flush()) {
        // The reader has what it wanted, as with `| head`.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the result"),
    }
}

pub fn note(message: &str) {
    let _ = writeln!(anstream::stderr(), "{}", Text(message));
}

pub fn warning(message: &str) {
    let _ = writeln!(anstream::stderr(), "{CAUTION}warning:{CAUTION:#} {}", Text(message));
}

pub fn error(message: &str) {
    let _ = writeln!(anstream::stderr(), "{ALARM}error:{ALARM:#} {}", Text(message));
}
