//! Reading `Pool` and `ProcessPoolExecutor`, through the frames of their own threads and of their workers.

use model::python::{Awaited, PythonWait};
use python::{Frame, Surveyor};

use super::evidence::{On, Pool, Worker};
use super::read_locks::{QUEUES, Semaphores};

pub const POOL: &str = "/multiprocessing/pool.py";
pub const EXECUTOR: &str = "/concurrent/futures/process.py";
const MOST_JOBS: usize = 4096;

pub struct Pools<'a> {
    python: &'a Surveyor<'a>,
    semaphores: &'a Semaphores<'a>,
    /// Each with the dictionary of its unfinished jobs.
    pub found: Vec<(Pool, u64)>,
}

impl<'a> Pools<'a> {
    pub fn read(python: &'a Surveyor, semaphores: &'a Semaphores) -> Self {
        let mut pools = Self { python, semaphores, found: Vec::new() };
        let frames = python.stacks().flat_map(|(thread, frames)| frames.iter().map(|frame| (thread.tid, *frame)));
        pools.found =
            frames.filter_map(|(tid, frame)| pools.pool(frame).or_else(|| pools.executor(tid, frame))).collect();
        pools
    }

    /// A queue between threads has no lock of this kind, and is the same object for all.
    fn key(&self, queue: u64) -> u64 {
        self.semaphores.inode_at(queue, "_rlock").unwrap_or(queue)
    }

    fn pool(&self, frame: &Frame) -> Option<(Pool, u64)> {
        let heap = &self.python.heap;
        let cache = heap.variable(Some(frame).filter(|frame| frame.is(POOL, "_handle_workers"))?, "cache")?;
        let mut pool = Pool {
            key: self.key(heap.variable(frame, "inqueue")?),
            pids: heap
                .items(heap.variable(frame, "pool")?)?
                .iter()
                .filter_map(|&it| heap.number_at(it, "_popen.pid"))
                .collect(),
            helpers: Vec::new(),
            busy_helpers: Vec::new(),
            lacks_collector: true,
            keeps_workers: heap.is_none(heap.variable(frame, "maxtasksperchild")?),
        };
        for (thread, frames) in self.python.stacks() {
            let is_helper = |it: &&Frame| it.code.file.ends_with(POOL) && it.code.function.starts_with("_handle_");
            let Some(at) =
                frames.iter().position(is_helper).filter(|&at| heap.variable(frames[at], "cache") == Some(cache))
            else {
                continue;
            };
            pool.lacks_collector &= !frames[at].is(POOL, "_handle_results");
            pool.helpers.push(thread.tid);
            pool.busy_helpers.extend(frames[..at].iter().any(|it| !it.is_standard_library()).then_some(thread.tid));
        }
        Some((pool, cache))
    }

    fn executor(&self, tid: u32, frame: &Frame) -> Option<(Pool, u64)> {
        let heap = &self.python.heap;
        let field = |name| match () {
            _ if frame.is(EXECUTOR, "run") => heap.attribute(heap.variable(frame, "self")?, name),
            _ => heap.variable(Some(frame).filter(|frame| frame.is(EXECUTOR, "_queue_management_worker"))?, name),
        };
        let pool = Pool {
            key: self.key(field("call_queue")?),
            pids: heap.entries(field("processes")?)?.iter().filter_map(|(pid, _)| heap.number(*pid)).collect(),
            helpers: vec![tid],
            busy_helpers: Vec::new(),
            lacks_collector: false,
            // It ends all its work when a worker dies, so a new worker is no sign of a loss.
            keeps_workers: false,
        };
        Some((pool, field("pending_work_items")?))
    }

    pub fn worker(&self, tid: u32, frames: &[&Frame]) -> Option<Worker> {
        let heap = &self.python.heap;
        let at = frames.iter().position(|it| it.is(POOL, "worker") || it.is(EXECUTOR, "_process_worker"))?;
        let variable = |name| heap.variable(frames[at], name);
        if frames[at].is(POOL, "worker") {
            let job = variable("job").and_then(|job| heap.number(job));
            // It counts its tasks from when its initializer has returned.
            let is_idle = job.is_none() && variable("completed").is_some();
            let part = variable("i").and_then(|part| heap.number(part)).filter(|_| job.is_some());
            return Some(Worker { tid, pool: self.key(variable("inqueue")?), job, part, is_idle });
        }
        let is_idle = frames[..at].last().is_some_and(|callee| callee.is(QUEUES, "get"));
        let job = variable("call_item").and_then(|item| heap.number_at(item, "work_id")).filter(|_| !is_idle);
        Some(Worker { tid, pool: self.key(variable("call_queue")?), job, part: None, is_idle })
    }

    /// The results that a thread waits for.
    pub fn wait(&self, frames: &[&Frame], wait: &PythonWait) -> Option<On> {
        let heap = &self.python.heap;
        let library = || frames.iter().take_while(|frame| frame.is_standard_library());
        let own = |frame: &Frame, path| heap.attribute(heap.variable(frame, "self")?, path);
        let ends = library().find_map(|frame| match () {
            _ if frame.is(POOL, "join") => own(frame, "_cache"),
            _ if frame.is(EXECUTOR, "shutdown") => own(frame, "_pending_work_items"),
            _ => None,
        });
        let futures =
            wait.object.map(|object| heap.members(object).unwrap_or_else(|| vec![object])).unwrap_or_default();
        let futures = rustc_hash::FxHashSet::from_iter(futures);
        self.found.iter().find_map(|(pool, unfinished)| {
            let is_awaited = |&(_, item): &(u64, u64)| match wait.on {
                Awaited::PoolResult => Some(item) == wait.object,
                Awaited::Thread => ends == Some(*unfinished),
                _ => heap.attribute(item, "future").is_some_and(|future| futures.contains(&future)),
            };
            let jobs = heap.entries(*unfinished)?.into_iter().take(MOST_JOBS).filter(is_awaited);
            let jobs: Vec<_> = jobs.filter_map(|(job, _)| heap.number(job)).collect();
            (!jobs.is_empty()).then_some(On::Results { pool: pool.key, jobs })
        })
    }
}
