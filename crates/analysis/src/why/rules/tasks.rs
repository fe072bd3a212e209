//! Tasks that await nobody whom we can see. Most of them wait for work.

use facts::{Kind, Nature};

use super::awaited::LONG_SLEEP_MS;
use super::case::{Case, Rule, Ruling, stuck, stuck_if, unknown};
use crate::motion::{Activity, is_short_sleep};
use crate::why::verdict::Cause;

pub const RULES: &[Rule] = &[
    ("task-cannot-end", cannot_end),
    ("task-holds-up", holds_up),
    ("task-lacks-owner", lacks_owner),
    ("main-task-waits", main_waits),
];

fn is_task(case: &Case) -> bool {
    matches!(case.actor.kind, Kind::Task { .. })
}

fn nature(case: &Case) -> Option<Nature> {
    case.nature().filter(|_| is_task(case))
}

fn cannot_end<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let cause = if nature(case)? == Nature::Latch { Cause::OwnerUnknown } else { Cause::Unwakeable };
    let is_sure = case.is_needed_now() || !case.may_wait_for_signal();
    (case.node.is_unwakeable && (case.holds_up_lead || case.is_needed_now() || nature(case)? == Nature::Handover))
        .then(|| stuck_if(is_sure, cause))
}

/// It has a lock, and sleeps or awaits something outside.
fn holds_up<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    (is_task(case) && case.is_needed_now() && case.node.activity == Activity::Still).then_some(())?;
    match case.actor.sleep_ms() {
        Some(LONG_SLEEP_MS..) => Some(stuck(Cause::Blocked)),
        _ => (!case.all.is_anything_moving).then(|| unknown(Cause::Blocked)),
    }
}

/// A lock that was taken without a block has no holder that can be seen.
fn lacks_owner<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    (nature(case)? == Nature::Latch && !case.all.is_anything_moving).then(|| unknown(Cause::OwnerUnknown))
}

/// In a program that serves nobody, neither the main task nor one that it awaits is waiting for work.
fn main_waits<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    (is_task(case)
        && case.all.led_tasks.contains(&case.id)
        && !case.all.is_anything_moving
        && !case.all.is_listening[case.actor.family])
        .then_some(())?;
    match nature(case) {
        Some(Nature::Handover | Nature::Signal) if case.actor.what.name.is_some() => {
            Some(unknown(Cause::NotUnderstood))
        }
        _ => is_short_sleep(case.actor).then(|| unknown(Cause::Polls)),
    }
}
