//! Tasks as actors.

use facts::{Actor, BySignal, Facts, Id, Kind, Nature, Party, Pose, Wait, What};
use model::python::{Awaited, is_standard_library};
use rustc_hash::FxHashMap;

use super::evidence::{Evidence, On, RUNTIME, Task};
use crate::blocker;
use crate::runtime::actor_of;

const NOT_REENTRANT: &str =
    "asyncio's locks are not re-entrant: take each once, in one order, and call code that does not lock from inside";
const OWN_LOOP: &str = "a loop's own thread must not block on its work: await it, or start it with create_task()";
const READ_WHILE_WAITING: &str = "await communicate() in place of wait(), so that the child's pipes are read meanwhile";
const THREAD_LOCK: &str = "do not await while holding a threading lock: use asyncio.Lock between tasks";

pub fn add<'a>(facts: &mut Facts<'a>, family: usize, last: Evidence<&'a str>, first: Option<Evidence<&'a str>>) {
    let process = &facts.snapshot.processes[family];
    let shown: FxHashMap<_, _> = process.python.iter().flat_map(|python| &python.tasks).map(|it| (it.id, it)).collect();
    let places: Option<FxHashMap<_, _>> =
        first.map(|first| first.tasks.iter().map(|it| (it.id, (it.lines, it.state))).collect());
    let (mut ids, mut holders, mut added) = (FxHashMap::default(), FxHashMap::<u64, Vec<Party>>::default(), Vec::new());
    // One that only goes round one sleep is a heartbeat.
    let has_moved = |places: &FxHashMap<u64, (u32, u32)>| {
        places.len() != last.tasks.len()
            || last.tasks.iter().any(|it| places.get(&it.id).is_none_or(|then| then.0 != it.lines))
    };
    facts.families[family].have_tasks_moved |= places.as_ref().is_some_and(has_moved);
    for task in &last.tasks {
        let runner = task.tid.and_then(|tid| actor_of(facts, family, tid));
        let (Some(shown), Some(runner)) = (shown.get(&task.id), runner) else { continue };
        let has_stayed = places.as_ref().map(|places| places.get(&task.id) == Some(&(task.lines, task.state)));
        let (id, thread) = (facts.actors.len(), facts.actors[runner].thread);
        let kind = Kind::Task { scheduler: RUNTIME, name: &shown.name, has_stayed: has_stayed == Some(true) };
        facts.actors.push(Actor {
            kind,
            is_lead: task.is_main,
            frames: &shown.frames,
            ..Actor::thread(process, family, thread)
        });
        ids.insert(task.id, id);
        task.holds.iter().for_each(|&lock| holders.entry(lock).or_default().push(Party::Actor(id)));
        added.push((task, id, runner, has_stayed != Some(false)));
    }
    let mut runners = FxHashMap::default();
    for (task, id, runner, has_stayed) in added {
        runners.insert(id, runner);
        let (noun, wait) = wait(task, &ids, &holders);
        // While a loop is blocked, that is all that can be said of its tasks.
        let is_news = has_stayed && facts.actors[runner].blocks_tasks_of.is_none();
        let actor = &mut facts.actors[id];
        (actor.what, actor.wait) = (What::new(noun, task.name), wait.filter(|_| is_news));
        match task.on {
            On::Sleep(ms) => actor.pose = Pose::Sleeps(ms),
            On::Child(_) if process.inner_pid.is_some() => actor.wait = None,
            On::Child(_) => actor.trouble_mut().cycle_cure = Some(READ_WHILE_WAITING),
            On::Other => actor.what = What::new(call_of(actor.frames).unwrap_or(noun), None),
            On::Lock(_) | On::Semaphore(_) => actor.trouble_mut().cycle_cure = Some(NOT_REENTRANT),
            _ => {}
        }
        keep_bells_inside(&mut facts.actors[runner]);
    }

    for submission in last.submissions {
        let [waiter, runner] = [submission.tid, submission.loop_tid].map(|tid| actor_of(facts, family, tid));
        let Some((waiter, runner)) = waiter.zip(runner) else { continue };
        let task =
            submission.task.and_then(|task| ids.get(&task)).filter(|_| facts.actors[runner].blocks_tasks_of.is_none());
        let actor = &mut facts.actors[waiter];
        if actor.wait.as_ref().is_some_and(|wait| wait.via == "future") {
            actor.what = What::new("the result of coroutine", submission.function);
            actor.wait = Some(Wait::new(Nature::Completion, "task", [Party::Actor(*task.unwrap_or(&runner))]));
            actor.trouble_mut().cycle_cure = Some(OWN_LOOP);
        }
    }
    for id in facts.families[family].threads.clone() {
        follow_thread_lock(facts, id, &holders, &runners);
    }
}

/// The function of the standard library that the program awaits.
fn call_of(frames: &[model::Frame]) -> Option<&str> {
    let library = frames.iter().take_while(|frame| frame.file.as_deref().is_some_and(is_standard_library));
    library.last()?.function.as_deref()
}

/// uvloop wakes itself through an event counter, which no other process has.
fn keep_bells_inside(runner: &mut Actor) {
    if let Some(wait) = runner.wait.as_mut().filter(|_| blocker::of(runner.thread).is_some_and(|on| on.has_only_bells))
    {
        wait.parties.retain(|party| *party != Party::Outside);
        runner.listens = None;
    }
}

/// A thread may wait for a lock that a task has taken into an `await`.
fn follow_thread_lock<'a>(
    facts: &mut Facts<'a>,
    id: Id,
    holders: &FxHashMap<u64, Vec<Party<'a>>>,
    runners: &FxHashMap<Id, Id>,
) -> Option<()> {
    let awaited = facts.actors[id]
        .thread
        .python
        .as_ref()?
        .wait
        .as_ref()
        .filter(|it| it.on == Awaited::Lock && it.owner.is_none())?;
    let [Party::Actor(task)] = holders.get(&awaited.object?)?[..] else { return None };
    let wait = facts.actors[id].wait.as_mut().filter(|wait| wait.via == "lock")?;
    (wait.parties, wait.is_inferred) = (vec![Party::Actor(task)], true);
    if facts.actors[runners[&task]].blocks_tasks_of.is_some() {
        let task_actor = &mut facts.actors[task];
        task_actor.what = What::new("its event loop", None);
        task_actor.wait = Some(Wait::new(Nature::Delivery, "task", [Party::Actor(runners[&task])]));
        task_actor.trouble_mut().cycle_cure = Some(THREAD_LOCK);
    }
    Some(())
}

fn wait<'a>(
    task: &Task<&str>,
    ids: &FxHashMap<u64, Id>,
    holders: &FxHashMap<u64, Vec<Party<'a>>>,
) -> (&'static str, Option<Wait<'a>>) {
    let held = |nature, lock| {
        // Thousands may wait for a semaphore that thousands hold. If any of them is left out, it may yet let go.
        const MOST_HOLDERS: usize = 64;
        let all = holders.get(lock).map_or(&[][..], Vec::as_slice);
        let parties =
            all.iter().copied().take(MOST_HOLDERS).chain((all.len() > MOST_HOLDERS).then_some(Party::Outside));
        Wait { is_inferred: true, by_signal: BySignal::Never, ..Wait::new(nature, "lock", parties) }
    };
    let signal = |nature| Wait { by_signal: BySignal::ThroughHandler, ..Wait::new(nature, "condition", []) };
    // One that has no name is how a program rests until it is killed.
    let flag = || if task.name.is_some() { signal(Nature::Signal) } else { Wait::new(Nature::Signal, "condition", []) };
    let tasks = |tasks: &[u64], needs_all| {
        let parties = tasks.iter().map(|task| ids.get(task).map_or(Party::Outside, |&id| Party::Actor(id)));
        Wait {
            needs_all,
            ..Wait::new(Nature::Completion, "task", parties.chain(tasks.is_empty().then_some(Party::Outside)))
        }
    };
    let (noun, wait) = match &task.on {
        On::Lock(lock) => ("asyncio.Lock", held(Nature::Latch, lock)),
        On::Semaphore(lock) => ("asyncio.Semaphore", held(Nature::Handover, lock)),
        On::Event => ("Event.wait", flag()),
        On::Future => ("a future", flag()),
        On::Condition => ("Condition.wait", signal(Nature::Signal)),
        On::QueueGet => ("Queue.get", signal(Nature::Signal)),
        On::Barrier => ("Barrier.wait", signal(Nature::Handover)),
        On::QueuePut => ("Queue.put", signal(Nature::Handover)),
        On::QueueJoin => ("Queue.join", signal(Nature::Handover)),
        On::All(all) => ("await", tasks(all, true)),
        On::Any(any) => ("await", tasks(any, false)),
        On::Worker(tid) => ("run_in_executor", Wait::new(Nature::Completion, "future", [Party::Thread(*tid)])),
        On::Sleep(_) => return ("asyncio.sleep", None),
        On::Child(pid) => ("Process.wait", Wait::new(Nature::Completion, "child", [Party::Process(*pid)])),
        On::Other => ("await", signal(Nature::Signal)),
    };
    (noun, Some(Wait { has_timeout: task.has_timeout, ..wait }))
}
