//! A profile as a page of text.

use std::cmp::Reverse;
use std::io::{self, Write};

use analysis::profile::{Block, CallTree, Label, Ranks, Weights};
use anstyle::Style;
use model::profile::{Kind, Profile};

use super::words;
use crate::terminal::{ALARM, CALM, CAUTION, FAINT, PYTHON, STRONG, Text, count};

const MOST_ROWS: usize = 12;
const LONGEST_NAME: usize = 100;

/// The least share for which a path is shown.
const HOT: f64 = 0.04;

pub fn write(out: &mut dyn Write, profile: &Profile, tree: &CallTree) -> io::Result<()> {
    writeln!(out, "{STRONG}{}{STRONG:#}\n{}", Text(&words::title(profile)), Text(&words::extent(profile)))?;
    if let Some(base) = words::base(&profile.measure, tree) {
        writeln!(out, "{}", Text(&base))?;
    }
    if profile.total() == 0 && tree.total.base == 0 {
        return writeln!(out, "\nThere are no samples.");
    }
    words::completeness_of(profile).into_iter().try_for_each(|line| writeln!(out, "{line}"))?;
    for gap in words::gaps(&profile.quality) {
        writeln!(out, "  {FAINT}{}{FAINT:#}", Text(&gap))?;
    }
    let slow = crate::slow::of(profile, tree);
    slow.iter().try_for_each(|slow| writeln!(out).and_then(|()| crate::slow::write(slow, out)))?;
    // Totals do not show a straggler that changes from step to step.
    let agrees = |ranks: &Ranks| ranks.straggler.is_some() || !crate::slow::has_straggler(slow.as_ref());
    if let Some(ranks) = Ranks::compare(profile, tree).filter(agrees) {
        write_ranks(out, profile, tree, &ranks)?;
    }
    if tree.has_base() {
        return write_changes(out, profile, tree);
    }
    write_paths(out, profile, tree)?;
    write_functions(out, tree)
}

fn write_ranks(out: &mut dyn Write, profile: &Profile, tree: &CallTree, ranks: &Ranks) -> io::Result<()> {
    let style = if ranks.straggler.is_some() { ALARM } else { CALM };
    for (index, line) in words::verdict(profile, tree, ranks).iter().enumerate() {
        match index {
            0 => writeln!(out, "\n{style}{}{style:#}", Text(line))?,
            _ => writeln!(out, "  {}", Text(line))?,
        }
    }
    let mut times: Vec<_> = ranks.times.iter().collect();
    let straggler = ranks.straggler.as_ref().map(|straggler| straggler.time.rank);
    times.sort_by_key(|time| (Some(time.rank) != straggler, Reverse(time.working as u64)));
    writeln!(out, "\n{STRONG}  rank     working     waiting  host{STRONG:#}")?;
    for time in times.iter().take(MOST_ROWS) {
        let [working, waiting] = [time.working, time.waiting].map(|sum| words::amount(&profile.measure, sum as u64));
        let hosts = time.hosts.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        writeln!(out, "{:>6} {working:>11} {waiting:>11}  {}", time.rank, Text(&hosts))?;
    }
    write_rest(out, times.len().saturating_sub(MOST_ROWS), "more rank")
}

fn write_rest(out: &mut dyn Write, rest: usize, noun: &str) -> io::Result<()> {
    match rest {
        0 => Ok(()),
        rest => writeln!(out, "{FAINT}        and {}{FAINT:#}", count(rest, noun)),
    }
}

/// Each thread label, with its hot paths. A run of frames that neither branches nor loses weight is cut short.
fn write_paths(out: &mut dyn Write, profile: &Profile, tree: &CallTree) -> io::Result<()> {
    let blocks = tree.flame(0.002);
    let mut threads: Vec<&[Block]> = blocks.chunk_by(|_, next| next.depth > 0).collect();
    // In wall time every thread weighs the same, and those that did something matter most.
    let waiting = |blocks: &[Block]| -> u64 {
        let waits = blocks.iter().filter(|block| tree.label(block.label).kind == Some(Kind::Wait));
        waits.map(|block| block.weights.now).sum()
    };
    threads.sort_by_cached_key(|blocks| Reverse(blocks[0].weights.now.saturating_sub(waiting(blocks))));
    writeln!(out, "\n{STRONG} total  thread and hot paths{STRONG:#}")?;
    for (place, blocks) in threads.iter().take(MOST_ROWS).enumerate() {
        let Block { label, weights, .. } = blocks[0];
        let (name, amount) = (Text(&tree.label(label).text), words::exact_amount(&profile.measure, weights.now));
        writeln!(out, "{}  {STRONG}{name}{STRONG:#} {FAINT}{}{FAINT:#}", percent(tree.share(weights)), Text(&amount))?;
        if place < 4 && tree.share(weights) >= HOT / 4.0 {
            write_callees(out, tree, blocks, (weights.now as f64 * HOT * (1 + place / 2) as f64) as u64, 1)?;
        }
    }
    write_rest(out, tree.threads().count().saturating_sub(threads.len().min(MOST_ROWS)), "more thread")
}

/// The first block's heavy children, each with its descendants, heaviest first.
fn callees(blocks: &[Block], least: u64) -> Vec<&[Block]> {
    let descendants = blocks[1..].iter().take_while(|block| block.depth > blocks[0].depth).count();
    let children = blocks[1..1 + descendants].chunk_by(|_, next| next.depth > blocks[0].depth + 1);
    let mut heavy: Vec<_> = children.filter(|child| child[0].weights.now > least).collect();
    heavy.sort_by_key(|child| Reverse(child[0].weights.now));
    heavy
}

/// Its depth of recursion is small, since each level has lost a tenth of its weight or has branched.
fn write_callees(out: &mut dyn Write, tree: &CallTree, blocks: &[Block], least: u64, level: usize) -> io::Result<()> {
    for mut callee in callees(blocks, least) {
        let weights = callee[0].weights;
        let mut run = vec![tree.label(callee[0].label)];
        while let Some(next) = next_in_run(callee, weights.now, least) {
            callee = next;
            run.push(tree.label(next[0].label));
        }
        write!(out, "{}  {:indent$}", percent(tree.share(weights)), "", indent = 2 * level)?;
        // A run is told by its first and last lines of Python, or else by its first frame, and by where it ends.
        let python = || (0..run.len()).filter(|&index| run[index].kind == Some(Kind::Python));
        let mut shown = vec![python().next().unwrap_or(0), run.len() - 1];
        shown.extend(python().next_back().or(run.len().checked_sub(2)));
        shown.sort_unstable();
        shown.dedup();
        for (place, &index) in shown.iter().enumerate() {
            match place.checked_sub(1).map(|before| index - shown[before]) {
                None => {}
                Some(1) => write!(out, " {FAINT}>{FAINT:#} ")?,
                Some(_) => write!(out, " {FAINT}> … >{FAINT:#} ")?,
            }
            write_name(out, run[index], LONGEST_NAME / 2)?;
        }
        writeln!(out)?;
        write_callees(out, tree, callee, least, level + 1)?;
    }
    Ok(())
}

/// The blocks from the first one's only heavy child on, if that has nearly all of `weight`.
fn next_in_run(blocks: &[Block], weight: u64, least: u64) -> Option<&[Block]> {
    let mut descendants = (1..blocks.len()).take_while(|&index| blocks[index].depth > blocks[0].depth);
    let index = descendants.find(|&index| blocks[index].weights.now >= weight - weight / 10)?;
    let others = blocks[0].weights.now - blocks[index].weights.now;
    (others <= least && blocks[index].weights.now > least).then(|| &blocks[index..])
}

fn write_functions(out: &mut dyn Write, tree: &CallTree) -> io::Result<()> {
    let mut functions = tree.functions();
    functions.retain(|function| function.own.now > 0);
    functions.sort_by_key(|function| Reverse(function.own.now));
    writeln!(out, "\n{STRONG}  self   total  function{STRONG:#}")?;
    for function in functions.iter().take(MOST_ROWS) {
        write!(out, "{}  {}  ", percent(tree.share(function.own)), percent(tree.share(function.total)))?;
        write_function(out, tree.label(function.label))?;
    }
    write_rest(out, functions.len().saturating_sub(MOST_ROWS), "more function")
}

fn write_changes(out: &mut dyn Write, profile: &Profile, tree: &CallTree) -> io::Result<()> {
    let mut functions = tree.functions();
    let change = |weights: Weights| (tree.growth(weights).abs() * 1e4) as u64;
    functions.retain(|function| change(function.own).max(change(function.total)) >= 5);
    functions.sort_by_key(|function| Reverse(change(function.own) + change(function.total)));
    if functions.is_empty() {
        return writeln!(out, "\nNo function's share has changed since the base.");
    }
    let rest = functions.len().saturating_sub(2 * MOST_ROWS);
    functions.truncate(2 * MOST_ROWS);
    let amounts = |Weights { now, base }| {
        [base, now].map(|weight| Text(&words::exact_amount(&profile.measure, weight)).to_string())
    };
    let lengths = functions.iter().flat_map(|function| amounts(function.total)).map(|text| text.chars().count());
    let width = lengths.fold("base".len(), usize::max);
    writeln!(out, "\nShares, their change since the base in points, and each side's total:")?;
    writeln!(out, "{STRONG}  self  change   total  change  {:>width$}  {:>width$}  function{STRONG:#}", "base", "now")?;
    for function in &functions {
        for weights in [function.own, function.total] {
            let points = 100.0 * tree.growth(weights);
            let style = match points {
                0.05.. => ALARM,
                ..-0.05 => CALM,
                _ => FAINT,
            };
            write!(out, "{}  {style}{points:+6.1}{style:#}  ", percent(tree.share(weights)))?;
        }
        let [base, now] = amounts(function.total);
        write!(out, "{base:>width$}  {now:>width$}  ")?;
        write_function(out, tree.label(function.label))?;
    }
    write_rest(out, rest, "more function")?;
    words::vanished(&profile.measure, tree, MOST_ROWS)
        .into_iter()
        .try_for_each(|line| writeln!(out, "\n{}", Text(&line)))
}

fn write_function(out: &mut dyn Write, label: &Label) -> io::Result<()> {
    write_name(out, label, LONGEST_NAME)?;
    match &label.origin {
        Some(module) if label.kind == Some(Kind::Native) => writeln!(out, "  {FAINT}{}{FAINT:#}", Text(module)),
        _ => writeln!(out),
    }
}

fn write_name(out: &mut dyn Write, label: &Label, longest: usize) -> io::Result<()> {
    let style = match label.kind {
        Some(Kind::Python) => PYTHON,
        Some(Kind::Marker | Kind::Wait) => CAUTION,
        _ => Style::new(),
    };
    write!(out, "{style}{}{style:#}", Text(&words::shortened(&label.text, longest)))
}

fn percent(share: f64) -> String {
    format!("{:5.1}%", 100.0 * share)
}
