//! Reading what each task awaits and holds, and which threads wait for a loop.

use std::hash::BuildHasher;

use model::Process;
use model::python::Awaited;
use python::{Frame, Heap, Names, Surveyor, SuspendedTask};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::evidence::{Evidence, On, Submission, Task};
use crate::runtime::plain;

/// Of more, only the tasks that await each other are followed.
const MOST_TASKS: usize = 10_000;
const LOCKS: &str = "/asyncio/locks.py";
const QUEUES: &str = "/asyncio/queues.py";
const TASKS: &str = "/asyncio/tasks.py";
/// How many context managers that are generators may lie around a lock.
const MOST_NESTED: usize = 3;

struct Reader<'a> {
    python: &'a Surveyor<'a>,
    heap: &'a Heap<'a>,
    names: Names,
    known_names: FxHashMap<(u32, u64), Option<String>>,
    unfinished: FxHashSet<u64>,
    /// By the future of asyncio that stands for each one's work.
    workers: FxHashMap<u64, u32>,
}

pub fn read(python: &Surveyor, process: &Process) -> Option<Evidence<String>> {
    let (heap, mut names) = (&python.heap, Names::default());
    let tasks = python.suspended_tasks(MOST_TASKS, &mut names)?;
    let in_frames = |places: &[(&str, &str, &str)]| -> Vec<u64> {
        let frames = python.stacks().flat_map(|(_, frames)| frames);
        let variable = |frame: &&Frame| heap.variable(frame, places.iter().find(|it| frame.is(it.0, it.1))?.2);
        frames.filter_map(variable).collect()
    };
    let running = in_frames(&[("/asyncio/base_events.py", "run_forever", "self")]);
    let of_runners =
        in_frames(&[("/asyncio/runners.py", "run", "self")]).into_iter().filter_map(|it| heap.attribute(it, "_loop"));
    let loops: FxHashSet<_> = tasks.iter().map(|task| task.event_loop).chain(running).chain(of_runners).collect();
    (!loops.is_empty()).then_some(())?;
    let loops: FxHashMap<_, _> = loops.into_iter().filter_map(|it| Some((it, thread_of(python, it)?))).collect();
    let mains = in_frames(&[
        ("/asyncio/base_events.py", "run_until_complete", "future"),
        ("/asyncio/runners.py", "run", "task"),
    ]);

    let workers =
        python.running_futures().flat_map(|(tid, it)| chained(heap, it).into_iter().map(move |other| (other, tid)));
    let unfinished = tasks.iter().map(|task| task.object).collect();
    let mut reader =
        Reader { python, heap, names, unfinished, known_names: FxHashMap::default(), workers: workers.collect() };
    let submissions = process.threads.iter().filter_map(|thread| {
        let wait = thread.python.as_ref()?.wait.as_ref().filter(|wait| wait.on == Awaited::QueuedFuture)?;
        reader.submission(thread.tid, wait.object?, &tasks, &loops)
    });
    let submissions = submissions.collect();
    let task =
        |task: &SuspendedTask| reader.task(task, loops.get(&task.event_loop).copied(), mains.contains(&task.object));
    Some(Evidence { tasks: tasks.iter().map(task).collect(), submissions })
}

/// A loop that runs has its thread's ident: as an attribute, or somewhere in uvloop's structure.
fn thread_of(python: &Surveyor, event_loop: u64) -> Option<u32> {
    let idents =
        python.heap.number_at(event_loop, "_thread_id").map_or_else(|| python.heap.fields(event_loop), |it| vec![it]);
    python.threads.iter().find(|thread| idents.contains(&thread.state.ident)).map(|thread| thread.tid)
}

/// What the callbacks of a concurrent future close over, among which is the future of asyncio that it is chained to.
fn chained(heap: &Heap, future: u64) -> Vec<u64> {
    let callbacks = heap.attribute(future, "_done_callbacks").and_then(|list| heap.items_up_to(list, 8));
    callbacks.into_iter().flatten().flat_map(|callback| heap.closure(callback)).collect()
}

impl Reader<'_> {
    fn submission(
        &mut self,
        tid: u32,
        future: u64,
        tasks: &[SuspendedTask],
        loops: &FxHashMap<u64, u32>,
    ) -> Option<Submission<String>> {
        let (heap, others) = (self.heap, chained(self.heap, future));
        let function = |frames: &[Frame]| plain(frames.last().map(|frame| frame.code.function.to_string()));
        if let Some(task) = tasks.iter().find(|task| others.contains(&task.object)) {
            return Some(Submission {
                tid,
                loop_tid: *loops.get(&task.event_loop)?,
                task: Some(task.object),
                function: function(&task.frames),
            });
        }
        // Until then, a callback that closes over both stands in the loop's queue.
        let queued = |event_loop: u64| {
            let queues = heap.attribute(event_loop, "_ready").into_iter().chain(heap.referents(event_loop));
            let handles = queues.filter_map(|queue| heap.deque_items(queue)).flatten();
            handles
                .flat_map(|handle| heap.referents(handle))
                .map(|it| heap.closure(it))
                .find(|cells| cells.contains(&future))
        };
        let (cells, loop_tid) = loops.iter().find_map(|(&event_loop, &tid)| Some((queued(event_loop)?, tid)))?;
        let name = cells.into_iter().find_map(|cell| function(&heap.suspended_frames(cell, &mut self.names)?));
        Some(Submission { tid, loop_tid, task: None, function: name })
    }

    fn task(&mut self, task: &SuspendedTask, tid: Option<u32>, is_main: bool) -> Task<String> {
        let frames: Vec<_> = task.frames.iter().collect();
        let lines = FxBuildHasher.hash_one(Vec::from_iter(frames.iter().map(|it| (it.code.address, it.line)))) as u32;
        let own = frames.iter().filter(|frame| !frame.is_standard_library());
        let state =
            FxBuildHasher.hash_one((task.waiter, Vec::from_iter(own.map(|it| self.python.fingerprint(it))))) as u32;
        let on = self.awaited(task, &frames);
        let is_named = !matches!(on, On::Sleep(_) | On::Other | On::All(_) | On::Any(_) | On::Worker(_) | On::Child(_));
        // Thousands of tasks may wait at one line, and a name is slow to find.
        let object = frames.first().and_then(|frame| self.heap.variable(frame, "self")).unwrap_or(task.waiter);
        let find = || self.python.name_of(&frames, Some(task.waiter));
        let name = is_named.then(|| self.known_names.entry((lines, object)).or_insert_with(find).clone()).flatten();
        let entered = self.entered(&task.frames, MOST_NESTED);
        let heap = self.heap;
        let is_set = |object: Option<u64>| object.is_some_and(|it| !heap.is_none(it));
        let has_timeout = frames
            .iter()
            .any(|it| (it.is(TASKS, "wait_for") || it.is(TASKS, "_wait")) && is_set(heap.variable(it, "timeout")))
            || entered.iter().any(|&it| heap.is_named(it, "Timeout") && is_set(heap.attribute(it, "_when")));
        let holds = self.held(&frames, entered);
        Task { id: task.object, lines, state, tid, is_main, on, name: plain(name), has_timeout, holds }
    }

    fn awaited(&self, task: &SuspendedTask, frames: &[&Frame]) -> On {
        let heap = self.heap;
        let tasks = |all: Option<u64>| {
            let members = all.and_then(|all| heap.members(all)).unwrap_or_default();
            members.into_iter().filter(|task| self.unfinished.contains(task)).collect::<Vec<_>>()
        };
        let library = frames.iter().take_while(|frame| frame.is_standard_library());
        let own = |frame: &Frame| heap.variable(frame, "self");
        let in_call = |frame: &&Frame| {
            let class = own(frame).and_then(|it| heap.type_of(it)).map(|class| class.name.clone()).unwrap_or_default();
            Some(match &*frame.code.function {
                "acquire" if frame.code.file.ends_with(LOCKS) && class.contains("Semaphore") => {
                    On::Semaphore(own(frame)?)
                }
                "acquire" if frame.code.file.ends_with(LOCKS) => On::Lock(own(frame)?),
                "wait" if frame.code.file.ends_with(LOCKS) => match &*class {
                    "Condition" if frames.iter().any(|it| it.is(LOCKS, "_wait")) => On::Barrier,
                    "Condition" => On::Condition,
                    _ if frames.iter().any(|it| it.is(QUEUES, "join")) => On::QueueJoin,
                    _ => On::Event,
                },
                "get" if frame.code.file.ends_with(QUEUES) => On::QueueGet,
                "put" if frame.code.file.ends_with(QUEUES) => On::QueuePut,
                "sleep" if frame.code.file.ends_with(TASKS) => {
                    On::Sleep((heap.real(heap.variable(frame, "delay")?)? * 1000.) as u64)
                }
                "wait_for" if frame.code.file.ends_with(TASKS) => On::All(vec![heap.variable(frame, "fut")?]),
                "_wait" if frame.code.file.ends_with(TASKS) => {
                    match &*heap.string(heap.variable(frame, "return_when")?)? {
                        "ALL_COMPLETED" => On::All(tasks(heap.variable(frame, "fs"))),
                        _ => On::Any(tasks(heap.variable(frame, "fs"))),
                    }
                }
                "__aexit__" | "_aexit" if class == "TaskGroup" => On::All(tasks(heap.attribute(own(frame)?, "_tasks"))),
                _ => return None,
            })
        };
        match heap.attribute(task.waiter, "_children") {
            _ if self.unfinished.contains(&task.waiter) => On::All(vec![task.waiter]),
            children @ Some(_) => On::All(tasks(children)),
            None if self.workers.contains_key(&task.waiter) => On::Worker(self.workers[&task.waiter]),
            None if library.clone().count() == 0 && task.waiter != 0 => On::Future,
            None => {
                let child = library.clone().find(|frame| frame.is("/asyncio/subprocess.py", "wait"));
                let child = child.and_then(|frame| heap.number_at(own(frame)?, "pid")).map(On::Child);
                child.or_else(|| library.take(1).find_map(in_call)).unwrap_or(On::Other)
            }
        }
    }

    /// The objects whose blocks the frames are in, or are entering or leaving. A block keeps the bound `__aexit__`;
    /// from 3.14 on, the object apart.
    fn entered(&mut self, frames: &[Frame], depth: usize) -> Vec<u64> {
        let heap = self.heap;
        let values = frames.iter().flat_map(|frame| heap.suspended_values(frame).unwrap_or_default());
        let mut objects: Vec<_> = values.filter_map(|value| heap.receiver(value)).collect();
        let is_manager = |object: &u64| {
            depth > 0 && heap.type_of(*object).is_some_and(|it| it.name.ends_with("GeneratorContextManager"))
        };
        let generators: Vec<_> =
            objects.iter().copied().filter(is_manager).filter_map(|it| heap.attribute(it, "gen")).collect();
        for generator in generators {
            // One that is still on its way in is among the frames already.
            let inner = heap.suspended_frames(generator, &mut self.names).unwrap_or_default();
            if inner.iter().all(|frame| frames.iter().all(|outer| outer.address != frame.address)) {
                objects.extend(self.entered(&inner, depth - 1));
            }
        }
        objects
    }

    fn held(&self, frames: &[&Frame], entered: Vec<u64>) -> Vec<u64> {
        let heap = self.heap;
        let lock = |object: u64| match &*heap.type_of(object)?.name {
            "Condition" => heap.attribute(object, "_lock"),
            "Lock" | "Semaphore" | "BoundedSemaphore" | "_thread.lock" | "_thread.RLock" => Some(object),
            _ => None,
        };
        let mut locks: Vec<_> = entered.into_iter().filter_map(lock).collect();
        // It does not yet have the lock that it is entering, nor that of a condition while it waits.
        for frame in frames.iter().filter(|frame| frame.is(LOCKS, "__aenter__") || frame.is(LOCKS, "wait")) {
            let lacked = heap.variable(frame, "self").and_then(lock);
            if let Some(at) = locks.iter().position(|&lock| Some(lock) == lacked) {
                locks.swap_remove(at);
            }
        }
        locks
    }
}
