//! Judging the thread at the end of some waits. Where it could as well be healthy, the verdict is `Unknown`.

use model::python::{Awaited, Owner, PythonProcess};
use model::{Frame, Holder, Via};
use rustc_hash::FxHashMap;

use super::graph::Graph;
use super::{Activity, Cause, Finding, Id, Kind, Node, Urgency, Verdict, gpu, ranks};
use crate::groups::place;

/// A holder in one sleep that is shorter than this may be just about to let go.
const SHORT_SLEEP_MS: u64 = 10_000;
/// A thread or a child that is waited for, and sleeps at least this long, is not pacing itself.
const LONG_SLEEP_MS: u64 = 50_000;
/// Ranks that spin in a collective show no sign when it completes, so one that wakes more often may be taking part.
const FEW_WAKEUPS: u64 = 4;

pub(super) struct Judge<'g, 'a> {
    graph: &'g Graph<'a>,
    is_anything_moving: bool,
    is_anything_busy: bool,
    /// For each process: whether a thread of it works, and whether one can be given work from outside.
    is_busy: Vec<bool>,
    is_listening: Vec<bool>,
    /// Some thread waits for a client, a terminal or the like.
    is_serving: bool,
    lacks_ranks: bool,
}

type Judgement<'a> = (Verdict, Cause<'a>);

impl Node<'_> {
    /// It waits for a client, a terminal or anything else that was not read.
    fn is_listening(&self) -> bool {
        let holders = self.thread.wait.iter().flat_map(|wait| &wait.on).flat_map(|on| &on.holders);
        holders.into_iter().any(|holder| *holder == Holder::Outside)
            || matches!(self.syscall(), "accept" | "accept4" | "rt_sigtimedwait" | "io_uring_enter" | "io_getevents")
    }

    /// How long it sleeps, if sleeping is all that it does.
    fn sleep_ms(&self) -> Option<u64> {
        let wait = self.thread.wait.as_ref().filter(|wait| wait.on.is_none())?;
        let sleeps =
            matches!(self.syscall(), "nanosleep" | "clock_nanosleep" | "select" | "pselect6" | "poll" | "ppoll");
        match self.syscall() {
            "pause" => Some(u64::MAX),
            _ => sleeps.then(|| wait.timeout_ms.unwrap_or(u64::MAX)),
        }
    }

    fn waits_for_server(&self) -> bool {
        self.syscall() == "connect" || self.thread.wait.iter().flat_map(|wait| &wait.on).any(|on| on.on_server)
    }

    fn blocks_event_loop(&self) -> bool {
        let is_in = |function: &str, file: &str| {
            self.thread.frames.iter().position(|frame| {
                frame.function.as_deref() == Some(function) && frame.file.as_ref().is_some_and(|it| it.ends_with(file))
            })
        };
        // A callback may run another loop, which is then the one that waits.
        let (callback, turn) = (is_in("_run", "/asyncio/events.py"), is_in("_run_once", "/asyncio/base_events.py"));
        self.activity == Activity::Still && callback.is_some() && callback < turn
    }

    fn is_parked(&self) -> bool {
        matches!(self.native_via(), Some(Via::Condition | Via::SharedCondition))
    }

    /// `Some` if the owner of its lock is gone, with the owner's tid if that is known.
    fn gone_owner(&self) -> Option<Option<u32>> {
        let python = self.thread.python.as_ref().and_then(|python| python.wait.as_ref());
        match self.need.as_ref()?.kind {
            Kind::Python(_) => (python?.owner == Some(Owner::Exited)).then_some(None),
            Kind::Native(Via::Mutex | Via::RwLock) => match self.thread.wait.as_ref()?.on.as_ref()?.holders[..] {
                [Holder::Exited(tid)] => Some(Some(tid)),
                _ => None,
            },
            _ => None,
        }
    }
}

impl<'g, 'a> Judge<'g, 'a> {
    pub fn new(graph: &'g Graph<'a>) -> Self {
        let any = |test: fn(&Node) -> bool| {
            graph.members.iter().map(|ids| graph.nodes[ids.clone()].iter().any(test)).collect()
        };
        Self {
            is_anything_moving: graph.is_anything_moving(),
            is_anything_busy: graph.is_anything_busy(),
            is_busy: any(|node| node.is_busy()),
            is_listening: any(|node| node.is_listening()),
            is_serving: graph.nodes.iter().any(|node| node.is_listening() && !node.waits_for_server()),
            lacks_ranks: !ranks::unread(graph).is_empty(),
            graph,
        }
    }

    pub fn cycle(&self, cycle: &[Id]) -> Verdict {
        let nodes = || cycle.iter().map(|&id| &self.graph.nodes[id]);
        match () {
            _ if nodes().all(|node| node.collective.is_some()) => self.disagreement(cycle[0]),
            _ if !nodes().any(|node| node.has_timeout() || node.collective.is_some()) => Verdict::Deadlock,
            _ if nodes().any(|node| node.activity == Activity::Unwatched) => Verdict::Unknown,
            _ => Verdict::Stuck,
        }
    }

    /// Ranks may rightly be in different calls while data moves, or while one that was not read is busy.
    fn disagreement(&self, id: Id) -> Verdict {
        let is_watched = self.graph.nodes[id].activity != Activity::Unwatched;
        if is_watched && !self.is_anything_busy && !self.lacks_ranks { Verdict::Stuck } else { Verdict::Unknown }
    }

    /// `demand` is the most urgent of the waits that end here, and `waiters` are those that wait for it directly.
    pub fn root(&self, id: Id, demand: Option<Urgency>, waiters: &[Id]) -> Option<Judgement<'a>> {
        let node = &self.graph.nodes[id];
        if let Some(judgement) = gpu::judge(node, self.is_anything_moving).filter(|_| node.collective.is_none()) {
            return Some(judgement);
        }
        let (verdict, cause) = match demand {
            _ if node.collective.is_some() => {
                return (!waiters.is_empty() && node.need.is_some()).then(|| (self.disagreement(id), Cause::Departs));
            }
            _ if node.gone_owner().is_some() => return Some((Verdict::Stuck, Cause::OwnerGone(node.gone_owner()?))),
            Some(Urgency::Prompt) if matches!(node.thread.state, 'Z' | 'X') => {
                return Some((Verdict::Stuck, Cause::Exited));
            }
            Some(Urgency::Prompt) => self.needed_now(node, waiters)?,
            _ if self.is_anything_moving => return None,
            Some(Urgency::Completion) => {
                self.fault(node).or_else(|| self.needed_to_finish(id, waiters)).or_else(|| not_idle(node, true))?
            }
            _ => {
                // A server's helper threads keep connections open as a matter of course.
                let matters = !self.is_serving || node.thread.tid == node.process.pid;
                self.fault(node).or_else(|| self.alone(node)).or_else(|| not_idle(node, matters))?
            }
        };
        // One look cannot tell a long wait from a short one.
        let is_watched = node.activity != Activity::Unwatched;
        Some((if is_watched { verdict } else { Verdict::Unknown }, cause))
    }

    /// What is wrong with a thread whether or not anyone waits for it.
    fn fault(&self, node: &Node) -> Option<Judgement<'a>> {
        let may_be_released = || {
            let mut siblings = self.graph.nodes[self.graph.members[node.process_index].clone()].iter();
            siblings.any(|sibling| matches!(sibling.activity, Activity::Working | Activity::Ticking))
        };
        match (node.thread.state, node.activity) {
            ('T' | 't', Activity::Still) => Some((Verdict::Stuck, Cause::Stopped)),
            ('D', Activity::Still | Activity::Unwatched) => Some((Verdict::Stuck, Cause::Uninterruptible)),
            (_, Activity::Spinning) if may_be_released() => Some((Verdict::Unknown, Cause::Spins)),
            (_, Activity::Spinning) => Some((Verdict::Stuck, Cause::Spins)),
            _ => None,
        }
    }

    fn needed_now(&self, node: &Node, waiters: &[Id]) -> Option<Judgement<'a>> {
        let waiters = || waiters.iter().map(|&id| &self.graph.nodes[id]);
        let wakeups = node.thread.motion.map_or(0, |motion| motion.wakeups);
        let spins_in_collective = |waiter: &Node| waiter.collective.is_some() && waiter.activity == Activity::Working;
        let is_receiving = |waiter: &Node| {
            let operation = waiter.collective.as_ref().map(|collective| collective.operation.to_lowercase());
            operation
                .is_some_and(|name| ["broadcast", "bcast", "recv", "scatter"].iter().any(|part| name.contains(part)))
        };
        let is_server =
            node.is_listening() && !matches!(node.syscall(), "read" | "readv" | "recvfrom" | "recvmsg" | "write");
        self.fault(node).or(Some(match node.activity {
            // Workers that take turns at one socket, as in a pre-forking server.
            _ if is_server && waiters().all(|waiter| runs_the_same_code(waiter, node)) => return None,
            // A serving job whose first rank hands out the requests.
            _ if is_server && waiters().all(is_receiving) => (Verdict::Unknown, Cause::Blocked),
            Activity::Working if stays_in_one_function(node) => (Verdict::Unknown, Cause::Busy),
            Activity::Working => (Verdict::Progressing, Cause::Busy),
            Activity::Ticking => (Verdict::Unknown, Cause::Creeping),
            _ if node.thread.wait.is_none() => (Verdict::Unknown, Cause::Unread),
            _ if node.is_parked() && self.is_busy[node.process_index] => (Verdict::Unknown, Cause::HasBusySibling),
            Activity::Polling if wakeups > FEW_WAKEUPS && waiters().any(spins_in_collective) => {
                (Verdict::Unknown, Cause::Blocked)
            }
            Activity::Still if node.sleep_ms().is_some_and(|ms| ms < SHORT_SLEEP_MS) => {
                (Verdict::Unknown, Cause::Blocked)
            }
            _ if node.is_unwakeable => (Verdict::Stuck, Cause::Unwakeable),
            _ => (Verdict::Stuck, Cause::Blocked),
        }))
    }

    fn needed_to_finish(&self, id: Id, waiters: &[Id]) -> Option<Judgement<'a>> {
        let node = &self.graph.nodes[id];
        let is_by_process =
            |&waiter: &Id| self.graph.nodes[waiter].need.as_ref().is_some_and(|need| need.is_by_process);
        if node.is_unwakeable {
            return Some((Verdict::Stuck, self.alone(node).map_or(Cause::Unwakeable, |judgement| judgement.1)));
        } else if !matches!(node.activity, Activity::Still | Activity::Unwatched)
            || (self.is_listening[node.process_index] && waiters.iter().all(is_by_process))
        {
            return None;
        }
        match node.sleep_ms() {
            Some(LONG_SLEEP_MS..) => Some((Verdict::Stuck, Cause::Blocked)),
            Some(_) => Some((Verdict::Unknown, Cause::Blocked)),
            None if node.is_listening() || node.is_parked() || node.syscall() == "rt_sigsuspend" => self.alone(node),
            None => self.alone(node).or(Some((Verdict::Unknown, Cause::Blocked))),
        }
    }

    /// A thread that nobody is seen to wait for.
    fn alone(&self, node: &Node) -> Option<Judgement<'a>> {
        let kind = node.need.as_ref().map(|need| need.kind);
        let sure_if = |is_sure| if is_sure { Verdict::Stuck } else { Verdict::Unknown };
        match kind {
            Some(Kind::Native(Via::PipeWrite | Via::SocketWrite)) => Some((Verdict::Stuck, Cause::Blocked)),
            // A plain Lock also serves as a signal between threads.
            Some(Kind::Python(Awaited::Lock)) if !node.is_unwakeable => None,
            Some(kind) if kind.urgency() == Urgency::Prompt => Some((sure_if(node.is_unwakeable), Cause::OwnerUnknown)),
            Some(Kind::Python(Awaited::QueueJoin | Awaited::QueuePut | Awaited::Barrier | Awaited::PoolResult))
                if node.is_unwakeable =>
            {
                Some((Verdict::Stuck, Cause::Unwakeable))
            }
            // A signal handler may post a semaphore or write to a pipe, and many programs end that way.
            _ if node.is_unwakeable => {
                Some((sure_if(!node.is_parked() && node.native_via() != Some(Via::Poll)), Cause::Unwakeable))
            }
            _ if node.thread.wait.is_none() && node.thread.frames.is_empty() && node.thread.state == 'R' => {
                Some((Verdict::Unknown, Cause::Unread))
            }
            _ => None,
        }
    }

    /// Pools that sleep on their work, and tasks that await each other.
    pub fn python_findings(&self) -> Vec<Finding<'a>> {
        let mut findings = Vec::new();
        let mut add = |verdict, cause, culprits| {
            findings.push(Finding { verdict, cause, culprits, waiters: Vec::new(), chain: Vec::new() });
        };
        for (process, members) in self.graph.snapshot.processes.iter().zip(&self.graph.members) {
            let Some(python) = process.python.as_ref().filter(|_| !members.is_empty()) else { continue };
            for pool in python.pools.iter().filter(|pool| pool.queued.is_some_and(|queued| queued > 0)) {
                let workers: Vec<_> =
                    pool.workers.iter().filter_map(|worker| self.graph.thread(members.start, worker.tid)).collect();
                let is_asleep = workers.iter().all(|&id| self.graph.nodes[id].activity == Activity::Still);
                if is_asleep && !workers.is_empty() && pool.workers.iter().all(|worker| !worker.busy) {
                    add(Verdict::Stuck, Cause::PoolAsleep(pool), workers);
                }
            }
            if let Some(cycle) = task_cycle(python) {
                let runs_loop = |&id: &Id| {
                    self.graph.nodes[id]
                        .thread
                        .frames
                        .iter()
                        .any(|frame| frame.function.as_deref() == Some("run_forever"))
                };
                add(
                    Verdict::Deadlock,
                    Cause::TaskCycle(cycle),
                    vec![members.clone().find(runs_loop).unwrap_or(members.start)],
                );
            }
        }
        findings
    }
}

/// A wait that holds up no thread that we see, and yet may not be a wait for work.
fn not_idle<'a>(node: &Node, matters: bool) -> Option<Judgement<'a>> {
    let is_long = node.sleep_ms().is_some_and(|ms| ms >= LONG_SLEEP_MS);
    match node.syscall() {
        _ if node.blocks_event_loop() => {
            Some((if is_long { Verdict::Stuck } else { Verdict::Unknown }, Cause::BlocksEventLoop))
        }
        _ if !matters => None,
        _ if node.waits_for_server() => Some((Verdict::Unknown, Cause::Server)),
        // As of a named pipe that nobody else has opened.
        "open" | "openat" | "openat2" => Some((Verdict::Unknown, Cause::Blocked)),
        _ => None,
    }
}

/// Whether both threads were started for the same loop: they share a function beyond those that start any thread.
fn runs_the_same_code(first: &Node, second: &Node) -> bool {
    let is_own = |frame: &&Frame| match frame.is_python() {
        true => !frame.file.as_deref().is_some_and(model::python::is_standard_library),
        false => !["libc", "libpthread", "libstdc++", "ld-"].iter().any(|start| frame.module.starts_with(start)),
    };
    let has_python = first.thread.frames.iter().any(Frame::is_python);
    let path = |node: &Node<'_>| -> Vec<Frame> {
        node.thread
            .frames
            .iter()
            .rev()
            .filter(|frame| frame.is_python() == has_python)
            .filter(is_own)
            .cloned()
            .collect()
    };
    let (first, second) = (path(first), path(second));
    // The two part ways inside one function, or in a stripped program, close together.
    let Some((a, b)) = first.iter().zip(&second).find(|(a, b)| place(a) != place(b)) else { return !first.is_empty() };
    let is_near = a.offset.zip(b.offset).is_some_and(|(a, b)| a.abs_diff(b) < 2048);
    a.module == b.module && a.function == b.function && (a.function.is_some() || is_near)
}

/// Whether a busy thread may be in an endless loop: all but its innermost frame stood still.
fn stays_in_one_function(node: &Node) -> bool {
    let frames = &node.thread.frames;
    let innermost = frames.iter().position(Frame::is_python).or_else(|| frames.iter().position(|frame| !frame.inlined));
    node.thread.motion.is_some_and(|motion| motion.steady_frames + innermost.unwrap_or(0) + 1 >= frames.len())
}

/// Only tasks with a name of their own, and one task to await, can be followed.
fn task_cycle(python: &PythonProcess) -> Option<Vec<&str>> {
    let mut next = FxHashMap::default();
    for task in &python.tasks {
        let awaited = if let [only] = &task.awaits[..] { Some(only.as_str()) } else { None };
        next.entry(task.name.as_str()).and_modify(|known| *known = None).or_insert(awaited);
    }
    let mut visited_from = FxHashMap::default();
    for (start, task) in python.tasks.iter().enumerate() {
        let mut at = Some(task.name.as_str());
        while let Some(name) = at.filter(|name| !visited_from.contains_key(name)) {
            visited_from.insert(name, start);
            at = next.get(name).copied().flatten();
        }
        if let Some(entry) = at.filter(|name| visited_from.get(name) == Some(&start)) {
            let step = |name: &&str| next.get(name).copied().flatten().filter(|&name| name != entry);
            return Some(std::iter::successors(Some(entry), step).collect());
        }
    }
    None
}
