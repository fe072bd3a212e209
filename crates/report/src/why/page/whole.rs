//! The page's sections, put together.

use std::io::{self, Write};

use analysis::groups::group_by;
use analysis::why::{Diagnosis, Finding, Verdict};
use model::End;
use serde_json::{Value, json};

use super::cast::{Cast, styled};
use super::{bottlenecks, collectives, drawing, grid};
use crate::page::Page;
use crate::profile::words::{shortened, without_folders};
use crate::terminal::{STRONG, Text, count, duration};
use crate::why::narrator::Narrator;
use crate::why::text;
use crate::{dump, words};

const MOST_FINDINGS: usize = 12;
const MOST_REASONS: usize = 50;
const MOST_NAMED: usize = 40;
const LONGEST_COMMAND: usize = 120;

pub fn write(diagnosis: &Diagnosis, out: &mut dyn Write) -> io::Result<()> {
    let narrator = Narrator::new(diagnosis);
    let (mut cast, summary) = (Cast::new(&narrator), narrator.summary());
    let findings = diagnosis.findings.iter().enumerate().take(MOST_FINDINGS).map(|(index, finding)| {
        json!({
            "headline": narrator.headline(finding),
            "explanation": explanation(&narrator, finding, index == 0),
            "drawing": drawing::of_finding(&mut cast, finding),
        })
    });
    let findings: Vec<_> = findings.collect();
    let is_slow = diagnosis.slow.as_ref().is_some_and(|slow| slow.worst().is_some());
    let verdict = match diagnosis.verdict {
        _ if is_slow => "Slow",
        Verdict::Deadlock => "Deadlock",
        Verdict::Stuck => "Stuck",
        Verdict::Unknown => "Unknown",
        Verdict::Progressing => "Progressing",
        Verdict::Idle => "Idle",
    };
    let data = json!({
        "verdict": verdict,
        "summary": summary,
        "facts": facts(&narrator),
        "takenAt": diagnosis.graph.snapshot.processes.iter().map(|process| process.taken_at_ms).max(),
        "findings": findings,
        "moreFindings": diagnosis.findings.len().saturating_sub(MOST_FINDINGS),
        "jobs": grid::jobs(&mut cast),
        "groups": collectives::groups(&mut cast),
        "slow": diagnosis.slow.as_ref().map(bottlenecks::section),
        "threads": cast.alike_threads(),
        "unread": unread(&narrator),
        "text": styled(|out| text::write(diagnosis, false, out)),
    });
    let data = format!("[{data},{}]", serde_json::to_string(&cast.finish())?);
    Page {
        title: &format!("{verdict}: {summary}"),
        style: include_str!("page.css"),
        body: include_str!("page.html"),
        data: data.as_bytes(),
        script: concat!(
            include_str!("panel.js"),
            include_str!("drawing.js"),
            include_str!("grid.js"),
            include_str!("page.js")
        ),
    }
    .write(out)
}

fn explanation(narrator: &Narrator, finding: &Finding, is_first: bool) -> String {
    styled(|out| {
        text::explain(narrator, finding, is_first, out)?;
        narrator.remarks(finding).iter().try_for_each(|remark| writeln!(out, "{}", Text(remark)))?;
        narrator.cure(finding).into_iter().try_for_each(|cure| writeln!(out, "{STRONG}Usual cure:{STRONG:#} {cure}."))
    })
}

/// What was looked at, and how.
fn facts(narrator: &Narrator) -> Vec<String> {
    let (diagnosis, graph) = (narrator.diagnosis, &narrator.diagnosis.graph);
    let (processes, threads) = (&graph.snapshot.processes, &graph.nodes[..narrator.threads()]);
    let read = || processes.iter().filter(|process| process.was_read());
    let command = read().map(|process| &process.command).find(|command| !command.is_empty());
    let words = command.map(|command| {
        command.iter().map(|word| if word.starts_with('/') { without_folders(word) } else { word }).collect::<Vec<_>>()
    });
    let mut facts = Vec::from_iter(words.map(|words| shortened(&words.join(" "), LONGEST_COMMAND)));
    let hosts = group_by(read(), |process| &process.host);
    let place = if let [only] = &hosts[..] { only[0].host.clone() } else { count(hosts.len(), "host") };
    let threads = || threads.iter().filter(|node| node.actor.process.was_read()).map(|node| node.actor.thread);
    facts.extend(match (read().count(), threads().count()) {
        (0, _) => None,
        (_, 0) => Some("a recording".into()),
        (read, all) => Some(format!("{} in {} on {place}", count(all, "thread"), count(read, "process"))),
    });
    let dumped = processes.len() - read().count();
    facts.extend((dumped > 0).then(|| format!("the dumps of {}", count(dumped, "rank"))));
    facts.extend(diagnosis.watched.map(|time| format!("watched for {}", duration(time))));
    facts.extend(threads().next().map(|_| dump::pauses(threads())));
    facts.push(format!("rule {}", diagnosis.rule));
    facts
}

/// Each is what was not read, and why.
fn unread(narrator: &Narrator) -> Vec<Value> {
    let graph = &narrator.diagnosis.graph;
    let failures = group_by(&graph.snapshot.failures, |failure| &failure.reason).into_iter().map(|same| {
        let places = same.iter().map(|failure| match failure.pid {
            Some(pid) => format!("pid {pid} on {}", failure.host),
            None => failure.host.clone(),
        });
        let total = if same.len() > MOST_NAMED { format!(" ({} in all)", same.len()) } else { String::new() };
        (words::some_of(places, MOST_NAMED) + &total, same[0].reason.clone())
    });
    let missing = graph.jobs.iter().map(|job| grid::missing(graph, &job.principals, job.size));
    let missing = missing.filter(|ranks| !ranks.is_empty());
    let missing = missing.map(|ranks| (words::numbered("rank", ranks), "in none of what was read".into()));
    let threads = graph.snapshot.processes.iter().filter(|process| process.was_read()).flat_map(|it| &it.threads);
    let ends = threads.filter_map(|thread| if let End::Stopped(reason) = &thread.end { Some(reason) } else { None });
    let ends = group_by(ends, |reason| *reason).into_iter();
    let ends = ends.map(|same| (format!("the rest of {}", count(same.len(), "stack")), same[0].clone()));
    let notices = group_by(graph.notices(), |notice| *notice).into_iter().map(|same| ("note".into(), same[0].clone()));
    let dumped: Vec<_> = graph.snapshot.processes.iter().filter(|it| !it.was_read()).filter_map(|it| it.rank).collect();
    let dumped = (!dumped.is_empty()).then(|| {
        (format!("the threads of {}", words::numbered("rank", dumped)), "a dump holds only collectives".into())
    });
    let mut all: Vec<(String, String)> = failures.chain(missing).chain(dumped).chain(notices).chain(ends).collect();
    if let Some(more @ 1..) = all.len().checked_sub(MOST_REASONS) {
        all.splice(MOST_REASONS.., [(format!("and {more} more"), "`why --json` has every failure and note".into())]);
    }
    all.into_iter().map(|entry| json!(entry)).collect()
}
