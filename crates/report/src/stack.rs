//! One stack as text, with recursion folded and the interpreter's own frames left out.

use std::io::{self, Write};

use anstyle::Style;
use facts::Role;
use model::{FoundBy, Frame};

use crate::terminal::{CAUTION, FAINT, PYTHON, Text};
use crate::words;

const LONGEST_PERIOD: usize = 48;
const FEWEST_REPEATS: usize = 3;
/// A stack that folding leaves longer than both together loses its middle.
const INNERMOST_ROWS: usize = 150;
const OUTERMOST_ROWS: usize = 50;
const WIDEST_COLUMN: usize = 48;

#[derive(Clone, Copy, Default)]
pub struct Layout<'a> {
    /// Fold and shorten nothing.
    pub all: bool,
    /// The frame at which this rank departs from the others.
    pub departure: Option<&'a Frame>,
}

/// A run of frames that stands `repeats` times in a row.
struct Fold<'a> {
    frames: &'a [&'a Frame],
    period: usize,
}

/// Returns how many of the interpreter's frames it left out.
pub fn write(frames: &[Frame], roles: &[Role], layout: Layout, out: &mut dyn Write) -> io::Result<usize> {
    let first_managed = frames.iter().position(Frame::is_managed).filter(|_| !layout.all);
    // Inside the innermost Python or Java frame, only what passes the call on is left out: the rest tells what the thread does.
    let is_shown = |&(index, _): &(usize, &Frame)| match (first_managed, roles.get(index)) {
        (Some(_), Some(Role::Glue)) => false,
        (Some(first), Some(Role::Interpreter)) => index < first,
        _ => true,
    };
    let shown: Vec<_> = frames.iter().enumerate().filter(is_shown).map(|(_, frame)| frame).collect();
    let folds = fold(&shown, layout.all);

    let name = |frame: &Frame| {
        let name = if layout.all { frame.label().into() } else { words::short_name(frame) };
        if frame.inlined { name + " (inlined)" } else { name }
    };
    let widths = folds.iter().flat_map(|fold| &fold.frames[..fold.period]).map(|frame| name(frame).chars().count());
    let width = widths.filter(|&width| width <= WIDEST_COLUMN).max().unwrap_or(0);
    let cut = (!layout.all && folds.len() > INNERMOST_ROWS + OUTERMOST_ROWS + 1)
        .then(|| INNERMOST_ROWS..folds.len() - OUTERMOST_ROWS);
    for (index, fold) in folds.iter().enumerate() {
        if let Some(cut) = cut.clone().filter(|cut| cut.contains(&index)) {
            if index == cut.start {
                let count: usize = folds[cut].iter().map(|fold| fold.frames.len()).sum();
                writeln!(out, "    {FAINT}… {count} more frames (--all){FAINT:#}")?;
            }
            continue;
        }
        let repeats = fold.frames.len() / fold.period;
        for (at, &frame) in fold.frames[..fold.period].iter().enumerate() {
            let style = if frame.is_managed() { PYTHON } else { Style::new() };
            let margin = if fold.period > 1 { "  │ " } else { "    " };
            let alike = || fold.frames[at..].iter().step_by(fold.period);
            let has_one_line = alike().all(|other| other.line == frame.line);
            let (name, whereabouts) = (name(frame), whereabouts(frame, has_one_line, layout.all));
            write!(out, "{margin}{style}{}{style:#}", Text(&name))?;
            if !whereabouts.is_empty() {
                let gap = width.saturating_sub(name.chars().count()) + 2;
                write!(out, "{:gap$}{FAINT}{}{FAINT:#}", "", Text(&whereabouts))?;
            }
            if fold.period == 1 && repeats > 1 {
                write!(out, "  {CAUTION}×{repeats}{CAUTION:#}")?;
            }
            // Inlined frames share the address, and so the doubt, of the function that holds them.
            match alike().map(|frame| frame.found_by).max().filter(|_| !frame.inlined) {
                Some(FoundBy::Scan) => write!(out, "  {CAUTION}(found by scan){CAUTION:#}")?,
                Some(FoundBy::FramePointer) => write!(out, "  {FAINT}(by frame pointer){FAINT:#}")?,
                Some(FoundBy::SignalContext) => write!(out, "  {CAUTION}(interrupted by a signal){CAUTION:#}")?,
                _ => {}
            }
            if layout.departure.is_some_and(|departure| alike().any(|frame| std::ptr::eq(*frame, departure))) {
                write!(out, "  {CAUTION}← departs here{CAUTION:#}")?;
            }
            writeln!(out)?;
            for local in &frame.locals {
                writeln!(out, "{margin}    {FAINT}{} = {}{FAINT:#}", Text(&local.name), Text(&local.value))?;
            }
        }
        if fold.period > 1 {
            writeln!(out, "  └ {CAUTION}these {} frames ×{repeats}{CAUTION:#}", fold.period)?;
        }
    }
    Ok(frames.len() - shown.len())
}

fn whereabouts(frame: &Frame, with_line: bool, in_full: bool) -> String {
    let file = if in_full { frame.file.as_deref() } else { frame.file_name() };
    let position = file.map(|file| match frame.line.filter(|_| with_line) {
        Some(line) => format!("{file}:{line}"),
        None => file.into(),
    });
    let module = match frame.offset {
        _ if frame.is_managed() || frame.function.is_none() => None,
        Some(offset) if in_full => Some(format!("{}+{offset:#x}", frame.module)),
        _ => Some(frame.module.to_string()),
    };
    module.into_iter().chain(position).collect::<Vec<_>>().join("  ")
}

fn fold<'a>(mut frames: &'a [&'a Frame], all: bool) -> Vec<Fold<'a>> {
    let is_same = |a: &Frame, b: &Frame| {
        // Python's names are bare, so many functions are called `forward` or `run`.
        let is_same_line = (&a.file, a.line) == (&b.file, b.line) || !a.is_python();
        a.function == b.function
            && a.module == b.module
            && (a.function.is_some() || a.offset == b.offset)
            && is_same_line
    };
    let mut folds = Vec::new();
    while !frames.is_empty() {
        let repeated = |period: usize| {
            let matching = frames.iter().zip(frames.get(period..)?).take_while(|(a, b)| is_same(a, b)).count();
            Some((period, matching / period + 1)).filter(|&(_, repeats)| repeats >= FEWEST_REPEATS)
        };
        let (period, repeats) = (1..=LONGEST_PERIOD).filter(|_| !all).find_map(repeated).unwrap_or((1, 1));
        let (run, rest) = frames.split_at(period * repeats);
        folds.push(Fold { frames: run, period });
        frames = rest;
    }
    folds
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(names: &str) -> Vec<String> {
        let frames: Vec<_> =
            names.chars().map(|name| Frame::python(name.to_string().into(), "f".into(), None)).collect();
        let mut out = Vec::new();
        write(&frames, &[], Layout::default(), &mut out).unwrap();
        let plain = String::from_utf8(out).unwrap();
        let plain: String = plain
            .split('\x1b')
            .enumerate()
            .map(|(i, part)| if i == 0 { part } else { part.split_once('m').unwrap().1 })
            .collect();
        plain.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    #[test]
    fn direct_and_mutual_recursion_fold() {
        assert_eq!(text("xaaaay"), ["x f", "a f ×4", "y f"]);
        assert_eq!(text("abababa"), ["│ a f", "│ b f", "└ these 2 frames ×3", "a f"]);
        assert_eq!(text("aa"), ["a f", "a f"]);
    }
}
