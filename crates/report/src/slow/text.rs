//! Bottlenecks for the terminal.

use std::io::{self, Write};

use analysis::slow::{Kind, Slowness};

use super::profile::title;
use super::sentences::{name, notes, percent, sentence};
use crate::terminal::{CALM, CAUTION, FAINT, STRONG, Text};

/// With a headline of their own.
pub fn write(slow: &Slowness, out: &mut dyn Write) -> io::Result<()> {
    let style = if slow.worst().is_some() { CAUTION.bold() } else { CALM };
    writeln!(out, "{style}{}{style:#}", Text(&title(slow)))?;
    write_rows(slow, out)
}

pub fn write_rows(slow: &Slowness, out: &mut dyn Write) -> io::Result<()> {
    let width = slow.bottlenecks.iter().map(|it| name(it.kind).len()).max().unwrap_or(0);
    for bottleneck in &slow.bottlenecks {
        let style = if bottleneck.kind == Kind::Compute { CALM } else { CAUTION };
        let (share, kind, sentence) = (percent(bottleneck.share), name(bottleneck.kind), sentence(slow, bottleneck));
        writeln!(out, "{STRONG}{share:>4}{STRONG:#}  {style}{kind:width$}{style:#}  {}", Text(&sentence))?;
    }
    notes(slow).iter().try_for_each(|(note, is_warning)| match is_warning {
        true => writeln!(out, "{CAUTION}note:{CAUTION:#} {}", Text(note)),
        false => writeln!(out, "{FAINT}{}{FAINT:#}", Text(note)),
    })
}
