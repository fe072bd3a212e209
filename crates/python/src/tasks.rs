//! Suspended asyncio tasks and their await chains. They come from asyncio's own list of tasks.

use model::python::Task;
use model::{Memory, Stack};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::code::{Frame, Names};
use crate::interpreter::Interpreter;
use crate::object::{Heap, flag};
use crate::pages::Pages;
use crate::surveyor::Surveyor;

const MOST_TASKS: usize = 100_000;
const MOST_AWAITED: u64 = 1024;

struct Parts {
    waiter: u64,
    coroutine: u64,
    name: u64,
}

/// A task with its objects, for working out what it waits for.
pub struct SuspendedTask {
    pub object: u64,
    pub event_loop: u64,
    /// The future that it awaits.
    pub waiter: u64,
    /// Innermost first.
    pub frames: Vec<Frame>,
}

impl Surveyor<'_> {
    /// Nothing if there are more than `most`.
    pub fn suspended_tasks(&self, most: usize, names: &mut Names) -> Option<Vec<SuspendedTask>> {
        let heap = &self.heap;
        let objects = self.interpreter.task_objects(heap).filter(|objects| objects.len() <= most)?;
        let task = |object: u64| {
            let parts = heap.task_parts(object)?;
            let event_loop = heap.attribute(object, "_loop").or_else(|| heap.body(object, 0))?;
            let frames = heap.suspended_frames(parts.coroutine, names)?;
            Some(SuspendedTask { object, event_loop, waiter: parts.waiter, frames })
        };
        Some(objects.into_iter().filter_map(task).collect())
    }

    /// Stays the same while the frame's variables refer to the same objects.
    pub fn fingerprint(&self, frame: &Frame) -> u64 {
        self.interpreter.fingerprint(self.heap.memory, frame)
    }
}

impl Interpreter {
    pub fn tasks(&self, memory: &dyn Memory, names: &mut Names) -> Vec<Task> {
        let (first, second) = (Pages::new(memory), Pages::new(memory));
        let [heap, again, live] =
            [&first as &dyn Memory, &second, memory].map(|memory| Heap::new(memory, &self.layout));
        let mut stacks = FxHashMap::<Vec<_>, Stack>::default();
        let task = |task: u64| {
            // The event loop may step the task while we read it.
            let steady = |[heap, again]: [&Heap; 2]| {
                let parts = heap.task_parts(task)?;
                let links = heap.await_chain(parts.coroutine)?;
                (again.await_chain(parts.coroutine)? == links).then_some((parts, links))
            };
            let (parts, links) = steady([&heap, &again]).or_else(|| (0..3).find_map(|_| steady([&live, &live])))?;
            let key: Vec<_> = links.iter().map(|link| (link.code, link.instruction)).collect();
            let mut name = || links.iter().rev().map(|link| Some(names.frame(&heap, link)?.to_model())).collect();
            let frames: Stack = stacks.get(&key).cloned().or_else(&mut name)?;
            stacks.insert(key, frames.clone());
            Some(Task { id: task, name: heap.task_name(&parts)?, frames, awaits: heap.awaited_tasks(&parts) })
        };
        let objects = self.task_objects(&heap);
        let mut tasks: Vec<Task> = objects.into_iter().flatten().filter_map(task).collect();
        // So that Task-2 comes before Task-10.
        tasks.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
        tasks
    }

    fn task_objects(&self, heap: &Heap) -> Option<Vec<u64>> {
        let modules = self.modules(heap);
        let list = if heap.layout.minor <= 11 { "_all_tasks.data" } else { "_scheduled_tasks.data" };
        let weak = heap.attribute(heap.find(&modules, "asyncio.tasks")?, list);
        let references = weak.and_then(|set| heap.set_items(set)).unwrap_or_default();
        let mut tasks: Vec<u64> = references.into_iter().filter_map(|reference| heap.body(reference, 0)).collect();
        if let (14.., Some(module)) = (heap.layout.minor, heap.find(&modules, "_asyncio")) {
            self.add_linked_tasks(heap, module, &mut tasks);
        }
        tasks.truncate(MOST_TASKS);
        // In order of address, each page is needed once.
        tasks.sort_unstable();
        Some(tasks)
    }

    /// From 3.14 on, each thread has a ring of its tasks, through a node at the end of each.
    fn add_linked_tasks(&self, heap: &Heap, module: u64, tasks: &mut Vec<u64>) -> Option<()> {
        let layout = heap.layout;
        let size = heap.type_at(heap.attribute(module, "Task")?)?.size;
        let node_offset = size.checked_sub(if layout.free_threaded { 24 } else { 16 })?;
        let mut seen = FxHashSet::default();
        for thread in self.threads(heap.memory) {
            let head = thread.address.wrapping_add(layout.thread_size + layout.thread_tail_tasks);
            let nodes = std::iter::successors(heap.pointer(head, 0), |&node| heap.pointer(node, 0));
            let nodes = nodes.take_while(|&node| node != head && seen.len() < MOST_TASKS && seen.insert(node));
            tasks.extend(nodes.map(|node| node.wrapping_sub(node_offset)));
        }
        Some(())
    }
}

impl Heap<'_> {
    /// A C task's structure is private and has grown in patch releases, but its waiter, coroutine and name stay
    /// side by side, so they are found by their types.
    fn task_parts(&self, task: u64) -> Option<Parts> {
        let attributes = self.attributes(task).unwrap_or_default();
        if let Some(coroutine) = self.find(&attributes, "_coro") {
            let waiter = self.find(&attributes, "_fut_waiter").unwrap_or(0);
            return Some(Parts { waiter, coroutine, name: self.find(&attributes, "_name")? });
        }
        let words = self.words(task, self.type_of(task)?.size.min(512) / 8)?;
        let fits = |three: &&[u64]| {
            self.generator_within(three[1]).is_some() && self.expect(three[2], flag::STRING | flag::INT).is_some()
        };
        words.windows(3).rev().find(fits).map(|three| Parts { waiter: three[0], coroutine: three[1], name: three[2] })
    }

    fn task_name(&self, parts: &Parts) -> Option<String> {
        // A task that was given no name keeps only its number.
        let number = || self.integer(parts.name).map(|number| format!("Task-{number}"));
        self.string(parts.name).map(|name| name.to_string()).or_else(number)
    }

    /// The names of the unfinished tasks that a task awaits, alone or through `gather`.
    fn awaited_tasks(&self, parts: &Parts) -> Vec<String> {
        let gathered = self.attribute(parts.waiter, "_children").and_then(|list| self.items_up_to(list, MOST_AWAITED));
        let awaited = gathered.unwrap_or_else(|| vec![parts.waiter]);
        let unfinished = |task| self.task_parts(task).filter(|parts| self.await_chain(parts.coroutine).is_some());
        awaited.into_iter().filter_map(|task| self.task_name(&unfinished(task)?)).collect()
    }
}
