//! `fork` copies one thread. The child still has its parent's pools and locks, and none of the threads behind them.

use facts::{Actor, Facts, Id, Nature, Party, Purpose, Reach, Role, Trap};
use model::{Frame, Process};

use crate::kin::Kin;
use crate::runtime::{Runtime, function, native_part, starts_with_any};

const PYTHON_CURE: &str = "start processes with the spawn or forkserver method, as multiprocessing.get_context(\"spawn\") does, or fork before any thread exists";
const NATIVE_CURE: &str = "fork before any thread exists, or call exec in the child, as posix_spawn does";
/// A thread that rests in one of these waits for its pool.
const POOL_LIBRARIES: [&str; 2] = ["libgomp", "libopenblas"];
const POOL_FUNCTIONS: [&str; 4] = ["GOMP_", "gomp_", "rayon_core::", "<rayon_core::"];

pub struct Fork;

impl Runtime for Fork {
    fn explain(&self, facts: &mut Facts) {
        let kin = std::cell::LazyCell::new(|| Kin::new(facts.snapshot));
        for (family, process) in facts.snapshot.processes.iter().enumerate().filter(|(_, process)| process.is_forked) {
            let cure = if process.python.is_some() { PYTHON_CURE } else { NATIVE_CURE };
            for id in facts.families[family].threads.clone() {
                let actor = &facts.actors[id];
                let is_ownerless = |wait: &facts::Wait| {
                    matches!(wait.reach, Reach::Process | Reach::Few)
                        && wait.parties.iter().all(|party| matches!(party, Party::HolderOf(it) if it.pid.is_some()))
                };
                let spins = actor.thread.track.as_ref().is_some_and(|track| track.spins);
                if actor.wait.as_ref().is_some_and(|wait| matches!(wait.parties[..], [Party::Gone(_)])) {
                    facts.actors[id].trouble_mut().cure.get_or_insert(cure);
                } else if actor.is_main()
                    && actor.trouble().trap.is_none()
                    && (actor.wait.as_ref().is_some_and(is_ownerless) || spins)
                    && let Some(trap) = trap(facts, id, kin.parent(family))
                {
                    let trouble = facts.actors[id].trouble_mut();
                    (trouble.trap, trouble.cure) = (Some(trap), Some(cure));
                }
            }
        }
    }
}

/// The innermost native frames of the code that waits, as opposed to the means by which it does.
fn callers<'a>(facts: &Facts, actor: &Actor<'a>) -> Vec<&'a Frame> {
    let roles = facts.roles.of(actor.process, actor.frames);
    let own =
        native_part(actor.frames).iter().zip(&*roles).filter(|(_, role)| matches!(role, Role::Own | Role::Template));
    own.map(|(frame, _)| frame).collect()
}

fn runs_in(process: &Process, module: &str) -> bool {
    let mut others = process.threads.iter().filter(|thread| thread.tid != process.pid);
    others.any(|thread| thread.frames.iter().any(|frame| *frame.module == *module))
}

fn trap<'a>(facts: &Facts<'a>, id: Id, parent: Option<usize>) -> Option<Trap<'a>> {
    let (actor, parent) = (&facts.actors[id], parent.map(|at| (&facts.snapshot.processes[at], &facts.families[at])));
    let is_pythons = actor.thread.python.as_ref().is_some_and(|python| python.wait.is_some());
    let callers = callers(facts, actor);
    let Some(module) = callers.first().map(|frame| &*frame.module).filter(|_| !is_pythons) else {
        // Ids are handed out in order, so these threads were there at the fork.
        let was_left = |it: &Actor| {
            !it.is_main()
                && it.thread.tid < actor.process.pid
                && it.thread.python.is_some()
                && it.purpose == Purpose::Program
        };
        let is_for_thread = actor.wait.as_ref().is_some_and(|wait| wait.nature != Nature::Signal || is_pythons);
        let has_lost = facts.actors[parent?.1.threads.clone()].iter().any(was_left);
        return (is_for_thread && has_lost).then_some(Trap::LeftByFork { library: None, is_sure: false });
    };
    let is_in_pool = starts_with_any(module, &POOL_LIBRARIES)
        || callers.iter().take(8).any(|frame| starts_with_any(function(frame), &POOL_FUNCTIONS));
    let has_lost = parent.is_some_and(|(parent, _)| runs_in(parent, module));
    let is_extension = actor.thread.python.is_some();
    let library = Some(module).filter(|module| module.contains(".so"));
    ((is_in_pool || has_lost) && !runs_in(actor.process, module))
        .then_some(Trap::LeftByFork { library, is_sure: is_in_pool || is_extension })
}
