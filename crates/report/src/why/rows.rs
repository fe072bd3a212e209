//! The table under a verdict: who, in what, and where in the program.

use std::io::{self, Write};

use analysis::groups::group_by;
use analysis::why::{Cause, Finding, Id, Node};
use model::python::is_standard_library;
use model::{Frame, Local};

use super::sentences::Narrator;
use crate::terminal::{ALARM, FAINT, PYTHON, Text, count};
use crate::{gpu, words};

const MOST_STEPS: usize = 8;
const MOST_ROWS_PER_STEP: usize = 3;
const MOST_VALUES: usize = 4;
const WIDEST_COLUMN: usize = 40;

/// Libraries that a wait passes through, and that are never where the program went wrong.
const PLUMBING: [&str; 16] = [
    "libstallscope",
    "libcuda",
    "libOpenCL",
    "libpocl",
    "libc.so",
    "libc-",
    "libpthread",
    "ld-",
    "[vdso]",
    "libstdc++",
    "libc++",
    "libgcc",
    "libmpi",
    "libopen-",
    "libpmix",
    "mca_",
];
const PLUMBING_FUNCTIONS: [&str; 9] =
    ["std::", "__", "core::", "<std::", "<core::", "pthread_", "futex_", "lll_", "sys::"];

#[derive(Default)]
struct Row {
    who: String,
    what: String,
    function: String,
    position: String,
    values: String,
    evidence: &'static str,
    is_python: bool,
    is_culprit: bool,
}

/// The innermost frame of the program's own code, or else of the nearest thing to it.
fn own_frame<'a>(node: &Node<'a>) -> Option<&'a Frame> {
    let frames = &node.thread.frames[node.collective.as_ref().map_or(0, |collective| collective.depth)..];
    let file = |frame: &'a Frame| frame.file.as_deref().unwrap_or_default();
    let python = || frames.iter().filter(|frame| frame.is_python() && !is_standard_library(file(frame)));
    let is_own = |frame: &&'a Frame| {
        let name = frame.function.as_deref().unwrap_or_default();
        !PLUMBING.iter().any(|start| frame.module.starts_with(start))
            && !PLUMBING_FUNCTIONS.iter().any(|start| name.starts_with(start))
            && !["/usr/include/", "/rustc/"].iter().any(|start| file(frame).starts_with(start))
    };
    (python().find(|frame| !file(frame).contains("-packages/")).or_else(|| python().next()))
        .or_else(|| frames.iter().find(|frame| frame.is_python()))
        .or_else(|| frames.iter().find(is_own))
        .or(frames.first())
}

fn row(narrator: &Narrator, ids: &[Id]) -> Row {
    let nodes = &narrator.diagnosis.nodes;
    let (first, node) = (ids[0], &nodes[ids[0]]);
    let mut who = match ids.iter().map(|&id| &nodes[id]) {
        all if ids.iter().all(|&id| narrator.is_rank(id)) => {
            words::numbered("rank", all.filter_map(|node| node.process.rank))
        }
        all if ids.iter().all(|&id| narrator.is_process(id)) => {
            words::numbered("pid", all.map(|node| node.process.pid))
        }
        all => words::numbered("thread", all.map(|node| node.thread.tid)),
    };
    if narrator.has_hosts && ids.iter().all(|&id| nodes[id].process.host == node.process.host) {
        who += &format!(" on {}", node.process.host);
    }
    let mut row = Row { who, what: narrator.awaited(first), ..Row::default() };
    if let (Some(need), Some(_)) = (&node.need, node.next) {
        row.evidence = if need.is_inferred { "(inferred)" } else { "(read)" };
    }
    let Some(frame) = own_frame(node) else { return row };
    let counters = node.thread.python.iter().flat_map(|python| &python.counters);
    let counters = counters.filter(|counter| Some(&counter.function) == frame.function.as_ref());
    let counters = counters.map(|counter| format!("{}={}", counter.name, counter.value));
    let is_shared =
        |local: &&Local| ids.iter().all(|&id| own_frame(&nodes[id]).is_some_and(|frame| frame.locals.contains(local)));
    let locals = frame.locals.iter().filter(|local| !local.value.starts_with('<')).filter(is_shared);
    let values = counters.chain(locals.map(|local| format!("{}={}", local.name, local.value)));
    Row {
        function: words::short_name(frame),
        position: words::position(frame)
            .unwrap_or_else(|| frame.function.as_ref().map_or("", |_| &frame.module).into()),
        values: words::some_of(values, MOST_VALUES),
        is_python: frame.is_python(),
        ..row
    }
}

/// Threads that would read alike share a row, the largest first. Returns the rows, and the threads in them.
fn rows(narrator: &Narrator, ids: &[Id], most: usize) -> (Vec<Row>, Vec<Id>) {
    let looks = |&id: &Id| {
        let Row { what, function, position, values, .. } = row(narrator, &[id]);
        // Ranks that agree still differ in variables, such as `rank`.
        let counters = narrator.diagnosis.nodes[id].thread.python.as_ref().map(|python| &python.counters);
        (what, function, position, if narrator.is_rank(id) { (counters, None) } else { (None, Some(values)) })
    };
    let mut groups = group_by(ids.iter().copied(), looks);
    groups[1.min(ids.len())..].sort_by_key(|group| std::cmp::Reverse(group.len()));
    let mut rows: Vec<_> = groups.iter().take(most).map(|group| row(narrator, group)).collect();
    let rest: usize = groups.iter().skip(most).map(Vec::len).sum();
    rows.extend((rest > 0).then(|| Row { who: format!("… {}", count(rest, "more thread")), ..Row::default() }));
    (rows, groups.into_iter().take(most).flatten().collect())
}

/// Writes threads that do not wait for each other, and returns those shown.
pub fn list(narrator: &Narrator, ids: Vec<Id>, most: usize, out: &mut dyn Write) -> io::Result<Vec<Id>> {
    let (rows, shown) = rows(narrator, &ids, most);
    table(&rows, out).map(|()| shown)
}

/// Writes the waits from the far end down to the culprits, and returns the threads shown.
pub fn chain(narrator: &Narrator, finding: &Finding, out: &mut dyn Write) -> io::Result<Vec<Id>> {
    let nodes = &narrator.diagnosis.nodes;
    let mut steps = finding.chain.clone();
    let first_culprit = steps.len();
    let mut cycle = Vec::new();
    if finding.cause == Cause::Cycle {
        cycle.clone_from(&finding.culprits);
        let entry = steps.last().and_then(|step| nodes[step[0]].next);
        let entry = cycle.iter().position(|&id| Some(id) == entry).unwrap_or(0);
        cycle.rotate_left(entry);
        steps.extend(cycle.iter().map(|&id| vec![id]));
    } else if !finding.culprits.is_empty() {
        steps.push(finding.culprits.clone());
    }

    let (mut all, mut shown, mut depth) = (Vec::new(), Vec::new(), 0);
    let branch = |depth: usize| if depth == 0 { String::new() } else { format!("{}└ ", "  ".repeat(depth - 1)) };
    let cut = MOST_STEPS / 2..steps.len().saturating_sub(MOST_STEPS / 2);
    for (index, step) in steps.iter().enumerate() {
        let (mut rows, ids) = match cut.len() > 1 && cut.contains(&index) {
            true if index > cut.start => continue,
            true => (vec![Row { who: format!("… {}", count(cut.len(), "more wait")), ..Row::default() }], Vec::new()),
            false => rows(narrator, step, MOST_ROWS_PER_STEP),
        };
        for row in &mut rows {
            (row.who, row.is_culprit) = (branch(depth) + &row.who, index >= first_culprit);
        }
        all.extend(rows);
        shown.extend(ids);
        depth += 1;
    }
    let gpu_wait = finding.culprits.first().and_then(|&id| nodes[id].thread.gpu_wait.as_ref());
    for (index, step) in
        gpu_wait.filter(|_| finding.cause == Cause::Gpu).iter().flat_map(|wait| &wait.steps).enumerate()
    {
        let (who, what) = (format!("{}stream {}", branch(depth + index), step.stream), gpu::wait::work(step));
        let values = gpu::wait::launch_site(step).map(|site| format!("launched at {site}")).unwrap_or_default();
        all.push(Row { who, what: format!("{what}  {values}"), is_culprit: true, ..Row::default() });
    }
    if let Some(&first) = cycle.first() {
        all.push(Row { who: branch(depth) + &row(narrator, &[first]).who, what: "again".into(), ..Row::default() });
    }
    table(&all, out).map(|()| shown)
}

fn table(rows: &[Row], out: &mut dyn Write) -> io::Result<()> {
    let cells =
        |row: &Row| [&row.who, &row.what, &row.function, &row.position, &row.values].map(|cell| Text(cell).to_string());
    let cells: Vec<_> = rows.iter().map(cells).collect();
    let width = |column: usize| {
        cells.iter().map(|row| row[column].chars().count()).filter(|&width| width <= WIDEST_COLUMN).max()
    };
    let widths = [0, 1, 2, 3, 4].map(|column| width(column).unwrap_or(0));
    for (row, cells) in rows.iter().zip(&cells) {
        let plain = anstyle::Style::new();
        let styles = [
            if row.is_culprit { ALARM } else { plain },
            plain,
            if row.is_python { PYTHON } else { plain },
            plain,
            plain,
        ];
        let mut owed = 0;
        let columns = cells.iter().map(String::as_str).zip(styles).zip(widths).chain([((row.evidence, FAINT), 0)]);
        for ((cell, style), width) in columns.filter(|((cell, _), width)| !cell.is_empty() || *width > 0) {
            if !cell.is_empty() {
                write!(out, "{:owed$}{style}{cell}{style:#}", "")?;
                owed = 0;
            }
            owed += width.saturating_sub(cell.chars().count()) + 2;
        }
        writeln!(out)?;
    }
    Ok(())
}
