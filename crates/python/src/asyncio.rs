//! Suspended asyncio tasks and their await chains, on 3.11 and later. They come from asyncio's own list of tasks.

use model::python::Task;
use rustc_hash::FxHashSet;

use crate::object::flag;
use crate::survey::Surveyor;
use crate::{Link, Names};

const MOST_TASKS: usize = 100_000;
const LONGEST_CHAIN: usize = 1024;
const MOST_AWAITED: u64 = 1024;

/// A generator's state while it awaits. Lower values come before its start, higher ones while and after it runs.
const SUSPENDED: i8 = -1;

struct Parts {
    waiter: u64,
    coroutine: u64,
    name: u64,
}

impl Surveyor<'_> {
    pub fn tasks(&self, names: &mut Names) -> Vec<Task> {
        let objects = if self.heap.layout.minor >= 11 { self.task_objects() } else { None };
        let mut tasks: Vec<Task> = objects.into_iter().flatten().filter_map(|task| self.task(task, names)).collect();
        // So that Task-2 comes before Task-10.
        tasks.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
        tasks
    }

    fn task_objects(&self) -> Option<Vec<u64>> {
        let heap = &self.heap;
        let module = self.module("asyncio.tasks")?;
        let weak =
            heap.attribute(module, if heap.layout.minor == 11 { "_all_tasks.data" } else { "_scheduled_tasks.data" });
        let references = weak.and_then(|set| heap.set_items(set)).unwrap_or_default();
        let mut tasks: Vec<u64> = references.into_iter().filter_map(|reference| heap.body(reference, 0)).collect();
        if heap.layout.minor >= 14 {
            self.add_linked_tasks(&mut tasks);
        }
        tasks.truncate(MOST_TASKS);
        Some(tasks)
    }

    /// From 3.14 on, each thread has a ring of its tasks, through a node at the end of each.
    fn add_linked_tasks(&self, tasks: &mut Vec<u64>) -> Option<()> {
        let (heap, layout) = (&self.heap, self.heap.layout);
        let size = heap.type_at(heap.attribute(self.module("_asyncio")?, "Task")?)?.size;
        let node_offset = size.checked_sub(if layout.free_threaded { 24 } else { 16 })?;
        let mut seen = FxHashSet::default();
        for thread in self.threads {
            let head = thread.state.address.wrapping_add(layout.thread_size + layout.thread_tail_tasks);
            let nodes = std::iter::successors(heap.pointer(head, 0), |&node| heap.pointer(node, 0));
            let nodes = nodes.take_while(|&node| node != head && seen.len() < MOST_TASKS && seen.insert(node));
            tasks.extend(nodes.map(|node| node.wrapping_sub(node_offset)));
        }
        Some(())
    }

    /// A C task's structure is private and has grown in patch releases, but its waiter, coroutine and name stay
    /// side by side, so they are found by their types.
    fn parts(&self, task: u64) -> Option<Parts> {
        let heap = &self.heap;
        let attributes = heap.attributes(task).unwrap_or_default();
        if let Some(coroutine) = heap.find(&attributes, "_coro") {
            let waiter = heap.find(&attributes, "_fut_waiter").unwrap_or(0);
            return Some(Parts { waiter, coroutine, name: heap.find(&attributes, "_name")? });
        }
        let words = heap.words(task, heap.type_of(task)?.size.min(512) / 8)?;
        let fits = |three: &&[u64]| {
            self.generator_within(three[1]).is_some() && heap.expect(three[2], flag::STRING | flag::INT).is_some()
        };
        words.windows(3).rev().find(fits).map(|three| Parts { waiter: three[0], coroutine: three[1], name: three[2] })
    }

    fn task_name(&self, parts: &Parts) -> Option<String> {
        // A task that was given no name keeps only its number.
        let number = || self.heap.integer(parts.name).map(|number| format!("Task-{number}"));
        self.heap.string(parts.name).map(|name| name.to_string()).or_else(number)
    }

    /// The object with the frame, if this is something that can be awaited and has one.
    fn generator_within(&self, object: u64) -> Option<u64> {
        match self.heap.type_of(object)?.name.as_str() {
            "coroutine" | "generator" => Some(object),
            "async_generator_asend" | "async_generator_athrow" | "coroutine_wrapper" => self.heap.body(object, 0),
            _ => None,
        }
    }

    /// The links of a suspended task, outermost first.
    fn await_chain(&self, coroutine: u64) -> Option<Vec<Link>> {
        let (heap, layout) = (&self.heap, self.heap.layout);
        let mut links = Vec::new();
        let mut awaited = coroutine;
        while let Some(generator) = self.generator_within(awaited).filter(|_| links.len() < LONGEST_CHAIN) {
            let state = heap.int(generator, layout.generator_state)? as i8;
            if state > SUSPENDED {
                return None;
            }
            let frame = generator.wrapping_add(layout.generator_frame);
            links.push(Link::parse(layout, frame, &heap.memory.bytes(frame, layout.frame_head())?).0);
            if state < SUSPENDED {
                break;
            }
            let top = match layout.minor {
                ..=13 => frame
                    .wrapping_add(layout.frame_slots)
                    .wrapping_add_signed(8 * i64::from(heap.int(frame, layout.frame_stack_top)?)),
                _ => heap.word(frame, layout.frame_stack_top)?,
            };
            awaited = heap.untagged(heap.memory.u64(top.wrapping_sub(8))?);
        }
        Some(links)
    }

    fn task(&self, task: u64, names: &mut Names) -> Option<Task> {
        let heap = &self.heap;
        let parts = self.parts(task)?;
        // The event loop may step the task while we read it.
        let steady = |_| {
            let links = self.await_chain(parts.coroutine)?;
            (0..2).all(|_| self.await_chain(parts.coroutine).as_ref() == Some(&links)).then_some(links)
        };
        let links = (0..3).find_map(steady)?;
        let frames = links.iter().rev().map(|link| Some(names.frame(heap, link)?.to_model())).collect::<Option<_>>()?;
        let gathered = heap.attribute(parts.waiter, "_children").and_then(|list| heap.items_up_to(list, MOST_AWAITED));
        let awaited = gathered.unwrap_or_else(|| vec![parts.waiter]);
        let unfinished = |task| self.parts(task).filter(|parts| self.await_chain(parts.coroutine).is_some());
        let awaits = awaited.into_iter().filter_map(|task| self.task_name(&unfinished(task)?)).collect();
        Some(Task { name: self.task_name(&parts)?, frames, awaits })
    }
}
