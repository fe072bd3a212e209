//! Roots that owe the answer to a request. Some requests are meant to stay open, so few of these are sure.

use super::awaited::LONG_SLEEP_MS;
use super::case::{Case, Rule, Ruling, stuck, unknown};
use crate::motion::Activity;
use crate::why::graph::Node;
use crate::why::verdict::{Cause, Verdict};

pub const RULES: &[Rule] = &[("server-stands-still", stands_still), ("server-busy", busy), ("reply-owed", owed)];

/// Whether the request is known to be this thread's to answer, and not just its process's.
fn is_for_it(case: &Case, asker: &Node) -> bool {
    asker.need.as_ref().is_some_and(|need| !need.is_by_process) || case.graph.siblings(case.id).len() == 1
}

/// The job's other threads may get on, and so may the server's.
fn stands_still<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let asker = case.asker.filter(|_| !case.is_needed_now() && case.node.activity == Activity::Still)?;
    let is_alone = asker.actor.is_lead && asker.need.as_ref().is_some_and(|need| need.targets.len() == 1);
    let is_exact = is_for_it(case, asker) || (case.actor.is_main() && !case.all.is_listening[case.actor.family]);
    match () {
        _ if case.all.is_anything_moving && !is_alone => None,
        _ if case.actor.is_stopped() => Some(stuck(Cause::Stopped)),
        _ if case.node.is_unwakeable => Some(stuck(Cause::Unwakeable)),
        _ => (is_exact && case.actor.sleep_ms() >= Some(LONG_SLEEP_MS)).then(|| stuck(Cause::Blocked)),
    }
}

/// What moves outside the job counts only for whoever waits for it.
fn busy<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let asker = case.asker.filter(|_| case.actor.process.is_outside && !case.is_needed_now() && case.node.is_busy())?;
    let finding =
        Ruling::Finds(if is_for_it(case, asker) { Verdict::Progressing } else { Verdict::Unknown }, Cause::Busy);
    (!case.all.is_anything_moving).then_some(finding)
}

fn owed<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let asker = case.asker.filter(|_| !case.is_needed_now() && !case.all.is_anything_moving)?;
    let cause = match case.node.activity {
        Activity::Ticking => Cause::Creeping,
        activity if activity.stands_still() && case.actor.thread.state != 'D' => Cause::Blocked,
        _ => return None,
    };
    (!asker.actor.is_runtimes() && (asker.actor.is_lead || !case.all.is_serving)).then(|| unknown(cause))
}
