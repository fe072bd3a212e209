//! JAX's processes. It records no operations, so those that wait are taken to wait for those that do not.

use facts::{Actor, Facts, Id, Nature, Party, Purpose, Retries, Role, Trap, Wait, What};
use model::{Frame, Process, RuntimeRecord};
use serde::{Deserialize, Serialize};

use crate::runtime::{Runtime, Target, function, is_function, native_part, records};

const NAME: &str = "jax";
const DISTRIBUTED: &str = "/jax/_src/distributed.py";
const JOINING: &str = "jax.distributed.initialize";
const CURE: &str = "every process must call jax.distributed.initialize with the same address and count: look at the logs of those that have not";

#[derive(Serialize, Deserialize)]
struct Evidence {
    size: u32,
}

pub struct Jax;

impl Runtime for Jax {
    fn read(&self, target: &Target, _: &mut Process) -> Option<RuntimeRecord> {
        let python = target.python?;
        let size = python.heap.number_at(python.module("jax._src.distributed")?, "global_state.num_processes")?;
        RuntimeRecord::new(NAME, &Evidence { size }, Vec::new()).filter(|_| size > 1)
    }

    fn explain(&self, facts: &mut Facts) {
        let processes = &facts.snapshot.processes;
        let members =
            processes.iter().enumerate().filter_map(|(at, it)| Some((at, records::<Evidence>(it, NAME)?.0.size)));
        let members: Vec<_> = members.collect();
        let mut waiting = Vec::<(Id, u32, &str)>::new();
        for &(family, size) in &members {
            let threads = facts.families[family].threads.clone();
            let actors = &mut facts.actors[threads.clone()];
            let is_own = |actor: &&mut Actor| actor.thread.python.is_none() && actor.frames.iter().any(is_xlas);
            actors.iter_mut().filter(is_own).for_each(|actor| actor.purpose = Purpose::Helper);
            let is_computing = actors.iter().any(|actor| actor.thread.state == 'R');
            waiting.extend(
                actors.first().and_then(|main| call(main, is_computing)).map(|call| (threads.start, size, call)),
            );
        }
        let Some(&(first, ..)) = waiting.first() else { return };
        // One that has not called `initialize` is known only by having been started in the same way.
        let model = facts.actors[first].process;
        let is_alike = |it: &Process| {
            it.python.is_some() && (it.parent, it.command.get(..2)) == (model.parent, model.command.get(..2))
        };
        let waits: rustc_hash::FxHashSet<_> = waiting.iter().map(|it| facts.actors[it.0].family).collect();
        let is_peer = |at: &usize| members.binary_search_by_key(at, |it| it.0).is_ok() || is_alike(&processes[*at]);
        let absent = (0..processes.len()).filter(|at| !waits.contains(at)).filter(is_peer);
        let absent = absent.map(|at| facts.families[at].threads.clone()).filter_map(|mut threads| threads.next());
        let absent: Vec<_> = absent.take(16).map(Party::Actor).collect();
        for &(id, size, call) in &waiting {
            let (actor, arrived) = (&mut facts.actors[id], waiting.len() as u32);
            actor.what = What::new(call, None);
            if absent.is_empty() && arrived >= size {
                continue;
            } else if absent.is_empty() {
                let trouble = actor.trouble_mut();
                (trouble.trap, trouble.cure) =
                    (Some(Trap::PeersMissing { arrived, size }), (call == JOINING).then_some(CURE));
            }
            let wait = Wait::new(Nature::Delivery, "collective", absent.clone());
            actor.wait = Some(Wait { retries: Retries::Freely, is_inferred: true, ..wait });
        }
    }

    fn role(&self, _: &Process, frame: &Frame) -> Option<Role> {
        is_xlas(frame).then_some(Role::Plumbing)
    }
}

fn is_xlas(frame: &Frame) -> bool {
    ["libjax_common", "_jax.", "xla_extension"].iter().any(|name| frame.module.starts_with(name))
}

fn call<'a>(main: &Actor<'a>, is_computing: bool) -> Option<&'a str> {
    native_part(main.frames).iter().find(|frame| is_xlas(frame)).filter(|_| main.thread.wait.is_some())?;
    let is_shared =
        |frame: &&Frame| frame.file.as_ref().is_some_and(|file| file.ends_with("/jax/experimental/multihost_utils.py"));
    match () {
        _ if main.frames.iter().any(|frame| is_function(frame, DISTRIBUTED, "initialize")) => Some(JOINING),
        _ if is_computing => None,
        _ => Some(main.frames.iter().rfind(is_shared).map_or("a JAX computation", function)),
    }
}
