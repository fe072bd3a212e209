//! An error that has killed a GPU context, which is news whatever its thread has gone on to do.

use facts::Actor;

use super::case::{Case, Rule, Ruling, stuck_if};
use crate::why::verdict::Cause;

pub const RULES: &[Rule] = &[("device-failed", device_failed)];

pub fn has_lost_device(actor: &Actor) -> bool {
    actor.device.and_then(|device| device.work).is_some_and(|work| work.fault.is_some())
}

/// A job that still moves may be saving its state, or starting over.
fn device_failed<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let is_sure = case.is_needed_now() || !case.all.is_anything_moving;
    has_lost_device(case.actor).then(|| stuck_if(is_sure, Cause::GpuFailed))
}
