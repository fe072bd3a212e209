//! The table under a verdict: who, in what, and where in the program.

use std::io::{self, Write};

use analysis::groups::group_by;
use analysis::place::place;
use analysis::why::{Cause, Finding};
use facts::{Id, Kind, Role};
use model::{Frame, Local, Process, Stack};
use rustc_hash::FxHashSet;

use super::narrator::Narrator;
use crate::terminal::{ALARM, FAINT, PYTHON, Text, count};
use crate::{gpu, words};

const MOST_STEPS: usize = 8;
const MOST_ROWS_PER_STEP: usize = 3;
const MOST_VALUES: usize = 4;
const WIDEST_COLUMN: usize = 40;

#[derive(Default)]
struct Row {
    who: String,
    what: String,
    function: String,
    position: String,
    values: String,
    evidence: &'static str,
    is_managed: bool,
    is_culprit: bool,
}

/// The innermost frame of the program's own code, or else of the nearest thing to it, outside the first `depth`.
fn own_frame_in<'s>(narrator: &Narrator, process: &Process, stack: &'s Stack, depth: usize) -> Option<&'s Frame> {
    let roles = narrator.diagnosis.graph.roles.of(process, stack);
    let frames = || stack.iter().zip(&*roles).skip(depth);
    let managed = |wanted: Role| frames().find(|(frame, role)| frame.is_managed() && **role == wanted);
    let is_own = |role: Role| role == Role::Own || role.is_interpreters();
    let found = [Role::Own, Role::Package, Role::Standard].into_iter().find_map(managed);
    // A comprehension has no name, and stands on a line of the function that has one.
    let is_named = |frame: &Frame| frame.function.as_ref().is_some_and(|name| !name.starts_with('<'));
    let named = |(inner, _): (&Frame, _)| {
        frames().find(|(it, _)| is_named(it) && (&it.file, it.line) == (&inner.file, inner.line))
    };
    let found = found.filter(|(frame, _)| !is_named(frame)).and_then(named).or(found);
    let library = || [Role::Package, Role::Standard].into_iter().find_map(|wanted| frames().find(|it| *it.1 == wanted));
    let native = || frames().find(|(_, role)| is_own(**role)).or_else(library);
    found.or_else(native).or_else(|| frames().next()).map(|(frame, _)| frame)
}

/// Where the program called the operation that the node waits in.
fn call_site<'d>(narrator: &Narrator<'d, '_>, id: Id) -> Option<&'d Frame> {
    let node = narrator.node(id);
    own_frame_in(narrator, node.actor.process, &node.part.as_ref()?.operation.frames, 0)
}

pub fn own_frame<'d>(narrator: &Narrator<'d, '_>, id: Id) -> Option<&'d Frame> {
    let node = narrator.node(id);
    let depth = node.part.as_ref().map_or(0, |part| part.depth);
    let is_unseen = node.actor.kind == Kind::Queue || !node.actor.process.was_read();
    let called = is_unseen.then(|| call_site(narrator, id)).flatten();
    called.or_else(|| own_frame_in(narrator, node.actor.process, node.actor.frames, depth))
}

fn row(narrator: &Narrator, ids: &[Id]) -> Row {
    let (first, node) = (ids[0], narrator.node(ids[0]));
    let mut who = match ids.iter().map(|&id| narrator.node(id)) {
        _ if node.actor.is_task() && ids.len() > 1 => {
            format!("{} and {} more", narrator.name_without_host(first), ids.len() - 1)
        }
        _ if node.actor.is_task() => narrator.name_without_host(first),
        all if all.clone().all(|node| node.is_rank) => words::numbered("rank", all.filter_map(|node| node.rank())),
        all if ids.iter().all(|&id| narrator.is_process(id)) => {
            words::numbered("pid", all.map(|node| node.actor.process.pid))
        }
        _ if node.actor.thread.managed.is_some() && ids.len() == 1 => narrator.name_without_host(first),
        all => words::numbered("thread", all.map(|node| node.actor.thread.tid)),
    };
    if let (false, Some(_), Some(rank), [_]) = (node.is_rank, &node.part, node.rank(), ids) {
        who += &format!(" of rank {rank}");
    }
    if ids.iter().all(|&id| narrator.node(id).actor.process.host == node.actor.process.host) {
        who += &narrator.on_host(first);
    }
    let mut row = Row { who, what: narrator.awaited(first), ..Row::default() };
    if let (Some(need), Some(_)) = (&node.need, node.next) {
        row.evidence = if need.is_inferred { "(inferred)" } else { "(read)" };
    }
    let Some(frame) = own_frame(narrator, first) else { return row };
    let counters = node.actor.thread.python.iter().flat_map(|python| &python.counters);
    let counters = counters.filter(|counter| Some(&counter.function) == frame.function.as_ref());
    let counters = counters.map(|counter| format!("{}={}", counter.name, counter.value));
    let is_shared = |local: &&Local| {
        ids.iter().all(|&id| own_frame(narrator, id).is_some_and(|frame| frame.locals.contains(local)))
    };
    let locals = frame.locals.iter().filter(|local| !local.value.starts_with('<')).filter(is_shared);
    // A collective on a device returns at once, and the thread waits for it somewhere else.
    let called = call_site(narrator, first).filter(|called| place(called) != place(frame)).and_then(words::position);
    let values = called.map(|position| format!("called at {position}")).into_iter().chain(counters);
    let values = values.chain(locals.map(|local| format!("{}={}", local.name, local.value)));
    Row {
        function: words::short_name(frame),
        position: words::position(frame)
            .unwrap_or_else(|| frame.function.as_ref().map_or("", |_| &frame.module).into()),
        values: words::some_of(values, MOST_VALUES),
        is_managed: frame.is_managed(),
        ..row
    }
}

/// Threads that would read alike share a row, the largest first. Returns the rows, and the threads in them.
fn rows(narrator: &Narrator, ids: &[Id], most: usize) -> (Vec<Row>, Vec<Id>) {
    let looks = |&id: &Id| {
        let Row { what, function, position, values, .. } = row(narrator, &[id]);
        // Ranks that agree still differ in variables, such as `rank`.
        let counters = narrator.node(id).actor.thread.python.as_ref().map(|python| &python.counters);
        (what, function, position, if narrator.node(id).is_rank { (counters, None) } else { (None, Some(values)) })
    };
    let mut groups = group_by(ids.iter().copied(), looks);
    groups[1.min(ids.len())..].sort_by_key(|group| std::cmp::Reverse(group.len()));
    let mut rows: Vec<_> = groups.iter().take(most).map(|group| row(narrator, group)).collect();
    let rest: usize = groups.iter().skip(most).map(Vec::len).sum();
    let noun = if narrator.noun(ids) == "process" { "thread" } else { narrator.noun(ids) };
    rows.extend(
        (rest > 0).then(|| Row { who: format!("… {}", count(rest, &format!("more {noun}"))), ..Row::default() }),
    );
    (rows, groups.into_iter().take(most).flatten().collect())
}

/// Writes threads that do not wait for each other, and returns those shown.
pub fn list(narrator: &Narrator, ids: Vec<Id>, most: usize, out: &mut dyn Write) -> io::Result<Vec<Id>> {
    let (rows, shown) = rows(narrator, &ids, most);
    table(&rows, out).map(|()| shown)
}

/// Writes the waits from the far end down to the culprits, and returns the threads shown.
pub fn chain(narrator: &Narrator, finding: &Finding, out: &mut dyn Write) -> io::Result<Vec<Id>> {
    let nodes = &narrator.diagnosis.graph.nodes;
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
        // With no majority, a rank that waits is a culprit too, and has its row already.
        let waiting: FxHashSet<_> = steps.iter().flatten().collect();
        let most = if finding.cause == Cause::Stopped { 1 } else { usize::MAX };
        let culprits = finding.culprits.iter().filter(|id| !waiting.contains(id)).take(most).copied().collect();
        steps.push(culprits);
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
    let gpu_wait = finding.culprits.first().and_then(|&id| nodes[id].actor.thread.gpu_wait.as_deref());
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
            if row.is_managed { PYTHON } else { plain },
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
