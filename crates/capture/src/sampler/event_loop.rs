//! Which coroutine an asyncio loop is blocked for. Its own stack only says that it has nothing to run.

use model::profile::On;
use python::{Frame, Names, Run, Surveyor, SuspendedTask};
use rustc_hash::FxHashMap;

/// A loop with more is a server, whose waits are its clients'.
const MOST_TASKS: usize = 256;
const LOOP: &str = "/asyncio/base_events.py";
/// A task that waits in one of these waits for another task.
const AMONG_TASKS: [&str; 4] =
    ["/asyncio/locks.py", "/asyncio/queues.py", "/asyncio/tasks.py", "/asyncio/taskgroups.py"];

#[derive(Clone, Default)]
pub struct Awaiter {
    /// Innermost first. Empty if several tasks are as likely.
    pub frames: Vec<Frame>,
    /// No task awaits anything from outside, whatever connections are open.
    pub only_sleeps: bool,
}

pub fn is_at_rest(runs: &[Run]) -> bool {
    runs.iter().flat_map(|run| &run.frames).take(2).any(|frame| frame.is(LOOP, "_run_once"))
}

/// `on` is the most telling of the channels that the loop watches.
pub fn awaiter(python: &Surveyor, names: &mut Names, runs: &[Run], on: On) -> Option<Awaiter> {
    let heap = &python.heap;
    let variable = |function, name| {
        heap.variable(runs.iter().flat_map(|run| &run.frames).find(|frame| frame.is(LOOP, function))?, name)
    };
    let (event_loop, mut tasks) = (variable("_run_once", "self")?, python.suspended_tasks(MOST_TASKS, names)?);
    tasks.retain(|task| task.event_loop == event_loop && !task.frames.is_empty());
    let is_passive = |task: &SuspendedTask| {
        AMONG_TASKS.iter().any(|file| task.frames[0].code.file.ends_with(file))
            || tasks.iter().any(|other| other.object == task.waiter)
            || heap.attribute(task.waiter, "_children").is_some()
    };
    let mut likely: Vec<_> = tasks.iter().filter(|task| !is_passive(task)).collect();
    let only_sleeps = likely.is_empty();
    if only_sleeps {
        likely.extend(tasks.iter().filter(|task| task.frames[0].is("/asyncio/tasks.py", "sleep")));
    } else if !matches!(on, On::Server | On::Data | On::Room) {
        return Some(Awaiter::default());
    }
    let main = variable("run_until_complete", "future");
    let task = likely.iter().copied().find(|task| Some(task.object) == main).or_else(|| commonest(&likely));
    let frames = task.map(|task| task.frames.clone()).unwrap_or_default();
    Some(Awaiter { frames, only_sleeps: only_sleeps && !likely.is_empty() })
}

/// One of those that wait in the same place, if they are most of them.
fn commonest<'a>(tasks: &[&'a SuspendedTask]) -> Option<&'a SuspendedTask> {
    let mut places = FxHashMap::<Vec<_>, Vec<_>>::default();
    for &task in tasks {
        places
            .entry(task.frames.iter().map(|frame| (frame.code.address, frame.line)).collect())
            .or_default()
            .push(task);
    }
    places.into_values().find(|same| 2 * same.len() > tasks.len()).map(|same| same[0])
}
