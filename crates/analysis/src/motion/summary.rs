//! From a thread's looks to what it did between the first and the last.

use facts::Roles;
use model::{Frame, Look, Motion, Process, Scene, Snapshot, Stack, Thread, Track};

use crate::place::{path, place, shared};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Summary {
    pub motion: Motion,
    /// How many of its outermost frames had the same place in every look, whatever their variables did.
    pub steady_places: usize,
    pub has_same_variables: bool,
    /// Most looks found it where it is now, and none found a loop counter changed.
    pub has_one_place: bool,
}

/// Nothing after a single look.
pub fn summarise(roles: &Roles, process: &Process, thread: &Thread) -> Option<Summary> {
    let watch = process.watch?;
    let Some(track) = &thread.track else {
        return thread.motion.map(|motion| Summary {
            motion,
            steady_places: motion.steady_frames,
            ..Summary::default()
        });
    };
    let times = |is_wanted: fn(&Look) -> bool| {
        track
            .looks
            .iter()
            .filter(|look| is_wanted(look))
            .fold(0, |sum: u32, look| sum.saturating_add(look.times.into()))
    };
    let (looks, running_looks, last) = (times(|_| true), times(|look| look.state == 'R'), track.looks.last()?);
    let is_new = looks < watch.looks;

    let mut comparable = comparable(track).peekable();
    let (mut steady_places, mut steady_frames) = (0, usize::MAX);
    if let Some(&(_, first)) = comparable.peek().filter(|_| !is_new) {
        steady_places = first.frames.len();
        for (look, scene) in comparable {
            steady_places = steady_places.min(same_outer_frames(roles, process, &first.frames, &scene.frames));
            steady_frames = steady_frames.min(look.unchanged_frames as usize);
        }
    }
    let mut waits = track.scenes.iter().filter_map(|scene| scene.asleep.as_ref());
    let first_wait = waits.next();
    let motion = Motion {
        span_ms: last.at_ms.into(),
        cpu_us: last.cpu_us,
        wakeups: last.runs.into(),
        steady_frames: steady_frames.min(steady_places),
        changed: is_new || has_changed(roles, process, track),
        same_wait: !is_new && running_looks.saturating_mul(2) < looks && waits.all(|wait| Some(wait) == first_wait),
        spins: track.spins,
        running_looks,
    };
    let is_here = |scene: &Scene| {
        Stack::ptr_eq(&scene.frames, &thread.frames) || {
            let [then, now] = [&scene.frames, &thread.frames].map(|frames| path(roles, process, frames));
            shared(&then, &now) == then.len().max(now.len())
        }
    };
    let here = track.looks.iter().filter(|look| track.scene(look).is_some_and(is_here)).map(|it| u64::from(it.times));
    let mut counters = track.scenes.iter().map(|scene| &scene.counters).filter(|counters| !counters.is_empty());
    let first_counters = counters.next();
    let has_same_counters = counters.all(|counters| Some(counters) == first_counters);
    let has_one_place = !is_new && has_same_counters && 3 * here.sum::<u64>() >= 2 * u64::from(looks);
    let has_same_variables = !is_new && track.looks.iter().all(|look| look.variables == last.variables);
    Some(Summary { motion, steady_places, has_same_variables, has_one_place })
}

/// Sets each thread's `motion`, for output that shows it.
pub fn write_summaries(snapshot: &mut Snapshot, roles: &Roles) {
    for process in &mut snapshot.processes {
        let motions: Vec<_> = process.threads.iter().map(|thread| summarise(roles, process, thread)).collect();
        process.threads.iter_mut().zip(motions).for_each(|(thread, it)| thread.motion = it.map(|it| it.motion));
    }
}

/// A stack that was not read has not moved, so cut ones count only if there are no others.
fn comparable(track: &Track) -> impl Iterator<Item = (&Look, &Scene)> {
    let has_whole = track.scenes.iter().any(|scene| !scene.is_cut);
    let looks = track.looks.iter().filter_map(|look| Some((look, track.scene(look)?)));
    looks.filter(move |(_, scene)| !(scene.frames.is_empty() || has_whole && scene.is_cut))
}

/// Whether it was seen asleep in different places, or with different variables.
fn has_changed(roles: &Roles, process: &Process, track: &Track) -> bool {
    let mut asleep = comparable(track).filter(|(_, scene)| scene.asleep.is_some());
    let Some((first_look, first)) = asleep.next() else { return false };
    let is_elsewhere = |scene: &Scene| {
        let [then, now] = [first, scene].map(|scene| path(roles, process, &scene.frames));
        shared(&then, &now) < then.len().max(now.len())
    };
    asleep.any(|(look, scene)| {
        look.variables != first_look.variables
            || scene.counters != first.counters
            || (!Stack::ptr_eq(&scene.frames, &first.frames) && is_elsewhere(scene))
    })
}

fn same_outer_frames(roles: &Roles, process: &Process, first: &Stack, second: &Stack) -> usize {
    if Stack::ptr_eq(first, second) {
        return first.len();
    }
    let has_python = first.iter().any(Frame::is_python);
    let [first_roles, second_roles] = [first, second].map(|stack| roles.of(process, stack));
    let pairs = first.iter().zip(&*first_roles).rev().zip(second.iter().zip(&*second_roles).rev());
    let is_same = |((a, a_role), (b, b_role)): &((&Frame, &facts::Role), (&Frame, &facts::Role))| {
        (has_python && a_role.is_interpreters() && b_role.is_interpreters())
            || (a.offset, place(a)) == (b.offset, place(b))
    };
    pairs.take_while(is_same).count()
}
