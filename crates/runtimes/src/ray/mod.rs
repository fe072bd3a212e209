//! Ray. Which task a `ray.get` waits for is kept in its C++ core and is not read, so any busy worker may owe it.

use facts::{Actor, Facts, Nature, Party, Purpose, Retries, Role, Trap, Wait, What};
use model::python::is_standard_library;
use model::{Frame, Process};

use crate::runtime::{Runtime, is_function};

const WORKER: &str = "/ray/_private/worker.py";
const CORE: &str = "_raylet.";
const NODE: &str = "raylet";
const HEAD: &str = "gcs_server";
const CURE: &str =
    "`ray status` lists what is demanded and cannot be had: ask for fewer resources, or free those that actors hold";

pub struct Ray;

impl Runtime for Ray {
    fn explain(&self, facts: &mut Facts) {
        let processes = &facts.snapshot.processes;
        let mut in_core = facts::ByStack::default();
        let mut has_core = |process: &Process| {
            let mut stacks = process.threads.iter().filter(|_| process.python.is_some()).map(|it| &it.frames);
            stacks.any(|stack| *in_core.get(stack, || stack.iter().any(|frame| frame.module.starts_with(CORE))))
        };
        let [has_node, has_head] = [NODE, HEAD].map(|name| processes.iter().any(|process| process.name == name));
        let (mut busy, mut waiters) = (Vec::new(), Vec::new());
        for (process, family) in processes.iter().zip(&facts.families) {
            let Some(main) = process.threads.first() else { continue };
            let is_worker = main.frames.iter().any(|frame| is_function(frame, WORKER, "main_loop"));
            let script = main.frames.iter().rfind(|frame| frame.is_python() && !is_pythons(frame));
            let is_daemon =
                [NODE, HEAD].contains(&&*process.name) || (has_node && !is_worker && script.is_some_and(is_daemons));
            if !is_daemon && !has_core(process) {
                continue;
            }
            let mut tasks = process.python.iter().flat_map(|python| &python.tasks);
            busy.extend(
                (is_worker && tasks.any(|task| task.frames.iter().any(is_programs)))
                    .then_some(Party::Process(process.pid)),
            );
            for id in family.threads.clone() {
                let actor = &mut facts.actors[id];
                let innermost = actor.frames.iter().find(|frame| frame.is_python());
                let is_at_work = match actor.is_main() {
                    true => !innermost.is_some_and(|frame| is_function(frame, WORKER, "main_loop")),
                    false => actor.frames.iter().any(is_programs),
                };
                if is_daemon
                    || (!is_at_work && actor.frames.iter().any(|it| it.module.starts_with(CORE) || is_rays(it)))
                {
                    actor.purpose = Purpose::Housekeeping;
                } else if is_at_work {
                    busy.extend(is_worker.then_some(Party::Actor(id)));
                    waiters.extend(call(innermost).filter(|_| actor.thread.wait.is_some()).map(|call| (id, call)));
                }
            }
        }
        for (id, call) in waiters {
            let others = busy.iter().copied().filter(|party| *party != Party::Actor(id));
            explain(&mut facts.actors[id], call, others.collect(), has_node, has_head);
        }
    }

    fn role(&self, _: &Process, frame: &Frame) -> Option<Role> {
        frame.module.starts_with(CORE).then_some(Role::Plumbing)
    }
}

fn is_pythons(frame: &Frame) -> bool {
    frame.file.as_deref().is_some_and(is_standard_library)
}

fn is_rays(frame: &Frame) -> bool {
    frame.is_python() && frame.file.as_ref().is_some_and(|file| file.contains("-packages/ray/"))
}

/// The dashboard, the agents and the monitors. A worker that is starting is none.
fn is_daemons(script: &Frame) -> bool {
    is_rays(script) && !script.file.as_ref().is_some_and(|file| file.contains("/workers/"))
}

fn is_programs(frame: &Frame) -> bool {
    frame.is_python() && !is_rays(frame) && !is_pythons(frame)
}

fn call(innermost: Option<&Frame>) -> Option<&'static str> {
    let calls = [("get_objects", "ray.get"), ("wait", "ray.wait")];
    calls.into_iter().find(|(name, _)| innermost.is_some_and(|it| is_function(it, WORKER, name))).map(|call| call.1)
}

fn explain<'a>(actor: &mut Actor<'a>, call: &'static str, busy: Vec<Party<'a>>, has_node: bool, has_head: bool) {
    actor.what = What::new(call, None);
    if busy.is_empty() {
        let trouble = actor.trouble_mut();
        (trouble.trap, trouble.cure) = (Some(Trap::Unscheduled { is_sure: has_node && has_head }), Some(CURE));
    }
    // It wakes every second to look for signals.
    actor.wait =
        Some(Wait { retries: Retries::Forever, is_inferred: true, ..Wait::new(Nature::Reply, "future", busy) });
}
