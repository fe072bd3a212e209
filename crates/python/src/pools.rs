//! The executors of `concurrent.futures`, found through the frames of their own threads.

use model::python::{Pool, Worker};

use crate::code::Frame;
use crate::surveyor::Surveyor;

const THREADS: &str = "/concurrent/futures/thread.py";
const PROCESSES: &str = "/concurrent/futures/process.py";

impl Surveyor<'_> {
    pub fn pools(&self) -> Vec<Pool> {
        let mut queues = Vec::new();
        let mut pools = Vec::new();
        for (thread, frames) in self.stacks() {
            let Some(at) = frames.iter().position(|frame| frame.is(THREADS, "_worker")) else { continue };
            let Some(queue) = self.heap.variable(frames[at], "work_queue") else { continue };
            let index = queues.iter().position(|&known| known == queue).unwrap_or_else(|| {
                let name = self.thread_name(thread.state.ident).unwrap_or_default();
                let name = name.rsplit_once('_').map_or(&*name, |(prefix, _)| prefix).into();
                queues.push(queue);
                pools.push(Pool { name, queued: self.queued(queue), ..Pool::default() });
                pools.len() - 1
            });
            pools[index].workers.push(Worker { tid: thread.tid, busy: at > 0 });
        }
        pools.iter_mut().for_each(|pool| pool.workers.sort_by_key(|worker| worker.tid));
        pools.extend(self.stacks().filter_map(|(_, frames)| frames.iter().find_map(|frame| self.process_pool(frame))));
        pools
    }

    /// The work in a `queue.SimpleQueue`, whose structure is private to `_queuemodule.c`.
    fn queued(&self, queue: u64) -> Option<u64> {
        let heap = &self.heap;
        heap.is_named(queue, "_queue.SimpleQueue").then_some(())?;
        let mut items = if heap.layout.minor >= 13 {
            // A flag, then a ring: where to put, where to get, the items and their room. Taken items are null.
            heap.words(heap.body(queue, 3)?, heap.body(queue, 4)?)?
        } else {
            // A lock, a flag and a list. Taken items are None.
            heap.items(heap.body(queue, 2)?)?
        };
        // None also tells a worker to exit. Unlike a work item it may repeat, so with a long queue only repeats
        // need their type read.
        items.retain(|&item| item != 0);
        items.sort_unstable();
        let is_none = |same: &[u64]| (same.len() > 1 || items.len() < 256) && heap.is_named(same[0], "NoneType");
        Some(items.chunk_by(u64::eq).filter(|same| !is_none(same)).count() as u64)
    }

    fn process_pool(&self, frame: &Frame) -> Option<Pool> {
        let heap = &self.heap;
        let field = |name| match &*frame.code.function {
            "run" => heap.attribute(heap.variable(frame, "self")?, name),
            _ => heap.variable(frame, name),
        };
        (frame.is(PROCESSES, "run") || frame.is(PROCESSES, "_queue_management_worker")).then_some(())?;
        let mut processes: Vec<u32> =
            heap.entries(field("processes")?)?.iter().filter_map(|(pid, _)| heap.number(*pid)).collect();
        processes.sort_unstable();
        let unfinished = heap.body(field("pending_work_items")?, 0)?;
        let queued = Some(unfinished.saturating_sub(processes.len() as u64));
        Some(Pool { name: "ProcessPoolExecutor".into(), queued, workers: Vec::new(), processes })
    }

    /// The workers that are computing any of these futures.
    pub fn workers_running(&self, futures: &[u64]) -> Vec<u32> {
        self.running_futures().filter(|(_, future)| futures.contains(future)).map(|(tid, _)| tid).collect()
    }

    /// Each worker that is computing a future, with that future.
    pub fn running_futures(&self) -> impl Iterator<Item = (u32, u64)> {
        self.stacks().filter_map(|(thread, frames)| {
            let items = frames.iter().filter(|frame| frame.is(THREADS, "run"));
            let mut futures =
                items.filter_map(|frame| self.heap.attribute(self.heap.variable(frame, "self")?, "future"));
            Some((thread.tid, futures.next()?))
        })
    }
}
