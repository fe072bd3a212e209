//! What is wrong with a root whether or not anyone waits for it.

use facts::{Kind, Nature, Party};

use super::case::{Case, Rule, Ruling, stuck, stuck_if, unknown};
use crate::motion::{Activity, Advance, advance_of_process, stalled_work};
use crate::why::verdict::Cause;

pub const RULES: &[Rule] = &[
    ("not-a-thread", not_a_thread),
    ("stream-stalled", stream_stalled),
    ("device-unseen", device_unseen),
    ("owner-gone", owner_gone),
    ("holder-exited", holder_exited),
    ("job-moves", job_moves),
    ("runtime-thread", runtime_thread),
    ("stopped", stopped),
    ("uninterruptible", uninterruptible),
    ("spins", spins),
];

/// It waits for work, or for something that was not followed.
fn not_a_thread<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    (case.actor.kind != Kind::Thread).then_some(Ruling::Harmless)
}

fn has_process_moved(case: &Case) -> bool {
    advance_of_process(case.actor.process, &case.graph.families[case.actor.family]) == Advance::Clear
}

/// Work that nobody waits for may be a kernel that is meant to stay.
fn stream_stalled<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let work = stalled_work(case.actor).filter(|_| !case.actor.is_stopped())?;
    let (is_waiting, may_be_slow) = (work.call.is_some(), work.steps.last()?.has_precedent());
    let is_sure = is_waiting && !may_be_slow && !has_process_moved(case);
    (is_waiting || !case.all.is_anything_moving).then(|| stuck_if(is_sure, Cause::Gpu))
}

/// Without the probe, a kernel that hangs looks like a long one. Other ranks' records can tell them apart.
fn device_unseen<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    case.actor.device?.call.filter(|_| !case.actor.is_stopped() && !has_process_moved(case))?;
    let is_recorded = case.waiters().any(|it| it.part.as_ref().is_some_and(|part| part.operation.sequence.is_some()));
    let has_waited = matches!(case.node.activity, Activity::BusyWaiting | Activity::Still);
    has_waited.then(|| stuck_if(is_recorded && case.is_long(), Cause::GpuUnseen))
}

fn owner_gone<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    case.node.need.as_ref().filter(|need| matches!(need.nature, Nature::Lock | Nature::Latch))?;
    let [Party::Gone(tid)] = case.actor.wait.as_ref()?.parties[..] else { return None };
    Some(stuck(Cause::OwnerGone(tid)))
}

fn holder_exited<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    (case.is_needed_now() && case.actor.has_exited()).then(|| stuck(Cause::Exited))
}

/// In a job that moves, only a wait that should be short is news.
fn job_moves<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    (!case.is_needed_now() && case.all.is_anything_moving).then_some(Ruling::Harmless)
}

/// A runtime's threads keep connections open, spin and sleep as a matter of course.
fn runtime_thread<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let is_in_trouble = case.actor.is_stopped() || case.actor.thread.state == 'D' || case.node.is_unwakeable;
    (!case.is_needed_now() && case.actor.is_runtimes() && !is_in_trouble).then_some(Ruling::Harmless)
}

fn stopped<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    (case.actor.is_stopped() && case.node.activity == Activity::Still).then(|| stuck(Cause::Stopped))
}

fn uninterruptible<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let has_stayed = matches!(case.node.activity, Activity::Still | Activity::Unwatched);
    (case.actor.thread.state == 'D' && has_stayed).then(|| stuck(Cause::Uninterruptible))
}

fn spins<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let may_be_released = case.all.is_awake[case.actor.family];
    (case.node.activity == Activity::Spinning)
        .then(|| if may_be_released { unknown(Cause::Spins) } else { stuck(Cause::Spins) })
}
