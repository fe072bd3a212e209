//! A diagnosis as text and as JSON.

mod json;
mod rows;
mod sentences;

use std::io::{self, Write};

use analysis::groups;
use analysis::why::{Activity, Cause, Diagnosis, Finding, Id, Verdict};
pub use json::Document;
use rustc_hash::FxHashSet;
use sentences::Narrator;

use crate::terminal::{ALARM, CALM, CAUTION, FAINT, STRONG, Text, count};
use crate::{dump, words};

const MOST_FINDINGS: usize = 3;
const MOST_ROWS: usize = 5;
const MOST_HOSTS: usize = 8;
const MOST_NOTICES: usize = 3;

/// With `all`, every finding, and then every thread as a dump shows it.
pub fn write(diagnosis: &Diagnosis, all: bool, out: &mut dyn Write) -> io::Result<()> {
    let narrator = Narrator::new(diagnosis);
    let (title, style) = match diagnosis.verdict {
        Verdict::Deadlock => ("DEADLOCK", ALARM),
        Verdict::Stuck => ("STUCK", ALARM),
        Verdict::Unknown => ("UNKNOWN", CAUTION.bold()),
        Verdict::Progressing => ("PROGRESSING", CALM.bold()),
        Verdict::Idle => ("IDLE", CALM.bold()),
    };
    writeln!(out, "{style}{title}:{style:#} {STRONG}{}{STRONG:#}", Text(&narrator.summary()))?;

    let mut shown = FxHashSet::<Id>::default();
    let findings = &diagnosis.findings;
    for (index, finding) in findings.iter().enumerate().take(if all { usize::MAX } else { MOST_FINDINGS }) {
        if index > 0 {
            writeln!(out, "{STRONG}Also:{STRONG:#} {}", Text(&narrator.headline(finding)))?;
        }
        shown.extend(rows::chain(&narrator, finding, out)?);
        explain(&narrator, finding, out)?;
    }
    if let Some(more @ 1..) = findings.len().checked_sub(MOST_FINDINGS).filter(|_| !all) {
        writeln!(out, "{} (--all).", count(more, "more finding"))?;
    }
    if findings.is_empty() {
        // Where an idle job waits tells its owner at a glance whether it ought to.
        let is_telling = |&id: &Id| match diagnosis.verdict {
            Verdict::Idle => diagnosis.nodes[id].thread.tid == diagnosis.nodes[id].process.pid,
            _ => diagnosis.nodes[id].activity == Activity::Working,
        };
        shown.extend(rows::list(&narrator, (0..diagnosis.nodes.len()).filter(is_telling).collect(), MOST_ROWS, out)?);
    }

    let silent = diagnosis.snapshot.failures.iter().filter(|failure| failure.pid.is_none());
    for same in groups::group_by(silent, |failure| &failure.reason).iter().take(MOST_NOTICES) {
        let hosts = words::some_of(same.iter().map(|failure| failure.host.clone()), MOST_HOSTS);
        let total = if same.len() > MOST_HOSTS { format!(" ({} in all)", same.len()) } else { String::new() };
        writeln!(out, "{ALARM}Not read:{ALARM:#} {}{total}: {}", Text(&hosts), Text(&same[0].reason))?;
    }

    let processes = &diagnosis.snapshot.processes;
    let notices = groups::group_by(processes.iter().flat_map(|process| &process.notices), |notice| *notice);
    for same in notices.iter().take(MOST_NOTICES) {
        writeln!(out, "{CAUTION}note:{CAUTION:#} {}", Text(same[0]))?;
    }
    let (threads, pauses) = (diagnosis.nodes.len(), dump::pauses(diagnosis.nodes.iter().map(|node| node.thread)));
    write!(out, "{FAINT}Read {}, {}; {pauses}.", count(processes.len(), "process"), count(threads, "thread"))?;
    let mut folded = diagnosis.nodes.iter().enumerate().filter(|(id, _)| !shown.contains(id));
    let are_idle = folded.all(|(_, node)| {
        !node.activity.is_progress(node.process, node.thread)
            && !matches!(node.activity, Activity::Spinning | Activity::Unwatched)
    });
    if threads > shown.len() && !all {
        write!(
            out,
            " {} folded (--all).",
            count(threads - shown.len(), if are_idle { "idle thread" } else { "other thread" })
        )?;
    }
    writeln!(out, "{FAINT:#}")?;
    if all {
        writeln!(out)?;
        dump::write(diagnosis.snapshot, false, out)?;
    }
    Ok(())
}

/// What the headline had no room for: where the odd rank departs, and what holds up its last thread.
fn explain(narrator: &Narrator, finding: &Finding, out: &mut dyn Write) -> io::Result<()> {
    let Some(&culprit) = finding.culprits.first().filter(|_| narrator.is_about_ranks(finding)) else { return Ok(()) };
    let rank = narrator.diagnosis.nodes[culprit].process.rank;
    let groups = groups::processes(&narrator.diagnosis.snapshot.processes, false);
    if let Some(departure) =
        groups.iter().filter(|group| group.processes[0].rank == rank).find_map(|group| group.departure.as_ref())
    {
        let (own, usual) = (words::place(departure.own), words::place(departure.usual));
        let rank = words::numbered("Rank", rank);
        writeln!(out, "{rank} departs at {}; the others are at {}.", Text(&own), Text(&usual))?;
    }
    if !matches!(finding.cause, Cause::Departs | Cause::Cycle) {
        writeln!(out, "In the end, {} {}.", Text(&narrator.name(culprit)), Text(&narrator.state(finding, culprit)))?;
    }
    Ok(())
}
