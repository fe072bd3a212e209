//! CPython: the GIL, and the waits of its standard library. The crate `python` reads them.

mod frames;
mod ruts;
mod time;
mod wakers;

use facts::{Actor, BySignal, Facts, Nature, Party, Reach, Resource, Retries, Role, Sampled, Wait, What};
use model::profile::Location;
use model::python::{Awaited, Gil, Owner, PythonWait};
use model::{Frame, Process, RuntimeRecord, Via};

use crate::blocker;
use crate::runtime::{Runtime, Target, is_function};

const READ_WHILE_WAITING: &str = "use communicate() in place of wait(), so that the child's pipes are served meanwhile";

const RELEASE_RESPONSES: &str =
    "each response keeps its connection until it is read to the end or closed: close it, or use it in a with block";

pub struct CPython;

impl Runtime for CPython {
    fn read(&self, target: &Target, process: &mut Process) -> Option<RuntimeRecord> {
        wakers::read(target.python.filter(|_| target.is_repeated)?, process)
    }

    fn explain(&self, facts: &mut Facts) {
        for (id, actor) in facts.actors.iter_mut().enumerate() {
            let Some(python) = &actor.thread.python else { continue };
            // Subinterpreters can have a GIL each, so there may be several holders.
            let gil = Resource { host: &actor.process.host, pid: Some(actor.process.pid), kind: "gil", name: "" };
            if python.gil == Some(Gil::Holds) {
                facts.holds.push((gil, id));
            }
            if python.gil == Some(Gil::Waits) {
                let wait = Wait::new(Nature::Lock, "gil", [Party::HolderOf(gil)]);
                actor.wait = Some(Wait { reach: Reach::Anyone, retries: Retries::Forever, ..wait });
                actor.what = What::new("the GIL", None);
            } else if let Some(wait) = &python.wait {
                explain(actor, wait);
            } else if let Some(rut) = ruts::find(actor.thread) {
                actor.trouble_mut().rut = Some(rut);
            } else if actor.wait.as_ref().is_some_and(|wait| wait.via == "child")
                && actor.frames.iter().any(|it| is_function(it, "/subprocess.py", "wait"))
            {
                actor.trouble_mut().cycle_cure = Some(READ_WHILE_WAITING);
            }
        }
        wakers::explain(facts);
    }

    fn role(&self, process: &Process, frame: &Frame) -> Option<Role> {
        frames::role(process, frame)
    }

    fn sampled(&self, location: &Location) -> Option<Sampled> {
        frames::sampled(location)
    }

    fn meaning(&self, location: &Location) -> Option<facts::Meaning> {
        time::meaning(location)
    }
}

fn explain<'a>(actor: &mut Actor<'a>, wait: &'a PythonWait) {
    actor.what = What::new(wait.on.label(), wait.name.as_deref().filter(|_| wait.on != Awaited::Batch));
    // A queue between processes is a pipe or a shared semaphore, which says more.
    let says_more = wait.owner.is_none() && blocker::of(actor.thread).is_some_and(|on| on.via != Via::Condition);
    if says_more || actor.thread.wait.is_none() {
        return;
    }
    let (nature, via) = match wait.on {
        Awaited::Lock => (Nature::Latch, "lock"),
        Awaited::RLock => (Nature::Lock, "rlock"),
        Awaited::Import => (Nature::Lock, "import"),
        Awaited::Thread => (Nature::Completion, "join"),
        Awaited::Future | Awaited::QueuedFuture | Awaited::Futures => (Nature::Completion, "future"),
        Awaited::PoolResult => (Nature::Handover, "future"),
        Awaited::Batch => (Nature::Delivery, "dataloader"),
        Awaited::QueueJoin | Awaited::QueuePut | Awaited::Barrier => (Nature::Handover, "condition"),
        Awaited::Condition | Awaited::Event | Awaited::Semaphore | Awaited::QueueGet => (Nature::Signal, "condition"),
    };
    let owner = wait.owner.map(|owner| match owner {
        Owner::Thread(tid) => Party::Thread(tid),
        Owner::Process(pid) => Party::Process(pid),
        Owner::Exited => Party::Gone(None),
    });
    let retries = match wait.on {
        Awaited::Batch => Retries::Freely,
        Awaited::Lock | Awaited::RLock if owner.is_some() => Retries::OnTimeout,
        _ => Retries::Never,
    };
    if actor.frames.iter().any(|frame| is_function(frame, "/urllib3/connectionpool.py", "_get_conn")) {
        actor.trouble_mut().cure = Some(RELEASE_RESPONSES);
    }
    // An Event that has no name is how a program rests until it is killed.
    let by_signal =
        if wait.on == Awaited::Event && wait.name.is_none() { BySignal::Maybe } else { BySignal::ThroughHandler };
    actor.wait = Some(Wait { retries, by_signal, is_inferred: wait.inferred, ..Wait::new(nature, via, owner) });
}
