//! multiprocessing and `ProcessPoolExecutor`: locks that processes share, and pools of workers.

mod evidence;
mod job;
mod read_locks;
mod read_pools;

use evidence::{Evidence, On, RUNTIME, Signal, Waiting};
use facts::{Actor, BySignal, ByStack, Facts, Loss, Nature, Party, Purpose, Reach, Retries, Trap, Wait, What};
use job::{Job, Readings};
use model::python::{Awaited, is_standard_library};
use model::{Death, Frame, Process, RuntimeRecord};
use python::Surveyor;
use read_locks::{QUEUES, Semaphores};
use read_pools::{EXECUTOR, POOL, Pools};

use crate::runtime::{Runtime, Target, actor_of, is_function, plain};

const DEAD_HOLDER: &str = "the kernel does not release these locks when their holder dies: stop workers by a message, not by kill, and restart the job";
const DEAD_SLEEPER: &str =
    "a process that dies inside wait() breaks an Event or a Condition for good: use a pipe or a shared value instead";
const DEAD_WORKER: &str = "find what kills the worker (often the OOM killer); ProcessPoolExecutor raises BrokenProcessPool where Pool waits for ever";
const BAD_RESULT: &str = "a result or an exception that cannot be unpickled ends that thread: look for its traceback, and make the class picklable";
const UNDRAINED: &str =
    "a process cannot exit before what it put in a Queue has been read: empty the queue before join()";

const HELPERS: [(&str, &str); 6] = [
    (POOL, "_handle_workers"),
    (POOL, "_handle_tasks"),
    (POOL, "_handle_results"),
    (EXECUTOR, "run"),
    (EXECUTOR, "_queue_management_worker"),
    (QUEUES, "_feed"),
];
const SERVICES: [(&str, &str); 2] =
    [("/multiprocessing/resource_tracker.py", "main"), ("/multiprocessing/forkserver.py", "main")];

pub struct Multiprocessing;

impl Runtime for Multiprocessing {
    fn read(&self, target: &Target, process: &mut Process) -> Option<RuntimeRecord> {
        let python = target.python?;
        let (heap, module) = (&python.heap, python.module("multiprocessing.process")?);
        let semaphores = Semaphores::read(target, python);
        let pools = Pools::read(python, &semaphores);
        let is_child = heap.attribute(module, "_parent_process").is_some_and(|parent| !heap.is_none(parent));
        let deaths = deaths(python, module).unwrap_or_default();
        let mut evidence =
            Evidence::<String> { is_child, deaths, contended: semaphores.holds(), ..Evidence::default() };
        let waits = process.threads.iter().filter_map(|it| Some((it.tid, it.python.as_ref()?.wait.as_ref()?)));
        let waits: rustc_hash::FxHashMap<_, _> = waits.collect();
        for (thread, frames) in python.stacks() {
            let (tid, known) = (thread.tid, waits.get(&thread.tid));
            evidence.sleepers.extend(semaphores.slept_on(frames).map(|inode| (tid, inode)));
            evidence.workers.extend(pools.worker(tid, frames));
            let on_lock = || semaphores.wait(frames, thread.futex?);
            let on_other = || joined(python, frames).or_else(|| pools.wait(frames, known?)).map(|on| (on, None));
            let wait = on_lock().or_else(on_other).filter(|_| known.is_none_or(|it| it.on != Awaited::Batch));
            let name = |object| python.name_of(frames, None).or_else(|| python.name_of(frames, object));
            evidence.waits.extend(wait.map(|(on, object)| Waiting { tid, on, name: plain(name(object)) }));
        }
        evidence.pools = pools.found.into_iter().map(|found| found.0).collect();
        // Many programs only import it.
        let is_unused = semaphores.is_empty() && evidence == Evidence { is_child, ..Evidence::default() };
        RuntimeRecord::new(RUNTIME, &evidence, Vec::new()).filter(|_| !is_unused)
    }

    fn explain(&self, facts: &mut Facts) {
        let mut known = ByStack::default();
        for actor in facts.actors.iter_mut().filter(|actor| actor.thread.python.is_some()) {
            let Some(purpose) = *known.get(actor.frames, || purpose(actor.frames)) else { continue };
            actor.purpose = purpose;
            if actor.wait.as_ref().is_some_and(|wait| wait.nature == Nature::Output) {
                actor.trouble_mut().cycle_cure = Some(UNDRAINED);
            }
        }
        let Some(job) = Job::gather(facts) else { return };
        for (family, readings) in &job.readings {
            facts.families[*family]
                .deaths
                .extend(readings.0.deaths.iter().filter(|_| facts.snapshot.processes[*family].inner_pid.is_none()));
            let has_gone_on = |first: &Evidence<_>| first.workers != readings.0.workers;
            facts.families[*family].have_tasks_moved |= readings.1.as_ref().is_some_and(has_gone_on);
            for waiting in &readings.0.waits {
                let id = actor_of(facts, *family, waiting.tid)
                    .filter(|&id| facts.actors[id].wait.as_ref().is_some_and(|it| it.via != "gil"));
                let Some((id, (noun, found))) =
                    id.and_then(|id| Some((id, wait(facts, &job, *family, readings, &waiting.on)?)))
                else {
                    continue;
                };
                apply(&mut facts.actors[id], noun.map(|noun| What::new(noun, waiting.name)), found);
            }
        }
    }
}

/// The children that have failed, of those whose objects the program still has.
fn deaths(python: &Surveyor, module: u64) -> Option<Vec<Death>> {
    const MOST: usize = 1024;
    let heap = &python.heap;
    let death = |reference: u64| {
        let popen = heap.attribute(heap.body(reference, 0)?, "_popen")?;
        let status = heap.number_at(popen, "returncode").filter(|&status| status != 0)?;
        Some(Death { pid: heap.number_at(popen, "pid")?, status })
    };
    // A child has a copy of its parent's list.
    heap.attribute(module, "_parent_process").filter(|&parent| heap.is_none(parent))?;
    Some(heap.set_items(heap.attribute(module, "_dangling.data")?)?.into_iter().take(MOST).filter_map(death).collect())
}

fn joined(python: &Surveyor, frames: &[&python::Frame]) -> Option<On> {
    let mut library = frames.iter().take_while(|frame| frame.is_standard_library());
    let join = library.find(|frame| frame.is("/multiprocessing/process.py", "join"))?;
    python.heap.number_at(python.heap.variable(join, "self")?, "_popen.pid").map(On::Process)
}

fn purpose(frames: &[Frame]) -> Option<Purpose> {
    let mut python = frames.iter().filter(|frame| frame.is_python());
    let is_own = |frame: &&Frame| frame.file.as_deref().is_some_and(is_standard_library);
    let is_any = |frame: &Frame, list: &[(&str, &str)]| list.iter().any(|(file, name)| is_function(frame, file, name));
    // A forkserver's child goes on inside the server's own frame.
    let is_served = |frame: &&Frame| is_function(frame, "/multiprocessing/process.py", "_bootstrap");
    python.by_ref().take_while(|frame| is_own(frame) && !is_served(frame)).find_map(|frame| match () {
        _ if is_any(frame, &SERVICES) => Some(Purpose::Wrapper),
        _ => is_any(frame, &HELPERS).then_some(Purpose::Helper),
    })
}

/// The wait, and why it cannot end.
type Found<'a> = (Wait<'a>, Option<Trap<'a>>);

/// With what to call it, unless the thread's own words will do.
fn wait<'a>(
    facts: &Facts<'a>,
    job: &Job<'a>,
    family: usize,
    readings: &Readings,
    on: &On,
) -> Option<(Option<&'static str>, Found<'a>)> {
    let host = &*facts.snapshot.processes[family].host;
    let on_parties = |nature, via, parties: Option<Vec<Party<'a>>>, trap| {
        let trap = parties.is_none().then_some(trap);
        (Wait { reach: Reach::Job, ..Wait::new(nature, via, parties.unwrap_or_default()) }, trap)
    };
    let held = |nature, via, inode| {
        let (wait, trap) = on_parties(nature, via, job.holders((host, inode)), Trap::HolderDied);
        (Wait { retries: Retries::OnTimeout, ..wait }, trap)
    };
    // A process that multiprocessing did not start shares these only with its descendants.
    let reach = if facts.families.len() == 1 && !readings.0.is_child { Reach::Process } else { Reach::Job };
    let on_anyone =
        |nature| (Wait { reach, by_signal: BySignal::ThroughHandler, ..Wait::new(nature, "condition", []) }, None);
    Some(match *on {
        On::Lock(inode) => (Some("multiprocessing.Lock"), held(Nature::Lock, "lock", inode)),
        On::Permit(inode) => (Some("multiprocessing.Semaphore"), held(Nature::Completion, "lock", inode)),
        On::Turn(inode) => (Some("the read lock of Queue"), held(Nature::Signal, "lock", inode)),
        On::Room => (Some("Queue.put"), on_anyone(Nature::Handover)),
        On::Sleepers(inode) => (
            Some("Condition.notify"),
            on_parties(Nature::Delivery, "condition", job.sleepers((host, inode)), Trap::SleeperDied),
        ),
        On::Signal(Signal::Event) => (Some("Event.wait"), on_anyone(Nature::Signal)),
        On::Signal(Signal::Condition) => (Some("Condition.wait"), on_anyone(Nature::Signal)),
        On::Signal(Signal::Semaphore) => (Some("Semaphore.acquire"), on_anyone(Nature::Signal)),
        On::Signal(Signal::Barrier) => (Some("Barrier.wait"), on_anyone(Nature::Handover)),
        On::Signal(Signal::QueueJoin) => (Some("Queue.join"), on_anyone(Nature::Handover)),
        On::Process(pid) => {
            let child = facts.snapshot.processes[job.kin.descendant(family, pid)?].pid;
            (Some("Process.join"), (Wait::new(Nature::Completion, "child", [Party::Process(child)]), None))
        }
        On::Results { pool, ref jobs } => {
            let [last, first] =
                [Some(&readings.0), readings.1.as_ref()].map(|it| it?.pools.iter().find(|it| it.key == pool));
            let (parties, is_read, trap) = match job.owers(facts, family, (last?, first), jobs) {
                Ok((parties, is_read)) => (parties, is_read, None),
                Err(loss) => (Vec::new(), false, Some(Trap::WorkLost(loss))),
            };
            (None, (Wait { is_inferred: !is_read, ..Wait::new(Nature::Completion, "future", parties) }, trap))
        }
    })
}

fn apply<'a>(actor: &mut Actor<'a>, what: Option<What<'a>>, (wait, trap): Found<'a>) {
    actor.what = what.unwrap_or_else(|| actor.what.clone());
    actor.wait = Some(wait);
    actor.trouble.iter_mut().for_each(|trouble| trouble.cycle_cure = None);
    let Some(trap) = trap else { return };
    let trouble = actor.trouble_mut();
    trouble.trap = Some(trap);
    trouble.cure = Some(match trap {
        Trap::SleeperDied => DEAD_SLEEPER,
        Trap::WorkLost(Loss::CollectorEnded) => BAD_RESULT,
        Trap::WorkLost(_) => DEAD_WORKER,
        _ => DEAD_HOLDER,
    });
}
