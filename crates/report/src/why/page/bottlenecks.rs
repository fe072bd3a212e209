//! The bottlenecks, each with the stacks that were sampled.

use analysis::slow::{Bottleneck, Slowness, Spot};
use model::profile::{Kind, Location};
use serde_json::{Value, json};

use super::cast::styled;
use crate::profile::words::shortened;
use crate::slow::{name, notes, percent, sentence};
use crate::terminal::{FAINT, PYTHON, Text, count};

const MOST_FRAMES: usize = 200;
const LONGEST_NAME: usize = 100;

pub fn section(slow: &Slowness) -> Value {
    let each = |it: &Bottleneck| {
        let how = if it.is_inferred { "inferred, not read" } else { "read from the job" };
        let stacks = [("To blame", Some(&it.blamed)), ("Waiting", it.waiter.as_ref())];
        json!({
            "kind": name(it.kind),
            "share": it.share,
            "percent": percent(it.share),
            "sentence": sentence(slow, it),
            "evidence": how,
            "lines": it.blamed.lines.iter().map(|(line, part)| (percent(*part), place(line))).collect::<Vec<_>>(),
            "stacks": stacks.into_iter().filter_map(|(role, spot)| Some(stack(role, spot?))).collect::<Vec<_>>(),
        })
    };
    let notes: Vec<_> = notes(slow).into_iter().map(|(note, _)| note).collect();
    json!({"bottlenecks": slow.bottlenecks.iter().map(each).collect::<Vec<_>>(), "notes": notes})
}

fn position(location: &Location) -> Option<String> {
    let file = location.file.as_deref()?.rsplit('/').next()?;
    Some(location.line.map_or_else(|| file.into(), |line| format!("{file}:{line}")))
}

fn place(location: &Location) -> String {
    position(location).map_or_else(|| location.name.to_string(), |at| format!("{} ({at})", location.name))
}

/// Who it is, and its heaviest stack.
fn stack(role: &str, Spot { who, threads, frames, .. }: &Spot) -> (String, String) {
    let rank = who.rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
    let others = if *threads > 1 { format!(", and {} more", count(threads - 1, "thread")) } else { String::new() };
    let text = styled(|out| {
        // Between Python's frames there are only the interpreter's.
        let first_python = frames.iter().position(|frame| frame.kind == Kind::Python).unwrap_or(frames.len());
        let (inner, outer) = frames.split_at(first_python);
        for frame in inner.iter().chain(outer.iter().filter(|frame| frame.kind == Kind::Python)).take(MOST_FRAMES) {
            let style = if frame.kind == Kind::Python { PYTHON } else { anstyle::Style::new() };
            let at = position(frame).or(frame.module.as_deref().map(String::from)).unwrap_or_default();
            writeln!(
                out,
                "    {style}{}{style:#}  {FAINT}{}{FAINT:#}",
                Text(&shortened(&frame.name, LONGEST_NAME)),
                Text(&at)
            )?;
        }
        Ok(())
    });
    (format!("{role}: {rank}thread {} \"{}\" on {}{others}", who.tid, who.label, who.host), text)
}
