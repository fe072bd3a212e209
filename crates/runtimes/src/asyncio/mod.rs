//! asyncio and uvloop: tasks, and callbacks that block their loop.

mod evidence;
mod read;
mod tasks;

use evidence::RUNTIME;
use facts::{Actor, ByStack, Facts, Kind, Nature, Party, Resource, Wait, What};
use model::{Frame, Process, RuntimeRecord};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::runtime::{Runtime, Target, function, is_function, records};

pub struct Asyncio;

impl Runtime for Asyncio {
    fn read(&self, target: &Target, process: &mut Process) -> Option<RuntimeRecord> {
        RuntimeRecord::new(RUNTIME, &read::read(target.python?, process)?, Vec::new())
    }

    fn explain(&self, facts: &mut Facts) {
        let mut in_callback = ByStack::default();
        for actor in facts.actors.iter_mut().filter(|actor| actor.thread.python.is_some()) {
            actor.blocks_tasks_of = in_callback.get(actor.frames, || is_in_callback(actor.frames)).then_some(RUNTIME);
        }
        for (family, process) in facts.snapshot.processes.iter().enumerate() {
            match records(process, RUNTIME) {
                Some((last, first)) => tasks::add(facts, family, last, first),
                None => add_by_name(facts, family),
            }
        }
    }
}

fn is_in_callback(frames: &[Frame]) -> bool {
    let find = |file, name| frames.iter().position(|frame| is_function(frame, file, name));
    // A callback may run another loop, which is then the one that waits.
    let callback = find("/asyncio/events.py", "_run");
    let uvloop = frames.iter().position(|frame| frame.module.starts_with("loop.cpython-"));
    (callback.is_some() && callback < find("/asyncio/base_events.py", "_run_once"))
        || frames.iter().position(Frame::is_python).zip(uvloop).is_some_and(|(python, uvloop)| python < uvloop)
}

/// With very many tasks, or in an older snapshot, all that is known is the names of those that each awaits.
fn add_by_name(facts: &mut Facts, family: usize) {
    let process = &facts.snapshot.processes[family];
    let tasks = process.python.as_ref().map_or(&[][..], |python| &python.tasks);
    if tasks.is_empty() {
        return;
    }
    let runs_loop = |thread: &&model::Thread| thread.frames.iter().any(|frame| function(frame) == "run_forever");
    let Some(thread) = process.threads.iter().find(runs_loop).or(process.threads.first()) else { return };
    let mut bearers = FxHashMap::<&str, usize>::default();
    tasks.iter().for_each(|task| *bearers.entry(&task.name).or_default() += 1);
    let awaited: FxHashSet<_> = tasks.iter().flat_map(|task| &task.awaits).collect();
    let end_of = |name| Resource { host: &process.host, pid: Some(process.pid), kind: RUNTIME, name };

    let is_linked = |task: &&model::python::Task| !task.awaits.is_empty() && awaited.contains(&task.name);
    for task in tasks.iter().filter(is_linked).filter(|task| bearers[&*task.name] == 1) {
        let parties = task.awaits.iter().map(|name| Party::HolderOf(end_of(name)));
        facts.holds.push((end_of(&task.name), facts.actors.len()));
        facts.actors.push(Actor {
            kind: Kind::Task { scheduler: RUNTIME, name: &task.name, has_stayed: false },
            is_lead: false,
            frames: &task.frames,
            what: What::new("await", None),
            wait: Some(Wait { needs_all: true, ..Wait::new(Nature::Handover, "task", parties) }),
            ..Actor::thread(process, family, thread)
        });
    }
}
