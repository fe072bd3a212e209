//! Roots that are explained by their part among the ranks.

use facts::{Kind, Shape};

use super::case::{Case, Rule, Ruling, stuck_if};
use crate::motion::Activity;
use crate::why::meeting::{Part, Standing};
use crate::why::verdict::{Cause, Verdict};

pub const RULES: &[Rule] = &[
    ("rank-gone", gone),
    ("rank-not-read", not_read),
    ("rank-departs", departs),
    ("all-ranks-entered", all_entered),
    ("operation-outdated", outdated),
];

fn part<'g>(case: &Case<'g, '_>) -> Option<&'g Part> {
    case.node.part.as_deref().or_else(|| case.waiters().find_map(|waiter| waiter.part.as_deref()))
}

/// Ranks may rightly be in different calls while data moves between others.
fn is_job_busy(case: &Case) -> bool {
    part(case).is_some_and(|part| case.graph.jobs[part.job].is_busy)
}

fn gone<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    match case.node.fault? {
        Standing::Exited => Some(stuck_if(case.is_needed_now(), Cause::RankMissing)),
        // A launcher that is still at work may yet start it.
        Standing::NeverStarted => Some(stuck_if(!case.all.is_anything_moving, Cause::RankMissing)),
        _ => None,
    }
}

fn not_read<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    (case.node.fault? == Standing::NotRead).then_some(())?;
    // A rank that nobody asked for may simply be busy. One that was asked, or that left no dump, is in trouble.
    let was_asked = !case.graph.snapshot.failures.is_empty() || !case.actor.process.was_read();
    Some(match () {
        _ if case.demand <= Some(facts::Urgency::Work) => Ruling::Harmless,
        _ if is_job_busy(case) && !was_asked => Ruling::Finds(Verdict::Progressing, Cause::RankMissing),
        _ => stuck_if(was_asked && case.is_long() && !is_job_busy(case), Cause::RankMissing),
    })
}

fn departs<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let (fault, part) = (case.node.fault?, part(case)?);
    let job = &case.graph.jobs[part.job];
    // Stacks differ while a rank that was not read is busy, too. Numbers in a record do not.
    let is_sure = match part.operation.sequence {
        Some(_) if matches!(fault, Standing::OtherOperation | Standing::OtherSizes) => !job.is_busy || case.is_long(),
        Some(_) => case.is_long() && !job.is_busy,
        None => !job.is_busy && job.principals.len() >= job.size,
    };
    Some(stuck_if(is_sure, Cause::Departs))
}

fn all_entered<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let part = case.node.part.as_ref()?;
    let meeting = part.meeting.as_ref().filter(|meeting| meeting.absences.is_empty())?;
    // A rank that spins shows no sign when one call ends and the next begins, unless its calls are recorded.
    let is_one_call = part.operation.sequence.is_some() || case.node.activity != Activity::BusyWaiting;
    Some(match () {
        // A transfer on the host may stay listed until the program asks for its end.
        _ if case.actor.kind == Kind::Queue && !part.operation.is_collective() && !case.is_needed_now() => {
            Ruling::Harmless
        }
        _ if is_job_busy(case) => Ruling::Finds(Verdict::Progressing, Cause::AllEntered),
        _ => stuck_if(is_one_call && case.is_long() && meeting.entered > 1, Cause::AllEntered),
    })
}

/// Its peers have got on since it was read, so it may have too.
fn outdated<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    case.node.part.as_ref().filter(|part| part.operation.shape != Shape::Device)?;
    let is_moot = case.all.is_anything_moving || !case.is_needed_now();
    Some(if is_moot { Ruling::Harmless } else { Ruling::Finds(Verdict::Unknown, Cause::Blocked) })
}
