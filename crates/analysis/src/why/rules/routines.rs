//! Threads that a runtime schedules itself. The kernel tells nothing of them, so these rules leave none to the others.

use facts::{Kind, Listens, Nature, Pose, Trap, Urgency};

use super::awaited::LONG_SLEEP_MS;
use super::case::{Case, Rule, Ruling, stuck, stuck_if, unknown};
use super::holders::SHORT_SLEEP_MS;
use crate::motion::{Activity, is_short_sleep};
use crate::why::graph::Node;
use crate::why::verdict::Cause;

pub const RULES: &[Rule] = &[
    ("routine-lacks-owner", lacks_owner),
    ("routine-holds-up", holds_up),
    ("routine-stranded", stranded),
    ("routine-beside-work", job_moves),
    ("routine-not-done", not_done),
    ("routine-not-read", not_read),
    ("routine-cannot-hand-over", cannot_hand_over),
    ("routine-asks", asks),
    ("routine-awaited", awaited),
    ("routine-rests", rests),
];

fn when<'a>(case: &Case, applies: bool, ruling: Ruling<'a>) -> Option<Ruling<'a>> {
    (matches!(case.actor.kind, Kind::Routine { .. }) && applies).then_some(ruling)
}

/// Nobody is going to let go of what it waits for.
fn is_trapped(case: &Case) -> bool {
    case.node.need.is_some() && case.actor.trouble().trap == Some(Trap::NobodyReleases)
}

fn is_serving(case: &Case) -> bool {
    case.all.is_listening[case.actor.family]
}

fn lacks_owner<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let is_sure = case.node.is_unwakeable || (is_trapped(case) && !case.all.is_anything_moving);
    let cause = if is_trapped(case) { Cause::Trapped } else { Cause::OwnerUnknown };
    when(case, case.nature()? == Nature::Lock, stuck_if(is_sure, cause))
}

fn holds_up<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let ruling = match case.actor.sleep_ms() {
        _ if case.actor.listens == Some(Listens::ForAnyone) => unknown(Cause::Serving),
        _ if case.node.is_unwakeable => stuck(Cause::Unwakeable),
        _ if case.node.activity == Activity::Ticking => unknown(Cause::Creeping),
        sleep_ms => stuck_if(sleep_ms.is_none_or(|ms| ms >= SHORT_SLEEP_MS), Cause::Blocked),
    };
    when(case, case.is_needed_now(), ruling)
}

/// One that nobody needs has leaked, which a job that moves can bear. So can a worker whose work has ended.
fn stranded<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    // A parent waits for a server's end, too.
    let is_own = |waiter: &Node| waiter.need.as_ref().is_some_and(|need| !need.is_by_process);
    let (is_awaited, moves) =
        (case.demand > Some(Urgency::Work) && case.waiters().any(is_own), case.all.is_anything_moving);
    let cause = if is_trapped(case) { Cause::Trapped } else { Cause::Unwakeable };
    let ruling = match case.nature()? {
        // To wait for what never comes, and then to end, is also how a program rests until it is killed.
        Nature::Signal if !is_awaited && moves => Ruling::Harmless,
        Nature::Signal if !is_awaited => unknown(cause),
        _ if case.holds_up_lead => stuck_if(!moves || is_awaited || !is_trapped(case), cause),
        Nature::Input if !is_awaited => Ruling::Harmless,
        _ if moves => Ruling::Harmless,
        _ => stuck(cause),
    };
    when(case, case.node.is_unwakeable, ruling)
}

fn job_moves<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    when(case, case.all.is_anything_moving, Ruling::Harmless)
}

/// Something that can still run can reach it, so a request may yet end the wait.
fn not_done<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    when(case, is_trapped(case), unknown(Cause::Trapped))
}

fn not_read<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let is_strange = case.actor.pose == Pose::Other && case.node.activity == Activity::Still;
    when(case, is_strange, unknown(if case.actor.frames.is_empty() { Cause::Unread } else { Cause::NotUnderstood }))
}

/// It may be a generator that is ahead of those that it serves.
fn cannot_hand_over<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    when(case, case.nature()? == Nature::Handover, unknown(Cause::Blocked))
}

fn asks<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let matters = case.holds_up_lead || !is_serving(case);
    when(case, case.actor.asks_server && matters && case.node.activity == Activity::Still, unknown(Cause::Server))
}

/// In a program that serves nobody and awaits no signal, neither the main one nor one that it awaits is waiting for work.
fn awaited<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let has_handlers = case.graph.families[case.actor.family].has_handlers == Some(true);
    let ruling = match (case.actor.sleep_ms(), case.nature()) {
        (Some(LONG_SLEEP_MS..), _) if case.demand == Some(Urgency::Completion) => stuck(Cause::Blocked),
        (Some(_), _) if is_short_sleep(case.actor) && case.node.activity == Activity::Ticking => unknown(Cause::Polls),
        (Some(LONG_SLEEP_MS..), _) => return None,
        (_, Some(Nature::Input)) if has_handlers => return None,
        _ => unknown(Cause::NotUnderstood),
    };
    when(case, case.holds_up_lead && !is_serving(case) && case.node.activity != Activity::Unwatched, ruling)
}

fn rests<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    when(case, true, Ruling::Harmless)
}
