//! Results to stdout, everything else to stderr.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use report::terminal::{ALARM, CAUTION, Text};
use serde::Serialize;

/// The exit status when something that was asked for could not be read, and the rest is reported.
pub const PARTIAL: u8 = 3;

static IS_STDOUT_TAKEN: AtomicBool = AtomicBool::new(false);

/// A file is being written to stdout, so results go to stderr from now on.
pub fn leave_stdout() {
    IS_STDOUT_TAKEN.store(true, Ordering::Relaxed);
}

/// Writes text for a person, in colour on a terminal only.
pub fn styled(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    match IS_STDOUT_TAKEN.load(Ordering::Relaxed) {
        true => deliver(anstream::stderr().lock(), write),
        false => deliver(anstream::stdout().lock(), write),
    }
}

/// Writes the same text to a file, without its styles.
pub fn unstyled(out: &mut dyn Write, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut text = anstream::StripStream::new(Vec::new());
    write(&mut text).and_then(|()| out.write_all(&text.into_inner()))
}

/// Writes bytes as they are.
pub fn plain(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    deliver(results(), write)
}

fn results() -> Box<dyn Write> {
    if IS_STDOUT_TAKEN.load(Ordering::Relaxed) { Box::new(io::stderr().lock()) } else { Box::new(io::stdout().lock()) }
}

/// Writes one JSON document: `schema`, then the fields of `body`.
pub fn json(body: &impl Serialize) -> anyhow::Result<()> {
    finish(BufWriter::with_capacity(1 << 16, results()), |out| write_json(out, body))
}

/// The same, on a line of any output.
pub fn write_json(mut out: impl Write, body: &impl Serialize) -> io::Result<()> {
    #[derive(Serialize)]
    struct Document<'a, T> {
        schema: u32,
        #[serde(flatten)]
        body: &'a T,
    }
    serde_json::to_writer(&mut out, &Document { schema: model::SCHEMA, body })?;
    out.write_all(b"\n")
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

/// Shows one process after another, whichever of them fail, and returns the exit status.
pub fn each_process(pids: &[u32], json: bool, show: impl Fn(u32) -> anyhow::Result<()>) -> anyhow::Result<ExitCode> {
    let mut shown = 0;
    for &pid in pids {
        if shown > 0 && !json {
            plain(|out| writeln!(out))?;
        }
        show(pid).map_or_else(|failure| error(&format!("{failure:#}")), |()| shown += 1);
    }
    Ok(match shown {
        0 => ExitCode::FAILURE,
        _ if shown < pids.len() => PARTIAL.into(),
        _ => ExitCode::SUCCESS,
    })
}

/// Ends the process as clap does, for what clap cannot check.
pub fn wrong_usage(message: &str) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{message}\n")).exit()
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
