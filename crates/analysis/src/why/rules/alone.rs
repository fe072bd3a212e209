//! What is left, in a job where nothing moves. A thread to which none of these applies waits for work.

use facts::{Nature, Pose, Purpose, Reach, Urgency};

use super::awaited::{LONG_SLEEP_MS, is_overdue};
use super::case::{Case, Rule, Ruling, stuck, stuck_if, unknown};
use crate::motion::{Activity, is_in_rut, is_short_sleep, only_sleeps, only_times_out};
use crate::why::verdict::Cause;

pub const RULES: &[Rule] = &[
    ("channel-full", channel_full),
    ("owner-unknown", owner_unknown),
    ("nobody-to-wake", nobody_to_wake),
    ("gets-nowhere", gets_nowhere),
    ("stack-not-read", stack_not_read),
    ("awaited-rests", awaited_rests),
    ("tasks-blocked", tasks_blocked),
    ("server-silent", server_silent),
    ("result-not-coming", result_not_coming),
    ("not-understood", not_understood),
    ("only-sleeps", sleeps),
];

/// A server's helper threads keep connections and files open as a matter of course.
fn matters(case: &Case) -> bool {
    case.demand == Some(Urgency::Completion) || !case.all.is_serving || case.actor.is_lead
}

fn channel_full<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    (case.nature()? == Nature::Output).then(|| stuck(Cause::Blocked))
}

fn owner_unknown<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let (nature, is_unwakeable) = (case.nature()?, case.node.is_unwakeable);
    // A thread that sleeps for ever will not let go of anything either.
    let is_sure = is_unwakeable || (nature == Nature::Lock && case.all.is_asleep_for_good[case.actor.family]);
    let may_be_a_signal = nature == Nature::Latch && !is_unwakeable;
    (nature.urgency() == Urgency::Prompt && !may_be_a_signal).then(|| stuck_if(is_sure, Cause::OwnerUnknown))
}

fn nobody_to_wake<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    case.node.is_unwakeable.then(|| stuck_if(!case.may_wait_for_signal(), Cause::Unwakeable))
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

/// A server's main thread may wait so until it is shut down. A future, though, is no wait for work anywhere.
fn result_not_coming<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let wait = case.actor.wait.as_ref().filter(|wait| wait.parties.is_empty() && wait.reach == Reach::Few)?;
    let is_odd = match case.nature()? {
        Nature::Completion => !case.all.is_serving || (wait.via == "future" && !case.holds_up_lead),
        Nature::Handover => !case.all.is_serving && case.holds_up_lead,
        _ => false,
    };
    is_odd.then(|| unknown(Cause::NotUnderstood))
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

fn gets_nowhere<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let is_busy = case.node.activity == Activity::Working;
    (is_busy && is_in_rut(case.actor, case.node.summary.as_ref())).then(|| unknown(Cause::InRut))
}

/// A server's main thread may do nothing else while the others serve. So may any thread that nobody waits for.
fn sleeps<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let (actor, has_woken) = (case.actor, case.node.activity != Activity::Still);
    // A native program that was not seen to wake may be `sleep` itself.
    let may_loop = has_woken || actor.frames.iter().any(model::Frame::is_managed);
    let is_awaited = case.holds_up_lead && !case.all.is_serving && actor.purpose == Purpose::Program;
    let names_lock = actor.what.name.is_some() && actor.wait.is_none();
    let is_for_signal =
        actor.thread.python.is_some() && actor.wait.as_ref().is_some_and(|it| it.nature == Nature::Signal);
    let times_out = is_for_signal
        && has_woken
        && (case.node.activity == Activity::Polling || only_times_out(actor, case.node.summary.as_ref()));
    let only_sleeps = times_out || (is_short_sleep(actor) && only_sleeps(actor, case.node.summary.as_ref()));
    (only_sleeps && may_loop && (is_awaited || (names_lock && matters(case)))).then(|| unknown(Cause::Polls))
}
