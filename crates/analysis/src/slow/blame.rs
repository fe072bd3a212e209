//! From the time in one kind of wait to who causes it.

use std::rc::Rc;

use model::Name;
use model::profile::ThreadId;
use rustc_hash::FxHashSet;

use super::bottleneck::{Bottleneck, Cause, Kind, Spot};
use super::cast::{Cast, Part, summed};
use super::cost::{Behind, Item, total};
use super::moments::Moments;
use super::spot;
use super::states::State;
use super::suppliers::{Finder, busy_parts, wakers};

/// `items` are all of one kind. Nothing if there are none.
pub fn bottleneck(cast: &Cast, moments: &Moments, kind: Kind, items: &[&Item]) -> Option<Bottleneck> {
    let own: Vec<_> = items.iter().map(|item| item.part).collect();
    let heaviest = items.iter().max_by(|a, b| a.part.weight.total_cmp(&b.part.weight))?;
    let (object, mut is_inferred) = (object(cast, &own), false);
    let (cause, causers) = match (&heaviest.behind, heaviest.state) {
        (Behind::Latecomers(lateness), _) => (lateness.cause.clone(), lateness.parts.clone()),
        (Behind::Communication, _) => (Cause::Collectives, Vec::new()),
        (Behind::OwnLoading, _) => (Cause::Loader, Vec::new()),
        (Behind::Suppliers(_), state) => {
            let mut seen = FxHashSet::default();
            let all =
                items.iter().filter_map(|item| if let Behind::Suppliers(it) = &item.behind { Some(it) } else { None });
            let distinct: Vec<_> = all.filter(|it| seen.insert(Rc::as_ptr(it))).collect();
            let mut threads: Vec<_> = distinct.iter().flat_map(|it| &it.threads).copied().collect();
            threads.sort_unstable();
            threads.dedup();
            is_inferred = distinct.iter().all(|it| it.is_inferred);
            let cause = match state {
                State::Batch => Cause::Loader,
                State::Room => Cause::FullPipe,
                _ => Cause::Plain,
            };
            (cause, threads.into_iter().flat_map(|id| busy_parts(cast, id)).collect())
        }
        (_, state @ (State::Lock | State::Gil)) => {
            let causers;
            (causers, is_inferred) = holders(cast, moments, state, &own);
            (Cause::Plain, causers)
        }
        (_, State::Disk) => {
            let blocked = own.iter().filter(|part| cast.states.of(part.stack).is_blocked);
            let calls =
                summed(blocked.filter_map(|part| Some((cast.leaf(part.stack)?.call_and_object().0, part.weight))));
            (calls.first().map_or(Cause::Plain, |call| Cause::Call(call.0.into())), Vec::new())
        }
        _ => (Cause::Plain, Vec::new()),
    };
    let sufferer = spot::of(cast, &own)?;
    let (blamed, waiter) = match spot::of(cast, &causers) {
        Some(blamed) => (blamed, Some(sufferer)),
        None => (sufferer, None),
    };
    let is_inferred = is_inferred && (waiter.is_some() || kind == Kind::Network);
    let object = object.filter(|_| !matches!(cause, Cause::Loader) && kind != Kind::Compute);
    let (share, beyond) = (total(items.iter().copied()), beyond(cast, moments, &blamed, &causers));
    Some(Bottleneck { kind, share, blamed, waiter, beyond, object, is_inferred, cause })
}

/// Whom the blamed wait for in their turn, if that is what they mostly do, and whether that had to be deduced.
fn beyond(cast: &Cast, moments: &Moments, blamed: &Spot, causers: &[Part]) -> Option<(Spot, bool)> {
    let kind = blamed.doing.as_ref()?.0;
    let waits: Vec<_> =
        causers.iter().copied().filter(|it| spot::kind_of(cast.state(it.stack)) == Some(kind)).collect();
    let heaviest = waits.iter().max_by(|a, b| a.weight.total_cmp(&b.weight))?;
    let (parts, is_inferred) = match kind {
        Kind::Lock | Kind::Gil => holders(cast, moments, cast.state(heaviest.stack), &waits),
        Kind::Input => {
            let suppliers = Finder::new(cast).of(heaviest.thread, heaviest.stack);
            (suppliers.threads.iter().flat_map(|&id| busy_parts(cast, id)).collect(), suppliers.is_inferred)
        }
        _ => return None,
    };
    Some((spot::of(cast, &parts)?, is_inferred))
}

/// The one that has most of the time, or the folder of many files.
fn object(cast: &Cast, parts: &[Part]) -> Option<Name> {
    let objects = summed(parts.iter().filter_map(|part| Some((cast.object(part.stack)?, part.weight))));
    let (first, weight) = objects.first()?;
    let half = objects.iter().map(|object| object.1).sum::<f64>() / 2.0;
    if *weight >= half {
        return Some(first.clone());
    }
    let within = |folder: &str| objects.iter().filter(|it| it.0.starts_with(folder)).map(|it| it.1).sum::<f64>();
    let path = &objects.iter().find(|object| object.0.starts_with('/'))?.0;
    let mut folders = path.rmatch_indices('/').map(|(at, _)| &path[..=at]).filter(|folder| folder.len() > 1);
    folders.find(|folder| within(folder) >= half).map(|folder| format!("{folder}*").into())
}

/// What the lock's holders were doing when they were seen to hold it, and whether that had to be deduced.
fn holders(cast: &Cast, moments: &Moments, state: State, waits: &[Part]) -> (Vec<Part>, bool) {
    let names: FxHashSet<_> = waits.iter().map(|part| cast.object(part.stack)).collect();
    let is_for_it = |stack| cast.state(stack) == state && names.contains(&cast.object(stack));
    let waiters: Vec<ThreadId> = summed(waits.iter().map(|it| (it.thread, it.weight))).iter().map(|it| it.0).collect();
    let (mut parts, mut is_inferred) = (Vec::new(), false);
    for &waiter in &waiters {
        for span in moments.of(waiter).iter().filter(|span| is_for_it(span.stack)) {
            let Some(awaiting) = cast.awaiting(span.stack) else { continue };
            let holder = awaiting.thread.and_then(|tid| cast.thread_beside(waiter, tid));
            let held =
                holder.and_then(|thread| Some(Part { thread, stack: moments.at(thread, span.seen)?, weight: 1.0 }));
            parts.extend(held.filter(|part| !is_for_it(part.stack)));
            is_inferred |= awaiting.is_inferred;
        }
    }
    if !parts.is_empty() {
        return (parts, is_inferred);
    }
    let mut suspects: Vec<_> = waiters.iter().flat_map(|&waiter| wakers(cast, waiter)).collect();
    if suspects.is_empty() {
        let is_near = |id| waiters.first().is_some_and(|&first| cast.process(id).host == cast.process(first).host);
        suspects
            .extend(cast.all().filter(|&id| is_near(id) && cast.member(id).parts.iter().any(|it| is_for_it(it.stack))));
    }
    suspects.sort_unstable();
    suspects.dedup();
    suspects.retain(|suspect| waiters != [*suspect]);
    (suspects.into_iter().flat_map(|id| busy_parts(cast, id)).filter(|part| !is_for_it(part.stack)).collect(), true)
}
