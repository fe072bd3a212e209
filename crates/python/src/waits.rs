//! What a thread waits for, in Python's terms.

use model::python::{Awaited, Owner, PythonWait};

use crate::code::Frame;
use crate::locks::Lock;
use crate::surveyor::{Seen, Surveyor};

/// The calls of the standard library that block.
const BLOCKING: [(&str, &str, Awaited); 18] = [
    ("/threading.py", "join", Awaited::Thread),
    ("/threading.py", "_shutdown", Awaited::Thread),
    ("/threading.py", "acquire", Awaited::Semaphore),
    ("/threading.py", "wait", Awaited::Condition),
    ("/queue.py", "get", Awaited::QueueGet),
    ("/queue.py", "put", Awaited::QueuePut),
    ("/queue.py", "join", Awaited::QueueJoin),
    ("/multiprocessing/queues.py", "get", Awaited::QueueGet),
    ("/multiprocessing/queues.py", "put", Awaited::QueuePut),
    ("/multiprocessing/queues.py", "join", Awaited::QueueJoin),
    ("/multiprocessing/pool.py", "get", Awaited::PoolResult),
    ("/multiprocessing/pool.py", "wait", Awaited::PoolResult),
    ("/concurrent/futures/_base.py", "wait", Awaited::Futures),
    ("/concurrent/futures/_base.py", "as_completed", Awaited::Futures),
    ("/multiprocessing/pool.py", "next", Awaited::PoolResult),
    ("/concurrent/futures/_base.py", "result", Awaited::Future),
    ("/concurrent/futures/_base.py", "exception", Awaited::Future),
    ("<frozen importlib._bootstrap>", "acquire", Awaited::Import),
];

/// How many of a frame's variables are searched for an attribute that names the thing waited for.
const MOST_SEARCHED: usize = 32;

impl Surveyor<'_> {
    /// `frames` are the thread's, innermost first.
    pub fn wait(&self, thread: &Seen, frames: &[&Frame]) -> Option<PythonWait> {
        let library = &frames[..frames.iter().take_while(|frame| frame.is_standard_library()).count()];
        let lock = thread.futex.and_then(|futex| self.heap.lock_waited_for(frames.first()?, futex));
        let mut wait = match lock {
            Some(lock) if !self.is_signal(frames[0], lock) => self.lock_wait(lock),
            _ => library.iter().rev().find_map(|frame| self.library_wait(frame))?,
        };
        wait.name = wait.name.or_else(|| self.name_of(frames, wait.object));
        Some(wait)
    }

    /// What the program calls the thing that these frames wait for. It knows a Queue or a Condition by name, and not
    /// the `object` inside it.
    pub fn name_of(&self, frames: &[&Frame], object: Option<u64>) -> Option<String> {
        let (library, callers) = frames.split_at(frames.iter().take_while(|it| it.is_standard_library()).count());
        let outer = library.iter().rev().filter_map(|frame| self.heap.variable(frame, "self"));
        object.into_iter().chain(outer).find_map(|object| self.name_in(callers.first()?, object))
    }

    /// Whether the lock only serves to wake this thread, and so has no holder to blame.
    fn is_signal(&self, frame: &Frame, lock: Lock) -> bool {
        let is_own = |name| self.heap.variable(frame, name) == Some(lock.object);
        frame.is("<frozen importlib._bootstrap>", "acquire")
            || (frame.code.file.ends_with("/threading.py") && (is_own("waiter") || is_own("lock")))
    }

    fn lock_wait(&self, lock: Lock) -> PythonWait {
        let mut wait = PythonWait::new(if lock.reentrant { Awaited::RLock } else { Awaited::Lock }, Some(lock.object));
        if lock.reentrant {
            wait.owner = self.heap.rlock_owner(lock).and_then(|ident| self.owner(ident));
        } else if let [holder] = self.inside_lock(lock)[..] {
            // A plain lock records no owner, and any thread may release it.
            (wait.owner, wait.inferred) = (Some(Owner::Thread(holder)), true);
        }
        wait
    }

    fn library_wait(&self, frame: &Frame) -> Option<PythonWait> {
        let heap = &self.heap;
        let &(.., on) = BLOCKING.iter().find(|(file, function, _)| frame.is(file, function))?;
        let object = heap.variable(frame, "self");
        let field = |name| heap.attribute(object?, name);
        let mut wait = PythonWait::new(on, object);
        match on {
            Awaited::Thread => {
                let ident = match object {
                    Some(_) => heap.number(field("_ident")?),
                    // At exit, the main thread waits for every other that is not a daemon.
                    None => self.thread_keeping_alive(),
                };
                wait.name = ident.and_then(|ident| self.thread_name(ident));
                wait.owner = ident.and_then(|ident| self.owner(ident)).filter(|owner| *owner != Owner::Exited);
            }
            Awaited::Condition if field("_flag").is_some() => wait.on = Awaited::Event,
            Awaited::Condition if field("_parties").is_some() => wait.on = Awaited::Barrier,
            Awaited::Future => {
                wait.owner = self.workers_running(&[object?]).pop().map(Owner::Thread);
                let state = field("_state").and_then(|state| heap.string(state));
                if state.as_deref() == Some("PENDING") {
                    wait.on = Awaited::QueuedFuture;
                }
            }
            Awaited::Futures => wait.object = heap.variable(frame, "pending").or_else(|| heap.variable(frame, "fs")),
            Awaited::Import => {
                wait.name = field("name").and_then(|name| heap.string(name)).map(|name| name.to_string());
                wait.owner = field("owner").and_then(|owner| heap.number(owner)).and_then(|ident| self.owner(ident));
            }
            _ => {}
        }
        Some(wait)
    }

    /// What the code in `frame` calls the object: a variable, a global, or an attribute of a variable.
    fn name_in(&self, frame: &Frame, object: u64) -> Option<String> {
        let heap = &self.heap;
        let key_for = |entries: Vec<(u64, u64)>| heap.string(entries.iter().find(|entry| entry.1 == object)?.0);
        let variables = heap.variables(frame);
        let local = || variables.iter().find(|variable| variable.1 == object).map(|variable| variable.0.clone());
        let attribute =
            |(name, holder): &(model::Name, u64)| Some(format!("{name}.{}", key_for(heap.attributes(*holder)?)?));
        // A global is the same in every thread, so two that wait for one lock call it the same.
        let plain = heap.globals(frame).and_then(key_for).or_else(local);
        plain.map(|name| name.to_string()).or_else(|| variables.iter().take(MOST_SEARCHED).find_map(attribute))
    }
}
