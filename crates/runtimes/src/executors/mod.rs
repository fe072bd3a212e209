//! The executors of `concurrent.futures`.

use facts::{Facts, Party, Pool, Resource};
use model::python::Awaited;
use model::{Process, RuntimeRecord};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::runtime::{Runtime, Target, actor_of, records};

const NAME: &str = "executors";
const OWN_POOL: &str =
    "a task must not wait for work on its own pool: give that work a second pool, or call it directly";

#[derive(Serialize, Deserialize)]
struct Evidence {
    /// Each thread that waits for several futures, and the threads that compute them.
    waits: Vec<(u32, Vec<u32>)>,
    /// Each busy worker, with its future.
    running: Vec<(u32, u64)>,
}

pub struct Executors;

impl Runtime for Executors {
    fn read(&self, target: &Target, process: &mut Process) -> Option<RuntimeRecord> {
        let workers = |thread: &model::Thread| {
            let (python, wait) = (target.python?, thread.python.as_ref()?.wait.as_ref()?);
            let futures = python.heap.members(wait.object.filter(|_| wait.on == Awaited::Futures)?)?;
            Some((thread.tid, python.workers_running(&futures)))
        };
        process.python.as_ref().filter(|python| python.pools.iter().any(|pool| !pool.workers.is_empty()))?;
        let (waits, running) =
            (process.threads.iter().filter_map(workers).collect(), target.python?.running_futures().collect());
        RuntimeRecord::new(NAME, &Evidence { waits, running }, Vec::new())
    }

    fn explain(&self, facts: &mut Facts) {
        for (family, process) in facts.snapshot.processes.iter().enumerate() {
            let Some((last, first)) = records::<Evidence>(process, NAME) else { continue };
            facts.families[family].have_tasks_moved |= first.is_some_and(|first| first.running != last.running);
            for (tid, workers) in last.waits {
                let wait = actor_of(facts, family, tid).and_then(|id| facts.actors[id].wait.as_mut());
                if let Some(wait) = wait.filter(|wait| wait.via == "future") {
                    wait.parties = workers.into_iter().map(Party::Thread).collect();
                }
            }
        }
        for (process, family) in facts.snapshot.processes.iter().zip(&facts.families) {
            let Some(python) = process.python.as_ref().filter(|python| !python.pools.is_empty()) else { continue };
            let by_tid: FxHashMap<_, _> = process.threads.iter().map(|it| it.tid).zip(family.threads.clone()).collect();
            // A future does not say which pool has it, so any worker of a pool with a queue may be in its way.
            let turn = Resource { host: &process.host, pid: Some(process.pid), kind: "worker", name: "" };
            for pool in python.pools.iter().filter(|pool| pool.queued != Some(0)) {
                let workers =
                    || pool.workers.iter().filter_map(|worker| Some((*by_tid.get(&worker.tid)?, worker.busy)));
                facts.holds.extend(workers().filter(|worker| worker.1).map(|worker| (turn, worker.0)));
                facts.pools.push(Pool {
                    name: &pool.name,
                    queued: pool.queued.unwrap_or(0),
                    workers: workers().map(|worker| worker.0).collect(),
                    is_any_busy: pool.workers.iter().any(|worker| worker.busy),
                });
            }
            for actor in &mut facts.actors[family.threads.clone()] {
                let awaited = actor.thread.python.as_ref().and_then(|python| python.wait.as_ref());
                let is_queued = awaited.is_some_and(|it| matches!(it.on, Awaited::QueuedFuture | Awaited::Futures));
                if let Some(wait) =
                    actor.wait.as_mut().filter(|wait| is_queued && wait.via == "future" && wait.parties.is_empty())
                {
                    (wait.parties, wait.is_inferred) = (vec![Party::HolderOf(turn)], true);
                    actor.trouble_mut().cycle_cure = Some(OWN_POOL);
                }
            }
        }
    }
}
