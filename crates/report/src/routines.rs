//! A process's goroutines, or the like, as text.

use std::io::{self, Write};
use std::time::Duration;

use analysis::groups;
use facts::Roles;
use model::{End, Process, Routine};

use crate::stack::{self, Layout};
use crate::terminal::{CAUTION, FAINT, STRONG, Text, count, duration};
use crate::words;

const MOST_OBJECTS: usize = 3;

pub fn write(process: &Process, roles: &Roles, layout: Layout, out: &mut dyn Write) -> io::Result<()> {
    let mut left_out = Vec::new();
    for same in groups::routines(process) {
        if same[0].is_runtimes && !layout.all {
            left_out.extend(same);
            continue;
        }
        for same in same.chunks(if layout.all { 1 } else { same.len() }) {
            heading(same, out)?;
            let first = same[0];
            stack::write(&first.frames, &roles.of(process, &first.frames), layout, out)?;
            if let End::Stopped(reason) = &first.end {
                let verdict = if first.frames.is_empty() { "no stack" } else { "incomplete" };
                writeln!(out, "    {CAUTION}[{verdict}: {}]{CAUTION:#}", Text(reason))?;
            }
            if let Some(creator) = &first.created_by {
                writeln!(out, "    {FAINT}created by {}{FAINT:#}", Text(&words::place(creator)))?;
            }
        }
    }
    left_out.first().map_or(Ok(()), |first| {
        writeln!(
            out,
            "\n{FAINT}{} of the runtime left out (--all).{FAINT:#}",
            Text(&count(left_out.len(), &first.kind))
        )
    })
}

fn heading(same: &[&Routine], out: &mut dyn Write) -> io::Result<()> {
    let (first, kind) = (same[0], Text(&same[0].kind));
    match same.len() {
        1 => write!(out, "\n{STRONG}{kind} {}{STRONG:#}", first.id)?,
        many => write!(
            out,
            "\n{STRONG}{many} {kind}s{STRONG:#} {FAINT}({}){FAINT:#}",
            words::ranges(same.iter().map(|it| it.id))
        )?,
    }
    write!(out, ": {}", Text(&first.state))?;
    if let Some(ms) = same.iter().filter_map(|it| it.waiting_ms).max().filter(|&ms| ms >= 1000) {
        let whose = if same.len() == 1 { "" } else { " the longest" };
        write!(out, ",{whose} for at least {}", duration(Duration::from_millis(ms)))?;
    }
    if same.iter().any(|it| it.tid.is_some()) {
        write!(out, ", on {}", words::numbered("thread", same.iter().filter_map(|it| it.tid)))?;
    }
    writeln!(out)?;
    let mut objects = groups::group_by(same.iter().filter_map(|it| it.waits_for.as_ref()), |&it| it);
    objects.sort_by_key(|waiters| std::cmp::Reverse(waiters.len()));
    for waiters in objects.iter().take(if objects.len() > MOST_OBJECTS { 1 } else { MOST_OBJECTS }) {
        let who = match waiters.len() {
            1 if same.len() == 1 => "waits".into(),
            1 => "1 waits".into(),
            many => format!("{many} wait"),
        };
        let others = if objects.len() > MOST_OBJECTS {
            format!("; the rest for {} others", objects.len() - 1)
        } else {
            String::new()
        };
        writeln!(out, "  {CAUTION}{who} for {}{others}{CAUTION:#}", Text(waiters[0]))?;
    }
    Ok(())
}
