//! Waits on an object that no thread which can still move has a way to get at.

use facts::{BySignal, Facts, Reach, Role};
use model::python::{Awaited, PythonWait};
use model::{Process, RuntimeRecord};
use python::{Frame, Surveyor};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::runtime::{actor_of, records, starts_with_any};

const NAME: &str = "cpython";
/// The standard library's own extensions, and what they call, in which a thread can rest.
const PLAIN_MODULES: [&str; 7] =
    ["select.", "_socket.", "_ssl.", "_queue.", "_multiprocessing.", "libssl", "libcrypto"];

#[derive(Serialize, Deserialize)]
struct Evidence {
    /// The threads that wait without end, on anything.
    resting: Vec<u32>,
    /// Those among them that wait on an object which neither another thread nor a signal handler can reach.
    unreached: Vec<u32>,
}

fn is_without_end(python: &Surveyor, frames: &[&Frame]) -> bool {
    let is_none = |frame: &Frame| python.heap.variable(frame, "timeout").is_some_and(|it| python.heap.is_none(it));
    frames.first().is_some_and(|frame| frame.code.file.ends_with("/threading.py"))
        && frames.iter().take(2).any(|frame| frame.code.file.ends_with("/threading.py") && is_none(frame))
}

/// An Event is left out: a main thread often rests on one while the others do the work.
fn is_on_resource(wait: &PythonWait) -> bool {
    use Awaited::*;
    matches!(wait.on, Condition | Semaphore | Barrier | QueueGet | QueuePut | QueueJoin)
}

pub fn read(python: &Surveyor, process: &Process) -> Option<RuntimeRecord> {
    let waits = process.threads.iter().filter_map(|it| Some((it.tid, it.python.as_ref()?.wait.as_ref()?)));
    let waits: FxHashMap<_, _> = waits.collect();
    // Unless the main thread is held up, those that wait are waiting for work.
    waits.get(&process.pid).filter(|main| main.on != Awaited::Event)?;
    let (resting, moving): (Vec<_>, Vec<_>) =
        python.stacks().partition(|(thread, frames)| waits.contains_key(&thread.tid) && is_without_end(python, frames));
    let resting: Vec<_> = resting.iter().map(|(thread, _)| thread.tid).collect();
    let object = |tid: &u32| waits.get(tid).filter(|wait| is_on_resource(wait))?.object;
    let mut wanted: FxHashSet<_> = resting.iter().filter_map(object).collect();
    let is_read = |(_, frames): &(_, &[&Frame])| !frames.is_empty();
    (!wanted.is_empty() && resting.contains(&process.pid) && moving.iter().all(is_read)).then_some(())?;

    let mut reach = python::Reach::new(python, true);
    python.signal_handlers()?.iter().for_each(|handler| reach.add(handler.1));
    moving.iter().flat_map(|(_, frames)| *frames).for_each(|frame| reach.add_frame(frame));
    while let Some(object) = reach.next().filter(|_| reach.is_whole && !wanted.is_empty()) {
        wanted.remove(&object);
    }
    let is_unreached = |tid: &u32| reach.is_whole && object(tid).is_some_and(|object| wanted.contains(&object));
    let unreached = resting.iter().copied().filter(is_unreached).collect();
    RuntimeRecord::new(NAME, &Evidence { resting, unreached }, Vec::new())
}

pub fn explain(facts: &mut Facts) {
    for (family, process) in facts.snapshot.processes.iter().enumerate() {
        let Some((Evidence { resting, unreached }, _)) = records(process, NAME) else { continue };
        let resting = FxHashSet::from_iter(resting);
        // Foreign code may call back into Python with references that it keeps to itself.
        let is_few = |&id: &usize| {
            let actor = &facts.actors[id];
            let is_foreign = |(frame, role): (&model::Frame, &Role)| {
                let is_interpreters = process.python.as_ref().is_some_and(|python| python.module == frame.module);
                !frame.is_python()
                    && *role == Role::Own
                    && !is_interpreters
                    && !starts_with_any(&frame.module, &PLAIN_MODULES)
            };
            resting.contains(&actor.thread.tid)
                || actor.thread.python.is_none()
                || actor.frames.iter().zip(&*facts.roles.of(process, actor.frames)).any(is_foreign)
        };
        facts.families[family].few = facts.families[family].threads.clone().filter(is_few).collect();
        for tid in unreached {
            let wait = actor_of(facts, family, tid).and_then(|id| facts.actors[id].wait.as_mut());
            if let Some(wait) = wait.filter(|wait| wait.via == "condition" && wait.reach == Reach::Process) {
                (wait.reach, wait.by_signal) = (Reach::Few, BySignal::Never);
            }
        }
    }
}
