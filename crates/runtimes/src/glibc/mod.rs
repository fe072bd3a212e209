//! The C library, glibc or musl, with the standard libraries of C++ and Rust that stand on it.

mod time;

use facts::{Actor, BySignal, Facts, Nature, Pose, Reach, Retries, Role, Wait, What};
use model::{Frame, Process, Via};

use crate::blocker;
use crate::runtime::{Runtime, function, starts_with_any};

const LIBRARIES: [&str; 7] = ["libc.so", "libc-", "libpthread", "ld-", "libstdc++", "libc++", "libgcc"];
/// Their code is also compiled into programs.
const FUNCTIONS: [&str; 9] = ["std::", "__", "core::", "<std::", "<core::", "pthread_", "futex_", "lll_", "sys::"];
const SOURCES: [&str; 2] = ["/usr/include/", "/rustc/"];

pub struct Glibc;

impl Runtime for Glibc {
    fn explain(&self, facts: &mut Facts) {
        facts.actors.iter_mut().for_each(explain);
    }

    fn role(&self, _: &Process, frame: &Frame) -> Option<Role> {
        let name = function(frame);
        match () {
            _ if frame.is_python() => None,
            _ if starts_with_any(&frame.module, &LIBRARIES) || model::gpu::starts_thread(frame) => Some(Role::Plumbing),
            _ if starts_with_any(name, &FUNCTIONS) => Some(Role::Template),
            _ => frame.file.as_ref().is_some_and(|file| starts_with_any(file, &SOURCES)).then_some(Role::Template),
        }
    }

    fn meaning(&self, location: &model::profile::Location) -> Option<facts::Meaning> {
        time::meaning(location)
    }
}

fn explain(actor: &mut Actor) {
    let Some(on) = blocker::of(actor.thread) else { return };
    let wait = |nature, via| Wait::new(nature, via, blocker::parties(on));
    // Each try with a timeout has a new deadline, which changes the stack.
    let lock =
        |via| (What::new(via, on.name.as_deref()), Wait { retries: Retries::OnTimeout, ..wait(Nature::Lock, via) });
    let (what, wait) = match on.via {
        Via::Mutex => lock("mutex"),
        Via::RwLock => lock("rwlock"),
        Via::Join => (What::new("join", None), wait(Nature::Completion, "join")),
        Via::Condition | Via::SharedCondition => {
            actor.pose = Pose::Parked;
            let (reach, by_signal) = match on.via {
                Via::Condition => (Reach::Process, BySignal::ThroughHandler),
                _ => (Reach::Job, BySignal::Maybe),
            };
            (What::new("condition or semaphore", None), Wait { reach, by_signal, ..wait(Nature::Signal, "condition") })
        }
        _ => return,
    };
    (actor.what, actor.wait) = (what, Some(wait));
}
