//! Which operation a rank waits in, and with which thread.

use std::rc::Rc;

use facts::{Actor, Group, Id, Kind, Log, Operation, Pose, Shape, What};

use super::jobs::Rank;
use crate::motion::{Activity, stalled_work, wakes_only_by_timeout};
use crate::why::graph::{Graph, Node};
use crate::why::meeting::{Part, Timing};

/// In a single look, a younger operation is what any healthy job has.
const BRIEF_MS: u64 = 500;
/// A job that pauses this long between operations may well be caught in a pause.
const LONG_PAUSE_MS: u64 = 1000;
/// A file's time is that of its copy, so a dump of such a job has to be this much later than the operation.
const SLOW_DUMP_MS: u64 = 60_000;

pub fn is_same_group(a: &Rc<Group>, b: &Rc<Group>) -> bool {
    Rc::ptr_eq(a, b) || (a.name == b.name && a.members == b.members)
}

pub fn share_a_group(a: &Operation, b: &Operation) -> bool {
    a.group.as_ref().zip(b.group.as_ref()).is_some_and(|(a, b)| is_same_group(a, b))
}

pub fn place(graph: &mut Graph, rank: &mut Rank, job: usize) {
    graph.nodes[rank.principal].is_rank = true;
    let principal = &graph.nodes[rank.principal];
    // Nobody is there to retire what a stopped rank has finished.
    if principal.actor.is_stopped() && principal.activity != Activity::Unwatched {
        return;
    }
    let log = graph.families[rank.home].log.as_deref();
    let threads = || rank.families.iter().flat_map(|&family| graph.families[family].threads.clone());
    let threads =
        || std::iter::once(rank.principal).chain(threads()).filter(|&id| !graph.nodes[id].actor.is_runtimes());

    if let Some(id) = threads().find(|&id| is_behind_other_work(&graph.nodes[id].actor)) {
        (rank.is_device_busy, rank.caller) = (true, id);
        return;
    }
    let in_thread = threads().find_map(|id| {
        let node = &graph.nodes[id];
        let family = &graph.families[node.actor.family];
        let own_log = log.filter(|_| node.actor.family == rank.home);
        waits_in(node, own_log, family.device_backend).map(|(operation, depth)| (Some(id), operation, depth))
    });
    let is_busy = || threads().any(|id| graph.nodes[id].is_busy());
    let in_queue = || {
        let log = log.filter(|log| !log.has_advanced)?;
        // A receive may be posted long before it is needed.
        let operation = lasting(log).find(|it| it.is_collective()).or_else(|| lasting(log).find(|_| !is_busy()))?;
        match principal.actor.process.was_read() {
            true => Some((None, operation.clone(), 0)),
            false => Some((Some(rank.principal), lasting(log).next()?.clone(), 0)),
        }
    };
    let Some((thread, operation, depth)) = in_thread.or_else(in_queue) else { return };
    let part = Part { timing: timing(&operation, log, principal), operation, depth, meeting: None, job };

    let waiter = thread.unwrap_or_else(|| add_queue(graph, rank.principal));
    let principal = &graph.nodes[rank.principal];
    if thread.is_some() && (waiter == rank.principal || principal.need.is_some() || principal.actor.pose == Pose::Polls)
    {
        rank.caller = waiter;
    }
    let node = &mut graph.nodes[waiter];
    if matches!(node.activity, Activity::Working | Activity::Spinning) {
        node.activity = Activity::BusyWaiting;
    }
    (node.part, node.need, rank.waiter) = (Some(part.into()), None, Some(waiter));
}

fn add_queue(graph: &mut Graph, principal: Id) -> Id {
    let Node { actor, activity, .. } = &graph.nodes[principal];
    let queue =
        Actor { kind: Kind::Queue, what: What::default(), ..Actor::thread(actor.process, actor.family, actor.thread) };
    let activity = if *activity == Activity::Unwatched { Activity::Unwatched } else { Activity::Still };
    graph.nodes.push(Node { activity, is_rank: true, ..Node::new(queue, None) });
    graph.nodes.len() - 1
}

fn is_behind_other_work(actor: &Actor) -> bool {
    actor.call.is_none() && stalled_work(actor).is_some_and(|work| work.call.is_some())
}

pub fn lasting(log: &Log) -> impl Iterator<Item = &Rc<Operation>> {
    log.pending.iter().filter(|operation| operation.has_lasted)
}

/// The operation that a thread waited in throughout, and how many of its frames are inside the call.
fn waits_in(node: &Node, log: Option<&Log>, device_backend: Option<&str>) -> Option<(Rc<Operation>, usize)> {
    let actor = &node.actor;
    let device = actor.device.filter(|device| device.call.is_some());
    let depth = actor.call.as_ref().map(|call| call.depth).max(device.map(|device| device.depth))?;
    let is_kept = |frames: usize| frames.saturating_add(depth) >= actor.frames.len();

    // The record shows that nothing ended, so the thread need only have stayed in its call.
    if let Some(operation) = log.and_then(|log| recorded(actor, log)) {
        let has_stayed = node.summary.is_none_or(|summary| is_kept(summary.steady_places));
        return (has_stayed || stalled_work(actor).is_some()).then_some((operation, depth));
    }
    let Some(call) = &actor.call else {
        let has_waited = matches!(node.activity, Activity::BusyWaiting | Activity::Still | Activity::Unwatched);
        let operation =
            Operation { backend: Some(device_backend?.into()), ..Operation::new(device?.call?, Shape::Device) };
        return (has_waited && !log.is_some_and(|log| log.has_advanced)).then(|| (operation.into(), depth));
    };
    if actor.device.is_some_and(|device| device.work.is_some_and(|work| work.call.is_some())) {
        return stalled_work(actor).map(|_| (call.operation.clone(), depth));
    }
    // A call may spin or poll while it waits, so only its callers can tell whether it is still the same call.
    let is_one_call = match node.activity {
        _ if matches!(call.operation.shape, Shape::Setup { .. } | Shape::Key) => true,
        Activity::Ticking => {
            wakes_only_by_timeout(actor, node.summary.as_ref()) && actor.thread.timeout_ms() < Some(1000)
        }
        Activity::Working => actor.thread.state == 'R',
        _ => true,
    };
    let is_steady = is_one_call && node.summary.is_none_or(|summary| is_kept(summary.motion.steady_frames));
    // The record would have the call if it were one that is recorded.
    let has_gone_on = log.is_some_and(|log| log.has_advanced) && call.operation.is_collective();
    (is_steady && !has_gone_on).then(|| (call.operation.clone(), depth))
}

/// The recorded operation that the thread's call waits for.
fn recorded(actor: &Actor, log: &Log) -> Option<Rc<Operation>> {
    let on_device = || lasting(log).find(|operation| operation.is_queued && actor.device.is_some()).cloned();
    let Some(call) = actor.call.as_ref().map(|call| &call.operation) else { return on_device() };
    let fits = |operation: &&Rc<Operation>| {
        let is_its_leg =
            |leg: &facts::Leg| operation.legs().iter().any(|it| (it.peer, it.is_send) == (leg.peer, leg.is_send));
        let is_its_kind = match call.shape {
            Shape::Transfer { .. } => !operation.is_collective() && call.legs().iter().all(is_its_leg),
            Shape::Collective | Shape::Handout => operation.is_collective() || call.group.is_none(),
            Shape::Setup { .. } | Shape::Key | Shape::Device => false,
        };
        is_its_kind && (call.group.is_none() || share_a_group(call, operation))
    };
    on_device().or_else(|| {
        // A wait on a handle does not say for which of several.
        let mut fitting = lasting(log).filter(fits);
        let first = fitting.next()?;
        let Shape::Transfer { is_receive, .. } = first.shape else { return Some(first.clone()) };
        let legs = std::iter::once(first).chain(fitting).flat_map(|it| it.legs()).cloned().collect();
        Some(Rc::new(Operation { shape: Shape::Transfer { legs, is_receive }, ..Operation::clone(first) }))
    })
}

pub fn timing(operation: &Operation, log: Option<&Log>, principal: &Node) -> Timing {
    let (is_watched, is_dump) = (principal.activity != Activity::Unwatched, !principal.actor.process.was_read());
    let pause_ms = log.map_or(0, |log| log.usual_pause_ms);
    let is_slow_dump = is_dump && pause_ms >= LONG_PAUSE_MS;
    match operation.age_ms {
        _ if operation.has_timed_out => Timing::Long,
        Some(age) if age < BRIEF_MS && !is_watched => Timing::Brief,
        Some(age) if age <= pause_ms.saturating_add(pause_ms / 2) => Timing::Usual(pause_ms),
        age if is_slow_dump && age.is_none_or(|age| age < SLOW_DUMP_MS) => Timing::Usual(pause_ms),
        None if !is_watched && !is_dump => Timing::Brief,
        _ => Timing::Long,
    }
}
