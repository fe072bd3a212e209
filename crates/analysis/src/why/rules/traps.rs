//! Waits that a runtime has shown can never end. They are news whatever else in the job moves.

use facts::{Nature, Reach, Trap};

use super::case::{Case, Rule, Ruling, stuck, stuck_if, unknown};
use crate::motion::Activity;
use crate::why::verdict::Cause;

pub const RULES: &[Rule] = &[
    ("left-by-fork", left_by_fork),
    ("holder-died", holder_died),
    ("work-lost", work_lost),
    ("work-unscheduled", unscheduled),
    ("peers-missing", peers_missing),
    ("safepoint-delayed", delays_safepoint),
    ("out-of-reach", out_of_reach),
];

/// Only if the wait has lasted.
fn trap<'a>(case: &Case<'_, 'a>) -> Option<Trap<'a>> {
    case.actor.trouble().trap.filter(|_| case.node.need.is_some() || case.node.activity == Activity::Spinning)
}

fn left_by_fork<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let Trap::LeftByFork { is_sure, .. } = trap(case)? else { return None };
    (is_sure || (case.node.is_unwakeable && !case.may_wait_for_signal())).then(|| stuck(Cause::Trapped))
}

fn holder_died<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    matches!(trap(case)?, Trap::HolderDied | Trap::SleeperDied).then(|| stuck(Cause::Trapped))
}

fn work_lost<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    matches!(trap(case)?, Trap::WorkLost(_)).then(|| stuck(Cause::Trapped))
}

/// A scheduler may be starting a worker for it.
fn unscheduled<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let Trap::Unscheduled { is_sure } = trap(case)? else { return None };
    Some(if case.all.is_anything_moving { Ruling::Harmless } else { stuck_if(is_sure, Cause::Trapped) })
}

/// They may be on other hosts, and at work.
fn peers_missing<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    matches!(trap(case)?, Trap::PeersMissing { .. }).then(|| unknown(Cause::Trapped))
}

/// However busy it is.
fn delays_safepoint<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    (case.actor.trouble().trap? == Trap::DelaysSafepoint).then(|| stuck(Cause::Trapped))
}

/// A worker whose queue nobody can feed any more does no harm until it is needed.
fn out_of_reach<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let wait = case.actor.wait.as_ref().filter(|wait| wait.reach == Reach::Few && case.node.is_unwakeable)?;
    let is_for_work = matches!(wait.nature, Nature::Signal | Nature::Input) || case.actor.is_runtimes();
    Some(if case.holds_up_lead || case.is_needed_now() || !is_for_work {
        stuck(Cause::Unwakeable)
    } else {
        Ruling::Harmless
    })
}
