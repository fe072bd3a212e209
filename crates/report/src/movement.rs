//! What moved between two snapshots, as text.

use std::hash::Hash;
use std::io::{self, Write};
use std::time::Duration;

use analysis::groups::group_by;
use analysis::motion::{Change, Movement};
use analysis::place::place;
use model::Frame;

use crate::terminal::{FAINT, STRONG, Text, count, duration};
use crate::words;

const MOST_GROUPS: usize = 12;
const MOST_NAMES: usize = 3;

pub fn write(movement: &Movement, all: bool, out: &mut dyn Write) -> io::Result<()> {
    let (threads, time) = (count(movement.compared(), "thread"), duration(Duration::from_millis(movement.interval_ms)));
    match movement.moved.len() {
        0 if movement.started.len() + movement.ended.len() == 0 => {
            writeln!(out, "{STRONG}Nothing moved in {time}:{STRONG:#} {threads} in the same place")?
        }
        moved => writeln!(out, "{STRONG}{moved} of {threads} moved in {time}{STRONG:#}")?,
    }
    let mut groups = group_by(&movement.moved, |it| (places(&it.before), places(&it.after), &it.counters));
    groups.sort_by_key(|group| (group[0].counters.is_empty(), group.len()));
    let shown = if all { groups.len() } else { groups.len().min(MOST_GROUPS) };
    for group in &groups[..shown] {
        let first = group[0];
        let counters =
            first.counters.iter().map(|count| format!("  {} {} → {}", count.name, count.before, count.after));
        writeln!(out, "{}{}", Text(&who(group)), Text(&counters.collect::<String>()))?;
        for (label, frames) in [("was", &first.before), ("now", &first.after)] {
            if !frames.is_empty() {
                writeln!(out, "  {FAINT}{label}{FAINT:#}  {}", Text(&path(frames, all)))?;
            }
        }
    }
    if shown < groups.len() {
        let rest = count(groups[shown..].iter().map(Vec::len).sum(), "more thread");
        writeln!(out, "{FAINT}… {rest} (diff --all){FAINT:#}")?;
    }

    let is_something_else = !movement.moved.is_empty() || !movement.ran.is_empty();
    let still: &[_] = if is_something_else { &movement.still } else { &[] };
    let busiest = movement.ran.iter().filter_map(|change| change.cpu_us).max().unwrap_or(0);
    let ran = format!("ran for up to {}, same place", duration(Duration::from_micros(busiest)));
    for (changes, what) in [
        (&movement.started[..], "started"),
        (&movement.ended, "ended"),
        (&movement.ran, &ran),
        (still, "stood still"),
        (&movement.not_read, "read only once"),
    ] {
        if !changes.is_empty() {
            let who = who(&changes.iter().collect::<Vec<_>>());
            writeln!(out, "{} {what}: {FAINT}{}{FAINT:#}", count(changes.len(), "thread"), Text(&who))?;
        }
    }
    Ok(())
}

fn places(frames: &[&Frame]) -> Vec<impl Hash + Eq> {
    frames.iter().map(|frame| place(frame)).collect()
}

/// `ranks 0,1,3 "MainThread"`.
fn who(changes: &[&Change]) -> String {
    let owners = match changes.iter().all(|change| change.rank.is_some()) {
        true => words::numbered("rank", changes.iter().filter_map(|change| change.rank)),
        false => words::numbered("pid", changes.iter().map(|change| change.pid)),
    };
    let name =
        |change: &&Change| if change.name.is_empty() { change.tid.to_string() } else { format!("\"{}\"", change.name) };
    format!("{owners} {}", words::some_of(changes.iter().map(name), MOST_NAMES))
}

/// From the frame where the two part, inwards.
fn path(frames: &[&Frame], all: bool) -> String {
    let step = |frame: &&Frame| format!("{} {}", words::short_name(frame), words::position(frame).unwrap_or_default());
    let mut steps: Vec<String> = frames.iter().rev().map(|frame| step(frame).trim_end().into()).collect();
    if !all && steps.len() > 4 {
        steps.splice(2..steps.len() - 1, ["…".into()]);
    }
    steps.join(" › ")
}
