//! One line for each intercepted call.

use std::io::{self, Write};

use model::gpu::{Call, CallStack, Outcome, WorkKind, site};

use super::nanoseconds;
use crate::terminal::{ALARM, FAINT, STRONG, Text};

/// The call's times count from the Unix epoch, and are shown in UTC.
pub fn write(out: &mut dyn Write, call: &Call, stack: Option<&CallStack>) -> io::Result<()> {
    let (seconds, micros) = (call.start_ns / 1_000_000_000, call.start_ns / 1000 % 1_000_000);
    let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    write!(
        out,
        "{FAINT}{hour:02}:{minute:02}:{second:02}.{micros:06}Z{FAINT:#} {} {STRONG}{}{STRONG:#}",
        call.tid, call.name
    )?;
    if let Some(name) = call.subject.as_ref().filter(|_| matches!(call.kind, None | Some(WorkKind::Kernel))) {
        write!(out, " {}", Text(name))?;
    }
    if call.grid != [0; 3] {
        let dimensions = |[x, y, z]: [u32; 3]| if x == 0 { "auto".into() } else { format!("({x},{y},{z})") };
        write!(out, " grid={} block={} shared={}", dimensions(call.grid), dimensions(call.block), call.shared_bytes)?;
    }
    if call.bytes != 0 {
        write!(out, " bytes={}", call.bytes)?;
    }
    if call.address != 0 {
        write!(out, " address={:#x}", call.address)?;
    }
    if call.stream != 0 {
        write!(out, " stream={}", call.stream)?;
    }
    if call.outcome == Outcome::Captured {
        write!(out, " captured")?;
    }
    if call.result != 0 {
        write!(out, " {ALARM}error={}{ALARM:#}", call.result)?;
    }
    write!(out, " {FAINT}[{}]{FAINT:#}", nanoseconds(call.end_ns.saturating_sub(call.start_ns)))?;
    match stack.and_then(|stack| site(&stack.frames)) {
        Some(site) => writeln!(out, " from {}", Text(&site)),
        None => writeln!(out),
    }
}
