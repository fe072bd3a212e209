//! Abseil's `Mutex`. A waiter sleeps on a word of its own, as it does for a condition, and the lock records no owner.

use facts::{Facts, Nature, Pose, Role, Wait, What};
use model::{Frame, Memory, Process, RuntimeRecord};
use rustc_hash::FxHashMap;

use crate::runtime::{Runtime, Target, actor_of, function, records};

const NAME: &str = "abseil";
/// A `ThreadIdentity` is so aligned. It begins with a `PerThreadSynch` of eight words, and then has the futex.
const ALIGNMENT: u64 = 256;
const FUTEX: u64 = 64;

pub struct Abseil;

impl Runtime for Abseil {
    fn read(&self, target: &Target, _: &mut Process) -> Option<RuntimeRecord> {
        // Thousands of threads may sleep on one futex of another kind.
        let mut known = FxHashMap::default();
        let mut is_lock = |futex| *known.entry(futex).or_insert_with(|| is_for_lock(target.memory, futex));
        let waiting = (target.futexes)().into_iter().filter(|&(_, futex)| is_lock(futex));
        let tids: Vec<u32> = waiting.map(|(tid, _)| tid).collect();
        RuntimeRecord::new(NAME, &tids, Vec::new()).filter(|_| !tids.is_empty())
    }

    fn explain(&self, facts: &mut Facts) {
        for (family, process) in facts.snapshot.processes.iter().enumerate() {
            for tid in records::<Vec<u32>>(process, NAME).into_iter().flat_map(|records| records.0) {
                let actor = actor_of(facts, family, tid).map(|id| &mut facts.actors[id]);
                if let Some(actor) = actor.filter(|actor| actor.pose == Pose::Parked) {
                    (actor.what, actor.pose) = (What::new("absl::Mutex", None), Pose::Other);
                    actor.wait = Some(Wait::new(Nature::Lock, "mutex", []));
                }
            }
        }
    }

    fn role(&self, _: &Process, frame: &Frame) -> Option<Role> {
        let name = function(frame);
        (name.starts_with("absl::") || name.starts_with("AbslInternal") || frame.module.starts_with("libabsl_"))
            .then_some(Role::Template)
    }
}

/// A waiting thread points to its `SynchWaitParams`: the mode, a condition, a timeout, the mutex of a `CondVar`, and
/// the thread again. A wait for the lock alone has neither of the two.
fn is_for_lock(memory: &dyn Memory, futex: u64) -> bool {
    let identity = futex.wrapping_sub(FUTEX);
    let is_plain = |parameters: u64| {
        let word = |index: u64| memory.u64(parameters.wrapping_add(8 * index));
        word(4) == Some(identity) && word(1) == Some(0) && word(3) == Some(0) && word(0) != Some(0)
    };
    let words = || memory.some_words(identity, FUTEX as usize / 8).into_iter();
    identity.is_multiple_of(ALIGNMENT) && words().filter(|&word| word > u32::MAX.into()).any(is_plain)
}
