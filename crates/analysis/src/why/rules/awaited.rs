//! Roots whose end is waited for, in a job where nothing moves. Such a wait may rightly last for ever.

use facts::{Nature, Urgency};

use super::case::{Case, Rule, Ruling, stuck_if};
use crate::motion::Activity;
use crate::why::verdict::Cause;

/// A thread or a child that is waited for, and sleeps at least this long, is not pacing itself.
pub const LONG_SLEEP_MS: u64 = 50_000;

pub const RULES: &[Rule] = &[("awaited-cannot-end", cannot_end), ("awaited-sleeps", sleeps)];

/// Whether its end is waited for while it stands still. A child that serves is not meant to end.
pub fn is_overdue(case: &Case) -> bool {
    let for_process = case.waiters().all(|waiter| waiter.need.as_ref().is_some_and(|need| need.is_by_process));
    case.demand == Some(Urgency::Completion)
        && matches!(case.node.activity, Activity::Still | Activity::Unwatched)
        && !(case.all.is_listening[case.actor.family] && for_process)
}

fn cannot_end<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let need =
        case.node.need.as_ref().filter(|_| case.demand == Some(Urgency::Completion) && case.node.is_unwakeable)?;
    let is_sure = need.nature != Nature::Signal || !case.has_handler_for_it();
    Some(stuck_if(
        is_sure,
        match need.nature {
            Nature::Output => Cause::Blocked,
            nature if nature.urgency() == Urgency::Prompt => Cause::OwnerUnknown,
            _ => Cause::Unwakeable,
        },
    ))
}

fn sleeps<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let sleep_ms = case.actor.sleep_ms().filter(|_| is_overdue(case))?;
    Some(stuck_if(sleep_ms >= LONG_SLEEP_MS, Cause::Blocked))
}
