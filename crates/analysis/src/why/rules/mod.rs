//! The rules that judge where the waits end. Where a healthy job would look the same, the verdict is `Unknown`.

mod alone;
mod awaited;
mod case;
mod cycles;
mod devices;
mod faults;
mod holders;
mod ranks;
mod replies;
mod routines;
mod tasks;
#[cfg(test)]
mod tests;
mod traps;

pub use case::{Case, Circumstances};
use case::{Rule, Ruling};
pub use cycles::{judge_cycle, judge_pool};
pub use devices::has_lost_device;

use super::meeting::Timing;
use super::verdict::{Cause, Verdict};
use crate::motion::Activity;

/// The first rule that applies gives the verdict. The tables go from what is known of the root itself, through how
/// much it is needed, to what can be said of a thread that nobody waits for.
const TABLES: [&[Rule]; 10] = [
    devices::RULES,
    ranks::RULES,
    traps::RULES,
    tasks::RULES,
    replies::RULES,
    routines::RULES,
    faults::RULES,
    holders::RULES,
    awaited::RULES,
    alone::RULES,
];

/// The rule's name, its verdict and the cause. Nothing if the root is harmless.
pub fn judge_root<'a>(case: &Case<'_, 'a>) -> Option<(&'static str, Verdict, Cause<'a>)> {
    let (name, ruling) = first_ruling(case)?;
    let Ruling::Finds(verdict, cause) = ruling else { return None };
    // One look cannot tell a long wait from a short one, unless a rank has recorded when its own began.
    let is_timed = case.node.activity != Activity::Unwatched || case.timing == Some(Timing::Long);
    let is_lasting = matches!(cause, Cause::OwnerGone(_) | Cause::Exited | Cause::GpuFailed);
    Some((name, if is_timed || is_lasting { verdict } else { Verdict::Unknown }, cause))
}

fn first_ruling<'a>(case: &Case<'_, 'a>) -> Option<(&'static str, Ruling<'a>)> {
    TABLES.into_iter().flatten().find_map(|(name, rule)| Some((*name, rule(case)?)))
}
