//! Roots that hold up a wait which should be short: for a lock, a batch, a full pipe or a collective.

use facts::{Listens, Nature, Pose, Role};
use model::Frame;

use super::case::{Case, Rule, Ruling, stuck, unknown};
use crate::motion::Activity;
use crate::place::place;
use crate::why::graph::Node;
use crate::why::meeting::Timing;
use crate::why::verdict::{Cause, Verdict};

/// A holder in one sleep that is shorter than this may be just about to let go.
pub const SHORT_SLEEP_MS: u64 = 10_000;
/// Ranks that spin in a collective show no sign when it completes, so one that wakes more often may be taking part.
const FEW_WAKEUPS: u64 = 4;
/// In a stripped program, two places this close are taken for one function.
const NEAR_BYTES: u64 = 2048;

pub const RULES: &[Rule] = &[
    ("taking-turns", taking_turns),
    ("rank-only-dumped", only_dumped),
    ("holder-busy", busy),
    ("rank-serves", serves),
    ("holder-creeps", creeps),
    ("holder-not-read", not_read),
    ("holder-has-busy-sibling", has_busy_sibling),
    ("rank-may-take-part", may_take_part),
    ("holder-naps", naps),
    ("rank-pauses-as-usual", pauses_as_usual),
    ("holder-stands-still", stands_still),
];

fn when<'a>(case: &Case, applies: bool, ruling: Ruling<'a>) -> Option<Ruling<'a>> {
    (case.is_needed_now() && applies).then_some(ruling)
}

fn is_pressed_only_by(case: &Case, is_such: impl Fn(&Node) -> bool) -> bool {
    case.pressing_waiters().next().is_some() && case.pressing_waiters().all(is_such)
}

/// Workers that take turns at one socket, as in a pre-forking server.
fn taking_turns<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let is_server = case.is_needed_now() && case.actor.listens == Some(Listens::ForAnyone);
    let is_peer = |waiter: &Node| waiter.part.is_none() && runs_the_same_code(case, waiter);
    when(case, is_server && case.waiters().all(is_peer), Ruling::Harmless)
}

fn only_dumped<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    when(case, !case.actor.process.was_read(), stuck(Cause::OnlyDumped))
}

/// One that never leaves a function may be in an endless loop.
fn busy<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    (case.node.activity == Activity::Working).then_some(())?;
    let frames = case.actor.frames;
    let innermost = frames
        .iter()
        .position(|it| it.is_managed() && !it.inlined)
        .or_else(|| frames.iter().position(|frame| !frame.inlined));
    let steady = case.node.summary.map_or(0, |summary| summary.motion.steady_frames);
    let stays = steady.saturating_add(innermost.unwrap_or(0) + 1) >= frames.len();
    when(case, true, Ruling::Finds(if stays { Verdict::Unknown } else { Verdict::Progressing }, Cause::Busy))
}

/// A rank that listens for requests, or waits for a thread that does, while the others wait to be handed one.
fn serves<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let actor = case.actor;
    let waits_for_work = actor.wait.as_ref().is_some_and(|wait| matches!(wait.nature, Nature::Signal | Nature::Input));
    let polls = actor.sleep_ms().is_some_and(|ms| ms < SHORT_SLEEP_MS) && case.node.activity != Activity::Still;
    let is_fed = (waits_for_work || polls) && !actor.asks_server && case.all.is_listening[actor.family];
    let is_receiving = |waiter: &Node| waiter.part.as_ref().is_some_and(|part| part.operation.is_receive());
    let listens = actor.listens == Some(Listens::ForAnyone) && !actor.asks_server;
    when(case, (listens || is_fed) && is_pressed_only_by(case, is_receiving), unknown(Cause::Serving))
}

fn creeps<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    // A full pipe wakes its writer only once a page has been read, which a reader that gets on may take seconds over.
    let wants_room = |waiter: &Node| waiter.need.as_ref().is_some_and(|need| need.nature == Nature::Output);
    let is_paced = case.all.is_anything_moving && is_pressed_only_by(case, wants_room);
    let ruling = if is_paced { Ruling::Harmless } else { unknown(Cause::Creeping) };
    when(case, case.node.activity == Activity::Ticking, ruling)
}

fn not_read<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    when(case, case.actor.thread.wait.is_none(), unknown(Cause::Unread))
}

fn has_busy_sibling<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    when(case, case.actor.pose == Pose::Parked && case.all.is_busy[case.actor.family], unknown(Cause::HasBusySibling))
}

fn may_take_part<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let wakes_often = case.node.summary.is_some_and(|summary| summary.motion.wakeups > FEW_WAKEUPS);
    let spins_unrecorded = |waiter: &Node| {
        waiter.activity == Activity::BusyWaiting
            && waiter.part.as_ref().is_some_and(|it| it.operation.sequence.is_none())
    };
    let applies = case.node.activity == Activity::Polling && wakes_often && case.waiters().any(spins_unrecorded);
    when(case, applies, unknown(Cause::Blocked))
}

fn naps<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let is_short = case.actor.sleep_ms().is_some_and(|ms| ms < SHORT_SLEEP_MS);
    when(case, is_short && case.node.activity == Activity::Still, unknown(Cause::Blocked))
}

/// A long sleep has its own length to go by.
fn pauses_as_usual<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    let Some(Timing::Usual(pause_ms)) = case.timing else { return None };
    let sleeps_longer = case.actor.sleep_ms().is_some_and(|ms| ms / 2 > pause_ms);
    when(case, !sleeps_longer && !case.node.is_unwakeable, unknown(Cause::Blocked))
}

fn stands_still<'a>(case: &Case<'_, 'a>) -> Option<Ruling<'a>> {
    when(case, true, stuck(if case.node.is_unwakeable { Cause::Unwakeable } else { Cause::Blocked }))
}

/// Whether both threads were started for the same loop: they share a function beyond those that start any thread.
fn runs_the_same_code(case: &Case, other: &Node) -> bool {
    let has_python = other.actor.frames.iter().any(Frame::is_python);
    let path = |node: &Node| -> Vec<Frame> {
        let roles = case.graph.roles.of(node.actor.process, node.actor.frames);
        let is_own =
            |role: Role| matches!(role, Role::Own | Role::Package | Role::Template | Role::Interpreter | Role::Glue);
        let frames = node.actor.frames.iter().zip(&*roles).rev();
        frames
            .filter(|(frame, role)| frame.is_python() == has_python && is_own(**role))
            .map(|it| it.0.clone())
            .collect()
    };
    let (first, second) = (path(other), path(case.node));
    // The two part ways inside one function.
    let Some((a, b)) = first.iter().zip(&second).find(|(a, b)| place(a) != place(b)) else { return !first.is_empty() };
    let is_near = a.offset.zip(b.offset).is_some_and(|(a, b)| a.abs_diff(b) < NEAR_BYTES);
    a.module == b.module && a.function == b.function && (a.function.is_some() || is_near)
}
