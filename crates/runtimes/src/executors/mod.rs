//! The executors of `concurrent.futures`.

use facts::{Facts, Party, Pool, Resource};
use model::python::Awaited;
use rustc_hash::FxHashMap;

use crate::runtime::Runtime;

pub struct Executors;

impl Runtime for Executors {
    fn explain(&self, facts: &mut Facts) {
        for (process, family) in facts.snapshot.processes.iter().zip(&facts.families) {
            let Some(python) = process.python.as_ref().filter(|python| !python.pools.is_empty()) else { continue };
            let by_tid: FxHashMap<_, _> = process.threads.iter().map(|it| it.tid).zip(family.threads.clone()).collect();
            // A future does not say which pool has it, so any worker of a pool with a queue may be in its way.
            let turn = Resource { host: &process.host, pid: Some(process.pid), kind: "worker", name: "" };
            for pool in python.pools.iter().filter(|pool| pool.queued != Some(0)) {
                let workers = || pool.workers.iter().filter_map(|worker| Some((*by_tid.get(&worker.tid)?, worker.busy)));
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
                let is_queued = awaited.is_some_and(|it| it.on == Awaited::QueuedFuture && it.owner.is_none());
                if let Some(wait) = actor.wait.as_mut().filter(|wait| is_queued && wait.via == "future") {
                    (wait.parties, wait.is_inferred) = (vec![Party::HolderOf(turn)], true);
                }
            }
        }
    }
}
