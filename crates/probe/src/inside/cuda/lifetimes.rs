//! The calls that make and end contexts and streams.
//!
//! Taking a live context for gone costs a few events. The reverse would crash the job, so doubt is settled that way.

use super::contexts::Context;
use super::driver::{Driver, GreenContexts};
use super::markers;
use crate::inside::call::Call;
use crate::inside::probe::Probe;
use crate::inside::streams::Slot;
use crate::shared::MemoryKind;
use crate::shared::calls::Cuda;
use crate::shared::ring::Word;

pub fn destroy_stream(call: &mut Call) -> u64 {
    if let Some(stream) = call.probe.streams.known(call.argument(0)).filter(|_| call.argument(0) != 0) {
        markers::close_chain_for_good(call, stream);
        stream.retire();
    }
    call.forward()
}

pub fn intercept(call: &mut Call, role: Cuda) -> u64 {
    let (probe, first) = (call.probe, call.argument(0));
    let Some(driver) = Driver::get(call.target.real) else { return call.forward() };
    let is_named = |context: &Context| context.handle.get() == first;
    // The runtime may retain a primary context by a private route, so any that was not seen to be created may be one.
    let may_be_primary = |context: &Context| context.users.get() == 0;
    let is_of_device = |context: &Context| may_be_primary(context) && context.device() == first as i32;
    let is_inactive = |context: &Context| {
        let mut active = 0;
        (driver.primary_state)(context.device(), &mut 0, &mut active) != 0 || active == 0
    };
    match role {
        Cuda::CreateContext | Cuda::AttachContext => {
            let result = call.forward();
            let handle = call.pointee(0, 0);
            if role == Cuda::AttachContext {
                probe
                    .contexts
                    .known(handle)
                    .map(|(_, context)| context.users.modify(|users| (users != 0).then_some(users + 1)));
            } else if handle != 0 {
                // The last context at this address was destroyed unseen.
                probe.contexts.known(handle).inspect(|&(index, _)| bury(probe, index, true));
                probe.contexts.get(driver, handle).inspect(|(_, context)| context.users.set(1));
            }
            result
        }
        Cuda::DetachContext => may_destroy(call, is_named, |index, context| {
            if context.users.modify(|users| (users > 1).then(|| users - 1)).is_none() {
                bury(probe, index, true);
            }
        }),
        Cuda::ReleasePrimary | Cuda::ResetPrimary => may_destroy(call, is_of_device, |index, context| {
            if role == Cuda::ResetPrimary || is_inactive(context) {
                bury(probe, index, true);
            }
        }),
        // It releases the primary context too.
        Cuda::DestroyGreenContext => {
            let green = GreenContexts::converted(call.target.real, first).unwrap_or(u64::MAX);
            may_destroy(call, may_be_primary, |index, context| {
                orphan_streams(probe, |stream| stream.lane.green.get() == green);
                let is_gone = is_inactive(context);
                if is_gone || context.handle.get() == green {
                    bury(probe, index, is_gone);
                }
            })
        }
        _ => may_destroy(call, is_named, |index, _| bury(probe, index, true)),
    }
}

/// Keeps the poller away from each context that is at risk until the call has been made and, if it succeeded, `settle`
/// has dealt with that context.
fn may_destroy(call: &mut Call, is_at_risk: impl Fn(&Context) -> bool, settle: impl Fn(usize, &Context)) -> u64 {
    let probe = call.probe;
    let at_risk = probe.contexts.in_use().filter(|(_, context)| is_at_risk(context));
    let at_risk = at_risk.fold(0u64, |bits, (index, _)| bits | 1 << index);
    let each = || {
        (0..u64::BITS)
            .filter(|index| at_risk >> index & 1 == 1)
            .filter_map(|index| Some((index as usize, probe.contexts.at(index.into())?)))
    };
    if at_risk != 0 {
        probe.collector().collect_for_traces();
    }
    each().for_each(|(_, context)| context.gate.close());
    let result = call.forward();
    for (index, context) in each() {
        if call.succeeded() {
            settle(index, context);
        }
        context.gate.open();
    }
    result
}

fn orphan_streams(probe: &'static Probe, test: impl Fn(&Slot) -> bool) {
    // The poller does the rest for a stream that it holds.
    for stream in probe.streams.all().filter(|stream| stream.orphan_if(&test) && stream.try_hold()) {
        if stream.is_orphaned() {
            probe.collector().abandon(stream);
        }
        stream.let_go();
    }
}

fn bury(probe: &'static Probe, index: usize, with_memory: bool) {
    orphan_streams(probe, |stream| stream.lane.context.get() == index as u64);
    probe.handles.unloads.add(1);
    // What came from a pool or from `cuMemCreate` outlives its context.
    let dies = |kind: u8| (MemoryKind::Plain as u8..=MemoryKind::Pinned as u8).contains(&kind);
    if with_memory {
        probe.ledger.book().remove_where(|allocation, owner| dies(allocation.kind) && owner as usize == index + 1);
    }
    probe.contexts.forget(index);
}
