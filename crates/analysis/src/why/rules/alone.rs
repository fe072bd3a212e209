//! What is left, in a job where nothing moves. A thread to which none of these applies waits for work.

use facts::{Nature, Pose, Urgency};

use super::awaited::{LONG_SLEEP_MS, is_overdue};
use super::case::{Case, Rule, Ruling, stuck, stuck_if, unknown};
use crate::motion::Activity;
use crate::why::verdict::Cause;

pub const RULES: &[Rule] = &[
    ("channel-full", channel_full),
    ("owner-unknown", owner_unknown),
    ("nobody-to-wake", nobody_to_wake),
    ("stack-not-read", stack_not_read),
    ("awaited-rests", awaited_rests),
    ("tasks-blocked", tasks_blocked),
    ("server-silent", server_silent),
    ("not-understood", not_understood),
];

fn nature(case: &Case) -> Option<Nature> {
    case.node.need.as_ref().map(|need| need.nature)
}

/// A server's helper threads keep connections and files open as a matter of course.
fn matters(case: &Case) -> bool {
    case.demand == Some(Urgency::Completion) || !case.all.is_serving || case.actor.is_main()
}

fn channel_full<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    (nature(case)? == Nature::Output).then(|| stuck(Cause::Blocked))
}

fn owner_unknown<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let (nature, is_unwakeable) = (nature(case)?, case.node.is_unwakeable);
    let may_be_a_signal = nature == Nature::Latch && !is_unwakeable;
    (nature.urgency() == Urgency::Prompt && !may_be_a_signal).then(|| stuck_if(is_unwakeable, Cause::OwnerUnknown))
}

/// A signal handler may post a semaphore or write to a pipe, and many programs end that way.
fn nobody_to_wake<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let is_sure = nature(case)? == Nature::Handover || !matches!(case.actor.pose, Pose::Parked | Pose::Polls);
    case.node.is_unwakeable.then(|| stuck_if(is_sure, Cause::Unwakeable))
}

fn stack_not_read<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let thread = case.actor.thread;
    (thread.wait.is_none() && thread.frames.is_empty() && thread.state == 'R').then(|| unknown(Cause::Unread))
}

fn awaited_rests<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let waits_for_work = case.actor.listens.is_some() || matches!(case.actor.pose, Pose::Parked | Pose::Suspended);
    (is_overdue(case) && !waits_for_work).then(|| unknown(Cause::Blocked))
}

fn tasks_blocked<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let scheduler = case.actor.blocks_tasks_of.filter(|_| case.node.activity == Activity::Still)?;
    Some(stuck_if(case.actor.sleep_ms() >= Some(LONG_SLEEP_MS), Cause::BlocksTasks(scheduler)))
}

fn server_silent<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    (case.actor.asks_server && matters(case)).then(|| unknown(Cause::Server))
}

/// `idle` is a claim, so it takes a wait that is known to be one for work.
fn not_understood<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let actor = case.actor;
    let is_explained = actor.wait.is_some() || actor.listens.is_some() || actor.asks_server || actor.has_exited();
    let is_strange = match actor.pose {
        Pose::Opens => matters(case),
        Pose::Other => !is_explained && actor.thread.wait.is_some() && case.node.activity == Activity::Still,
        _ => false,
    };
    is_strange.then(|| unknown(Cause::NotUnderstood))
}
