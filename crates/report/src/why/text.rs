//! A diagnosis for the terminal.

use std::io::{self, Write};

use analysis::groups::{self, Paths};
use analysis::motion::{Activity, Advance};
use analysis::why::{Cause, Diagnosis, Finding, Verdict};
use facts::{Id, Kind};
use rustc_hash::FxHashSet;

use super::narrator::Narrator;
use super::rows;
use crate::terminal::{ALARM, CALM, CAUTION, FAINT, STRONG, Text, count};
use crate::{dump, words};

const MOST_FINDINGS: usize = 3;
const MOST_ROWS: usize = 5;
const MOST_HOSTS: usize = 8;
const MOST_NOTICES: usize = 3;

/// With `all`, every finding, and then every thread as a dump shows it.
pub fn write(diagnosis: &Diagnosis, all: bool, out: &mut dyn Write) -> io::Result<()> {
    let (narrator, graph) = (Narrator::new(diagnosis), &diagnosis.graph);
    let (title, style) = match diagnosis.verdict {
        Verdict::Deadlock => ("DEADLOCK", ALARM),
        Verdict::Stuck => ("STUCK", ALARM),
        Verdict::Unknown => ("UNKNOWN", CAUTION.bold()),
        Verdict::Progressing => ("PROGRESSING", CALM.bold()),
        Verdict::Idle => ("IDLE", CALM.bold()),
    };
    let is_slow = diagnosis.slow.as_ref().is_some_and(|slow| slow.worst().is_some());
    let joint = if is_slow { ", but" } else { ":" };
    writeln!(out, "{style}{title}{joint}{style:#} {STRONG}{}{STRONG:#}", Text(&narrator.summary()))?;
    if let Some(slow) = &diagnosis.slow {
        crate::slow::write_rows(slow, out)?;
    }

    let (mut shown, mut cures) = (FxHashSet::<Id>::default(), FxHashSet::default());
    // The bottlenecks say more than who happened to wait at the last look.
    let findings = if is_slow && !all { &[] } else { &diagnosis.findings[..] };
    for (index, finding) in findings.iter().enumerate().take(if all { usize::MAX } else { MOST_FINDINGS }) {
        if index > 0 || is_slow {
            writeln!(out, "{STRONG}Also:{STRONG:#} {}", Text(&narrator.headline(finding)))?;
        }
        shown.extend(rows::chain(&narrator, finding, out)?);
        explain(&narrator, finding, index == 0, out)?;
        narrator.remarks(finding).iter().try_for_each(|remark| writeln!(out, "{}", Text(remark)))?;
        if let Some(cure) = narrator.cure(finding).filter(|&cure| cures.insert(cure)) {
            writeln!(out, "{STRONG}Usual cure:{STRONG:#} {cure}.")?;
        }
    }
    if let Some(more @ 1..) = findings.len().checked_sub(MOST_FINDINGS).filter(|_| !all) {
        writeln!(out, "{} (--all).", count(more, "more finding"))?;
    }
    if findings.is_empty() && diagnosis.slow.as_ref().is_none_or(|slow| slow.bottlenecks.is_empty()) {
        // Where an idle job waits tells its owner at a glance whether it ought to.
        let is_telling = |&id: &Id| match diagnosis.verdict {
            Verdict::Idle => graph.nodes[id].actor.is_lead,
            _ => graph.nodes[id].is_busy(),
        };
        let all = (0..graph.families.len()).flat_map(|family| graph.members(family));
        shown.extend(rows::list(&narrator, all.filter(is_telling).collect(), MOST_ROWS, out)?);
    }
    limits(diagnosis, out)?;
    tally(&narrator, &shown, all, out)?;
    if all {
        writeln!(out)?;
        dump::write(graph.snapshot, &graph.roles, false, out)?;
    }
    Ok(())
}

/// What was not read, and what limited the reading.
fn limits(diagnosis: &Diagnosis, out: &mut dyn Write) -> io::Result<()> {
    let graph = &diagnosis.graph;
    let silent = graph.snapshot.failures.iter().filter(|failure| failure.pid.is_none());
    for same in groups::group_by(silent, |failure| &failure.reason).iter().take(MOST_NOTICES) {
        let hosts = words::some_of(same.iter().map(|failure| failure.host.clone()), MOST_HOSTS);
        let total = if same.len() > MOST_HOSTS { format!(" ({} in all)", same.len()) } else { String::new() };
        writeln!(out, "{ALARM}Not read:{ALARM:#} {}{total}: {}", Text(&hosts), Text(&same[0].reason))?;
    }
    let notices = groups::group_by(graph.notices(), |notice| *notice);
    notices.iter().take(MOST_NOTICES).try_for_each(|same| writeln!(out, "{CAUTION}note:{CAUTION:#} {}", Text(same[0])))
}

fn tally(narrator: &Narrator, shown: &FxHashSet<Id>, all: bool, out: &mut dyn Write) -> io::Result<()> {
    let graph = &narrator.diagnosis.graph;
    let (processes, threads) = (&graph.snapshot.processes, &graph.nodes[..narrator.threads()]);
    if let Some(slow) = narrator.diagnosis.slow.as_ref().filter(|_| threads.is_empty()) {
        return writeln!(out, "{FAINT}Read a recording of {}.{FAINT:#}", crate::terminal::duration(slow.sampled));
    } else if processes.iter().all(|process| !process.was_read()) {
        return writeln!(out, "{FAINT}Read the dumps of {}.{FAINT:#}", count(processes.len(), "rank"));
    }
    let pauses = dump::pauses(threads.iter().map(|node| node.actor.thread));
    let routines = || processes.iter().flat_map(|process| &process.routines);
    let routines =
        routines().next().map(|it| format!(", {}", Text(&count(routines().count(), &it.kind)))).unwrap_or_default();
    write!(
        out,
        "{FAINT}Read {}, {}{routines}; {pauses}.",
        count(processes.len(), "process"),
        count(threads.len(), "thread")
    )?;
    let folded: Vec<_> = threads.iter().enumerate().filter(|(id, _)| !shown.contains(id)).map(|it| it.1).collect();
    let are_idle = graph.snapshot.failures.is_empty()
        && folded.iter().all(|node| {
            let is_unsure = matches!(node.activity, Activity::Spinning | Activity::BusyWaiting | Activity::Unwatched);
            node.advance() < Advance::Clear && node.part.is_none() && !is_unsure
        });
    if !folded.is_empty() && !all {
        write!(out, " {} folded (--all).", count(folded.len(), if are_idle { "idle thread" } else { "other thread" }))?;
    }
    writeln!(out, "{FAINT:#}")
}

/// What the headline had no room for: where the odd rank departs, and what holds up its last thread.
pub fn explain(narrator: &Narrator, finding: &Finding, is_first: bool, out: &mut dyn Write) -> io::Result<()> {
    let Some(blame) = narrator.blame(finding) else { return Ok(()) };
    let (graph, followed, culprit) = (&narrator.diagnosis.graph, narrator.node(blame.followed), finding.culprits[0]);
    if matches!(followed.actor.kind, Kind::Missing(_)) {
        return Ok(());
    }
    let job = narrator.node(blame.waiter).part.as_ref().map(|part| &graph.jobs[part.job]).filter(|_| is_first);
    let ranks = job.iter().flat_map(|job| &job.principals).map(|&id| graph.nodes[id].actor.process);
    if let Some(departure) = Paths::new(ranks, &graph.roles).departure(followed.actor.process) {
        let (own, usual) = (words::place(departure.own), words::place(departure.usual));
        let rank = words::numbered("Rank", followed.rank());
        writeln!(out, "{rank} departs at {}; the others are at {}.", Text(&own), Text(&usual))?;
    }
    if !matches!(finding.cause, Cause::Departs | Cause::Cycle | Cause::AllEntered) {
        writeln!(out, "In the end, {} {}.", Text(&narrator.name(culprit)), Text(&narrator.state(finding, culprit)))?;
    }
    Ok(())
}
