//! What a Java thread waits for, and who has that.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use model::Frame;
use rustc_hash::FxHashMap;
use unwind::Walk;

use super::evidence::{Awaited, On, Owner};
use super::heap::Heap;
use super::names;
use super::threads::{Thread, Threads};
use crate::runtime::{function, plain};

/// A monitor's owner, when that has it in its own list of light locks.
const ANONYMOUS: u64 = 1;
const LIGHT_LOCKS: u64 = 8;
const BEING_INITIALISED: u64 = 3;
const MOST_QUEUED: usize = 4096;
const MOST_DEPENDENTS: usize = 16;
const MOST_NATIVE_WORDS: usize = 4096;

pub struct Waits<'a> {
    heap: &'a Heap<'a>,
    threads: &'a Threads,
    /// By what a thread is blocked on. Thousands may share it.
    known: RefCell<FxHashMap<u64, Option<Awaited<String>>>>,
    /// From what stands in a pool's queue, or waits for that, to the pool's workers.
    queued: OnceCell<FxHashMap<u64, Rc<[Owner]>>>,
    class_names: OnceCell<FxHashMap<String, u64>>,
}

fn awaited(on: On, noun: &str, name: Option<String>, owners: impl IntoIterator<Item = Owner>) -> Awaited<String> {
    Awaited {
        on,
        noun: plain(Some(noun.into())).unwrap_or_default(),
        name: plain(name),
        owners: owners.into_iter().collect(),
        is_inferred: false,
    }
}

impl<'a> Waits<'a> {
    pub fn new(heap: &'a Heap<'a>, threads: &'a Threads) -> Self {
        Self { heap, threads, known: RefCell::default(), queued: OnceCell::new(), class_names: OnceCell::new() }
    }

    pub fn of(&self, thread: &Thread, frames: &[Frame], walk: &Walk) -> Option<Awaited<String>> {
        let heap = self.heap;
        let once = |key, read: &dyn Fn() -> _| self.known.borrow_mut().entry(key).or_insert_with(read).clone();
        let mut found = if let Some(monitor) = thread.pending_monitor(heap) {
            once(monitor, &|| self.monitor(monitor, frames))
        } else if names::is_in(frames, "java.lang.Thread.join") {
            let joined = heap.handle(thread.waiting_monitor(heap)?, "ObjectMonitor::_object")?;
            Some(awaited(
                On::Join,
                "Thread.join",
                None,
                self.threads.of_object(heap, joined).filter(|&it| it != Owner::Ended),
            ))
        } else if names::awaits_class(frames) {
            self.class(thread, walk)
        } else {
            let blocker = heap.get(thread.object?, "parkBlocker")?;
            let found = once(blocker, &|| self.parked(blocker, frames))?;
            Some(if found.on == On::Readers && !names::is_writer(frames) {
                self.behind_writer(thread, blocker, found)
            } else {
                found
            })
        }?;
        found.is_inferred |= heap.may_be_stale;
        Some(found)
    }

    fn monitor(&self, monitor: u64, frames: &[Frame]) -> Option<Awaited<String>> {
        let (heap, vm, threads) = (self.heap, self.heap.vm, self.threads);
        let (object, owner) =
            (heap.handle(monitor, "ObjectMonitor::_object"), vm.word(monitor, "ObjectMonitor::_owner")?);
        let has_lightly = |thread: &Thread| {
            let locks = vm.at(thread.address, "JavaThread::_lock_stack")?;
            let (first, end) =
                (vm.at(locks, "LockStack::_base[0]")?, vm.offset_from(thread.address, locks, "LockStack::_top")?);
            Some((first..end).step_by(8).take(LIGHT_LOCKS as usize).any(|slot| vm.memory.u64(slot) == object))
        };
        let on_stack = |address: u64| threads.find(|thread| thread.stack.contains(&address));
        let owner = match owner {
            0 => None,
            ANONYMOUS => vm
                .pointer(monitor, "ObjectMonitor::_stack_locker")
                .and_then(on_stack)
                .or_else(|| threads.find(|it| has_lightly(it) == Some(true))),
            id if vm.tables.release >= 25 => threads
                .find(|it| vm.word(it.address, "JavaThread::_monitor_owner_id") == Some(id))
                .or(Some(Owner::Unread)),
            address => threads.at(address).or_else(|| on_stack(address)),
        };
        Some(awaited(On::Monitor, "monitor", object.and_then(|object| self.name(object, frames)), owner))
    }

    fn parked(&self, blocker: u64, frames: &[Frame]) -> Option<Awaited<String>> {
        let heap = self.heap;
        let (class, thread) =
            (heap.class_name(blocker)?, |field| self.threads.of_object(heap, heap.get(blocker, field)?));
        let short = class.rsplit('.').next().and_then(|name| name.split('$').next()).unwrap_or_default();
        let lock = |on, owners: Vec<Owner>| Some(awaited(on, short, self.name(blocker, frames), owners));
        let queued = || {
            let workers = self.queued.get_or_init(|| self.read_queues()).get(&blocker)?;
            Some(awaited(On::QueuedFuture, short, None, workers.iter().copied()))
        };
        match (thread("exclusiveOwnerThread"), thread("runner")) {
            (Some(owner), _) => lock(On::Lock, vec![owner]),
            (_, Some(runner)) => Some(awaited(On::Future, short, None, [runner])),
            _ if heap.slot(blocker, "firstReader").is_some() => {
                // Only the first reader and the last are recorded in the lock.
                let last = heap.get(blocker, "cachedHoldCounter").filter(|&it| heap.int(it, "count") > Some(0));
                let last = last.and_then(|it| heap.long(it, "tid"));
                let last = last
                    .and_then(|id| self.threads.find(|it| it.object.and_then(|it| heap.long(it, "tid")) == Some(id)));
                let mut readers: Vec<_> = thread("firstReader").into_iter().chain(last).collect();
                readers.dedup();
                lock(On::Readers, readers)
            }
            _ if names::LOCKS.contains(&short) => lock(On::Lock, Vec::new()),
            _ if heap.slot(blocker, "runner").is_some() || short == "CompletableFuture" => queued(),
            _ => None,
        }
    }

    /// A reader waits, though only readers have the lock, when a writer is first in the queue.
    fn behind_writer(&self, thread: &Thread, lock: u64, found: Awaited<String>) -> Awaited<String> {
        let first = || self.heap.get(self.heap.get(self.heap.get(lock, "head")?, "next")?, "waiter");
        let writer =
            first().and_then(|it| self.threads.of_object(self.heap, it)).filter(|&it| it != Owner::Thread(thread.tid));
        Awaited { on: On::Lock, owners: Vec::from_iter(writer), ..found }
    }

    fn read_queues(&self) -> FxHashMap<u64, Rc<[Owner]>> {
        let (heap, mut pools) = (self.heap, FxHashMap::<u64, Vec<Owner>>::default());
        for thread in &self.threads.all {
            let task =
                thread.holder.and_then(|it| heap.get(it, if heap.vm.tables.release < 21 { "target" } else { "task" }));
            let queue = task.and_then(|worker| heap.get(heap.get(worker, "this$0")?, "workQueue"));
            queue.into_iter().for_each(|queue| pools.entry(queue).or_default().push(Owner::Thread(thread.tid)));
        }
        let mut queued = FxHashMap::default();
        for (queue, workers) in pools {
            let chain = |first, most| std::iter::successors(first, |&node| heap.get(node, "next")).take(most);
            let linked = chain(heap.get(queue, "head"), MOST_QUEUED).filter_map(|node| heap.get(node, "item"));
            let listed =
                heap.get(queue, "items").into_iter().flat_map(|items| heap.elements(items).take(MOST_QUEUED).flatten());
            let workers: Rc<[Owner]> = workers.into();
            for task in linked.chain(listed) {
                // A thread that waits for a `CompletableFuture` is parked on one of that future's dependents.
                let dependents =
                    chain(heap.get(task, "dep").and_then(|future| heap.get(future, "stack")), MOST_DEPENDENTS);
                queued.extend(dependents.chain([task]).chain(heap.get(task, "task")).map(|it| (it, workers.clone())));
            }
        }
        queued
    }

    /// The machine's own frames have the class in hand.
    fn class(&self, thread: &Thread, walk: &Walk) -> Option<Awaited<String>> {
        let vm = self.heap.vm;
        let initialiser = |&class: &u64| {
            let is_busy = vm.int(class, "Klass::_layout_helper")? > 0
                && vm.short(class, "InstanceKlass::_init_state")? & 0xff == BEING_INITIALISED;
            Some((
                class,
                vm.pointer(class, "InstanceKlass::_init_thread").filter(|&it| is_busy && it != thread.address)?,
            ))
        };
        let busy: FxHashMap<_, _> = self.heap.classes().iter().filter_map(initialiser).collect();
        let native = walk.frames.first()?.sp..walk.frames.iter().find(|frame| frame.site != 0)?.sp;
        let (&class, &owner) =
            native.step_by(8).take(MOST_NATIVE_WORDS).find_map(|slot| busy.get_key_value(&vm.memory.u64(slot)?))?;
        Some(Awaited {
            is_inferred: true,
            ..awaited(On::Class, "the initialiser of", vm.class_name(class), self.threads.at(owner))
        })
    }

    /// `Cache.class`; `Cache.lock`, if it is in a static field of a class on the stack; or its class and its address.
    fn name(&self, object: u64, frames: &[Frame]) -> Option<String> {
        let (heap, vm) = (self.heap, self.heap.vm);
        let short = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
        let class = heap.class_name(object)?;
        if class == "java.lang.Class" {
            let mirrored = vm.memory.u64(vm.offset_from(object, 0, "java_lang_Class::_klass_offset")?)?;
            return Some(format!("{}.class", short(&vm.class_name(mirrored)?)));
        }
        let by_name = || heap.classes().iter().filter_map(|&class| Some((vm.class_name(class)?, class))).collect();
        let field_of = |name: &str| {
            let &class = self.class_names.get_or_init(by_name).get(name)?;
            let (mirror, fields) = (heap.handle(class, "Klass::_java_mirror")?, heap.fields(class));
            let is_it = |value: u64| {
                heap.is_same(value, object) || heap.get(value, "sync").is_some_and(|it| heap.is_same(it, object))
            };
            let mut statics = fields.iter().filter(|field| field.is_static && field.is_reference);
            let field =
                statics.find(|field| heap.reference_at(mirror.wrapping_add(field.offset)).is_some_and(is_it))?;
            Some(format!("{}.{}", short(name), field.name))
        };
        let own = frames.iter().filter(|frame| frame.is_managed() && !names::is_standard(function(frame))).take(8);
        let mut classes = own
            .filter_map(|frame| Some(function(frame).rsplit_once('.')?.0))
            .flat_map(|it| [it, it.split('$').next().unwrap_or(it)]);
        let address = || {
            if heap.slot(object, "exclusiveOwnerThread").is_some() {
                format!("{object:#x}")
            } else {
                format!("{}@{object:#x}", short(&class))
            }
        };
        Some(classes.find_map(field_of).unwrap_or_else(address))
    }
}
