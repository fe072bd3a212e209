//! The first line of a verdict, and of each further finding.

use analysis::why::{Cause, Finding, Unhindered, Verdict};
use facts::{Id, Kind};

use super::narrator::Narrator;
use crate::terminal::{count, duration};
use crate::words;

/// How many members of a cycle its headline names.
const LONGEST_NAMED_CYCLE: usize = 4;

impl Narrator<'_, '_> {
    fn is_from_dumps(&self) -> bool {
        self.diagnosis.graph.snapshot.processes.iter().all(|process| !process.was_read())
    }

    pub fn summary(&self) -> String {
        let diagnosis = self.diagnosis;
        if let Some(headline) = diagnosis.slow.as_ref().and_then(crate::slow::headline) {
            return headline;
        }
        if let Some(slow) = diagnosis.slow.as_ref().filter(|_| self.threads() == 0) {
            return crate::slow::without_bottleneck(slow);
        }
        let span = diagnosis.watched.map(|time| match time.as_millis() {
            950..1150 => "1 s".into(),
            _ => duration(time),
        });
        let Some(finding) = diagnosis.findings.first() else { return self.unhindered(span) };
        let headline = self.headline(finding);
        match (diagnosis.verdict, span) {
            (Verdict::Stuck, Some(span)) => format!("{headline} (no progress in {span})"),
            (Verdict::Unknown, Some(span)) if finding.cause == Cause::Serving => {
                format!("{headline} (watched for {span})")
            }
            (Verdict::Unknown, Some(span)) => format!("{headline} (watched for {span}; try a longer --duration)"),
            (Verdict::Unknown, None) => format!("{headline} (one look cannot tell for how long)"),
            _ => headline,
        }
    }

    fn unhindered(&self, span: Option<String>) -> String {
        let (nodes, span) = (&self.diagnosis.graph.nodes, span.unwrap_or_default());
        match self.diagnosis.unhindered {
            Unhindered::Moves => match nodes.iter().filter(|node| node.is_busy()).count() {
                0 if self
                    .diagnosis
                    .slow
                    .as_ref()
                    .and_then(|it| it.bottlenecks.first())
                    .is_some_and(|it| it.share > 0.5) =>
                {
                    "the job computes in threads or processes that come and go, and nobody is held up".into()
                }
                0 => "the job moves on with little processor time, and nobody is held up".into(),
                busy => {
                    let (all, verb) = (count(self.threads(), "thread"), if busy == 1 { "is" } else { "are" });
                    format!("{busy} of {all} {verb} busy, and nobody is held up")
                }
            },
            Unhindered::WaitsForWork => {
                format!("every thread waits for work, and nobody is held up (watched for {span})")
            }
            Unhindered::HasUnreadWaits(unread) => {
                format!(
                    "every thread waits, and none is seen to be held up; {unread} are not read (watched for {span})"
                )
            }
            Unhindered::SeenOnce if self.is_from_dumps() => "no rank's dump has an unfinished collective".into(),
            Unhindered::SeenOnce => "no deadlock is visible, and one look cannot tell whether the job moves".into(),
            Unhindered::PartlyRead => format!("nobody who was read is seen to be held up, but {}", self.failures()),
        }
    }

    pub fn threads(&self) -> usize {
        self.diagnosis.graph.families.iter().map(|family| family.threads.len()).sum()
    }

    pub fn headline(&self, finding: &Finding) -> String {
        if let Some(headline) = self.rank_headline(finding) {
            return headline;
        }
        self.plain_headline(finding) + &self.in_handler(finding)
    }

    /// What to call several of these.
    pub fn noun(&self, ids: &[Id]) -> &str {
        let kind = |&id: &Id| if let Kind::Routine { noun, .. } = self.node(id).actor.kind { Some(noun) } else { None };
        if let Some(noun) = ids.first().and_then(kind).filter(|&noun| ids.iter().all(|id| kind(id) == Some(noun))) {
            return noun;
        }
        match () {
            _ if ids.iter().all(|&id| self.node(id).is_rank) => "rank",
            _ if ids.iter().all(|&id| self.node(id).actor.is_task()) => "task",
            _ if ids.iter().all(|&id| self.is_process(id)) => "process",
            _ => "thread",
        }
    }

    fn plain_headline(&self, finding: &Finding) -> String {
        let Finding { culprits, waiters, cause, .. } = finding;
        let (name, reason) = (|| self.name(culprits[0]), || self.reason(finding, culprits[0]));
        let noun = self.noun(culprits);
        match (cause, &waiters[..]) {
            (Cause::PoolAsleep(pool), _) => {
                format!("{} has {} queued, and all its workers sleep", pool.name, count(pool.queued as usize, "job"))
            }
            (Cause::Cycle, _) => self.cycle(culprits),
            (Cause::Trapped, _) if culprits.len() > 1 => {
                format!("each of {} {}", count(culprits.len(), noun), reason())
            }
            (Cause::Trapped, _) => format!("{} {}", name(), reason()),
            (_, []) if culprits.len() == 1 => format!("{} {}", name(), reason()),
            (Cause::Server, []) => format!("{} wait for servers; {} {}", count(culprits.len(), noun), name(), reason()),
            (_, []) => format!("each of {} {}", count(culprits.len(), noun), reason()),
            (_, &[only]) => format!("{} waits for {}, which {}", self.name(only), name(), reason()),
            _ => format!("{} wait for {}, which {}", count(waiters.len(), self.noun(waiters)), name(), reason()),
        }
    }

    fn cycle(&self, members: &[Id]) -> String {
        let only_awaits = |&id: &Id| self.node(id).need.as_ref().is_some_and(|need| need.needs_all);
        if let Kind::Task { scheduler, .. } = self.node(members[0]).actor.kind
            && members.len() > 1
            && members.iter().all(only_awaits)
        {
            let name = |&id: &Id| self.name(id).trim_start_matches("task ").to_owned();
            let names = words::some_of(members.iter().map(name), LONGEST_NAMED_CYCLE);
            return format!("the {scheduler} tasks {names} await each other");
        }
        let through = words::some_of(members.iter().map(|&id| self.awaited(id)), LONGEST_NAMED_CYCLE);
        let through =
            through.rsplit_once(", ").map_or(through.clone(), |(others, last)| format!("{others} and {last}"));
        let names: Vec<_> = members.iter().take(LONGEST_NAMED_CYCLE + 1).map(|&id| self.name(id)).collect();
        match &names[..] {
            [only] => format!("{only} waits for itself, through {through}"),
            [others @ .., last] if members.len() <= LONGEST_NAMED_CYCLE => {
                format!("{} and {last} wait for each other, through {through}", others.join(", "))
            }
            _ => format!(
                "{} wait for each other in a cycle, through {through}",
                count(members.len(), self.noun(members))
            ),
        }
    }
}
