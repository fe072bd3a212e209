//! What the `gpu` commands write.

pub mod calls;
pub mod calls_json;
pub mod kineto;
pub mod memory;
pub mod memory_json;
mod pickle;
pub mod status;
pub mod torch_snapshot;
pub mod trace;
pub mod trace_json;
pub(crate) mod wait;

use std::io::{self, Write};
use std::time::Duration;

use model::Frame;
use model::gpu::{place, site, telling_frames};
use model::profile::Process;

use crate::terminal::{FAINT, PYTHON, STRONG, Text, duration};

pub(crate) fn milliseconds(time: u64) -> String {
    if time < 1000 { format!("{time} ms") } else { duration(Duration::from_millis(time)) }
}

fn nanoseconds(time: u64) -> String {
    if time < 10_000 { format!("{:.1} µs", time as f64 / 1e3) } else { duration(Duration::from_nanos(time)) }
}

/// Templates make kernel names of thousands of characters. JSON and traces have them whole.
fn shortened(name: &str) -> String {
    const LONGEST: usize = 110;
    match name.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name.into(),
    }
}

fn heading(out: &mut dyn Write, process: &Process, rest: &str) -> io::Result<()> {
    write!(out, "{STRONG}Process {}{STRONG:#}", process.pid)?;
    if !process.name.is_empty() {
        write!(out, " ({})", Text(&process.name))?;
    }
    if let Some(rank) = process.rank {
        write!(out, ", rank {rank}")?;
    }
    writeln!(out, ": {rest}")
}

/// The innermost few frames, and as many more as it takes to reach the program's own line.
fn write_frames(out: &mut dyn Write, indent: usize, frames: &[Frame], few: usize) -> io::Result<()> {
    let (telling, own) = (telling_frames(frames), site(frames));
    let own = telling.iter().position(|frame| Some(place(frame)) == own).unwrap_or(0);
    for (index, frame) in
        telling.into_iter().take_while(|frame| !model::gpu::starts_thread(frame)).enumerate().take(few.max(own + 2))
    {
        if index + 1 < few || index >= own {
            let style = if frame.is_python() { PYTHON } else { anstyle::Style::new() };
            writeln!(out, "{:indent$}{style}{}{style:#}", "", Text(&shortened(&place(frame))))?;
        } else if index + 1 == few {
            writeln!(out, "{:indent$}{FAINT}…{FAINT:#}", "")?;
        }
    }
    Ok(())
}
