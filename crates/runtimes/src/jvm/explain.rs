//! Java's threads as actors.

use facts::{Actor, BySignal, ByStack, Facts, Id, Nature, Party, Pose, Purpose, Reach, Retries, Trap, Wait, What};
use model::Frame;
use rustc_hash::FxHashMap;

use super::evidence::{Awaited, Evidence, JavaThread, On, Owner};
use super::names::{self, LAUNCHER};
use super::tables::LIBRARY;
use crate::runtime::{actor_of, function};

/// A thread that sleeps longer is only there to keep the program alive.
const FOR_GOOD_MS: u64 = 24 * 3600 * 1000;
/// One of a monitor's waiters checks on it, after 1, 8, 64 and 512 ms and then each second.
const FIRST_CHECKS: u64 = 8;

const ONE_ORDER: &str = "take the locks in one order everywhere, and call no foreign code while holding one";
const NO_UPGRADE: &str = "a read lock cannot become a write lock: release it first";
const OWN_POOL: &str =
    "a task must not wait for one that is queued in its own pool: use another pool, or compose the futures";
const CLASS_CYCLE: &str = "static initialisers must not need each other, or wait for a thread that uses their class";
const UNLOCK: &str = "look for a path that leaves without unlock(); put it in a finally block";
const SHUT_DOWN: &str = "an executor's threads keep the program alive until shutdown() is called";
const READ_WHILE_WAITING: &str = "read or redirect the child's output before waitFor(), or it blocks on a full pipe";
const COUNTED_LOOP: &str = "a compiled loop has no safepoint in it: -XX:+UseCountedLoopSafepoints gives it one";

pub fn add<'a>(facts: &mut Facts<'a>, family: usize, last: &Evidence<&'a str>, first: Option<&Evidence<&'a str>>) {
    let ids = facts.families[family].threads.clone();
    if last.threads.is_empty() {
        return facts.unread.push((ids.start, "Java's threads and locks"));
    }
    facts.unread.extend(last.has_virtual_threads.then_some((ids.start, "virtual threads")));
    let first = first.filter(|_| facts.snapshot.processes[family].watch.is_some());
    let earlier: Option<FxHashMap<_, _>> = first.map(|first| first.threads.iter().map(|it| (it.tid, it)).collect());
    let mut unowned = ByStack::default();
    for actor in &mut facts.actors[ids.clone()] {
        give_purpose(actor);
    }
    let java: Vec<_> =
        last.threads.iter().filter_map(|thread| Some((actor_of(facts, family, thread.tid)?, thread))).collect();
    let is_reaper = |id: &Id| names::is_in(facts.actors[*id].frames, "java.lang.ProcessHandleImpl.waitForProcessExit");
    let reapers: Vec<_> = java.iter().map(|it| it.0).filter(is_reaper).map(Party::Actor).collect();
    for &(id, thread) in &java {
        let actor = &mut facts.actors[id];
        let before = earlier.as_ref().map(|earlier| earlier.get(&thread.tid).and_then(|it| it.awaits.as_ref()));
        match &thread.awaits {
            _ if actor.thread.wait.is_none() => {}
            Some(awaited) => {
                add_owned(actor, awaited, before.is_none_or(|then| then.is_some_and(|it| it.owners == awaited.owners)))
            }
            None if actor.pose != Pose::Parked => {}
            None if names::is_in(actor.frames, "java.lang.Thread.sleep") => {
                (actor.what, actor.wait) = (What::new("Thread.sleep", None), None);
                actor.pose = Pose::Sleeps(actor.thread.timeout_ms().unwrap_or(u64::MAX));
            }
            None if names::is_in(actor.frames, "java.lang.ProcessImpl.waitFor") => {
                let wait =
                    Wait { reach: Reach::Anyone, ..Wait::new(Nature::Completion, "child", reapers.iter().copied()) };
                (actor.what, actor.wait) = (What::new("Process.waitFor", None), Some(wait));
                actor.trouble_mut().cycle_cure = Some(READ_WHILE_WAITING);
            }
            None if actor.is_lead && !actor.frames.iter().any(Frame::is_managed) => await_the_rest(actor, &java),
            None => {
                if let Some((noun, nature, via)) =
                    unowned.get(actor.frames, || names::unowned_wait(actor.frames)).clone()
                {
                    let wait = Wait { reach: Reach::Few, by_signal: BySignal::Never, ..Wait::new(nature, via, []) };
                    if !thread.is_daemon && noun == "ThreadPoolExecutor.getTask" {
                        actor.trouble_mut().cure = Some(SHUT_DOWN);
                    }
                    (actor.what, actor.wait) = (What::new(noun, None), Some(wait));
                }
            }
        }
    }
    let may_act = |&id: &Id| facts.actors[id].sleep_ms() < Some(FOR_GOOD_MS);
    let few: Vec<_> = ids.filter(may_act).collect();
    facts.families[family].few = few;
    if let Some(earlier) =
        earlier.filter(|_| last.safepoint.is_some() && first.is_some_and(|it| it.safepoint == last.safepoint))
    {
        let is_late =
            |it: &&(Id, &JavaThread<_>)| it.1.is_unsafe && earlier.get(&it.1.tid).is_some_and(|then| then.is_unsafe);
        hold_up_safepoint(facts, family, &java.iter().filter(is_late).map(|it| it.0).collect::<Vec<_>>());
    }
}

/// The launcher's first thread only waits for the one that it has started to run `main`.
fn give_purpose(actor: &mut Actor) {
    let has = |module: &str| actor.frames.iter().any(|frame| &*frame.module == module);
    let is_machines = has(LIBRARY) && !has(LAUNCHER) && !actor.is_main() && actor.thread.python.is_none();
    if has(LAUNCHER) && actor.is_main() && !has(LIBRARY) {
        (actor.purpose, actor.pose, actor.is_lead, actor.wait) = (Purpose::Wrapper, Pose::Parked, false, None);
    } else if has(LAUNCHER) {
        actor.is_lead = true;
    } else if actor.frames.iter().any(|frame| names::is_housekeeping(function(frame)))
        || (is_machines && actor.thread.end == model::End::Complete && !actor.frames.iter().any(Frame::is_managed))
    {
        actor.purpose = Purpose::Housekeeping;
        actor.wait.take_if(|wait| wait.nature == Nature::Signal);
    }
}

fn add_owned<'a>(actor: &mut Actor<'a>, awaited: &Awaited<&'a str>, has_same_owners: bool) {
    let (nature, via, cure) = match awaited.on {
        On::Monitor => (Nature::Lock, "monitor", Some(ONE_ORDER)),
        On::Lock => (Nature::Lock, "lock", Some(ONE_ORDER)),
        On::Readers => (
            Nature::Lock,
            "rwlock",
            Some(if awaited.owners.contains(&Owner::Thread(actor.thread.tid)) { NO_UPGRADE } else { ONE_ORDER }),
        ),
        On::Class => (Nature::Lock, "class-init", Some(CLASS_CYCLE)),
        On::Join => (Nature::Completion, "join", None),
        On::Future => (Nature::Completion, "future", None),
        On::QueuedFuture => (Nature::Completion, "future", Some(OWN_POOL)),
    };
    let party = |owner: &Owner| match *owner {
        Owner::Thread(tid) => Party::Thread(tid),
        Owner::Ended => Party::Gone(None),
        Owner::Unread => Party::Outside,
    };
    let runs = actor.thread.track.as_ref().map_or(0, |track| track.runs());
    let only_checks = runs <= FIRST_CHECKS + actor.process.watch.map_or(0, |watch| watch.duration_ms / 500);
    let wait = Wait {
        needs_all: awaited.on == On::Readers && awaited.owners.len() > 1,
        reach: if awaited.owners.is_empty() && nature == Nature::Lock { Reach::Few } else { Reach::Anyone },
        retries: if awaited.on == On::Monitor && only_checks { Retries::Forever } else { Retries::Never },
        by_signal: BySignal::Never,
        is_inferred: awaited.is_inferred,
        ..Wait::new(nature, via, awaited.owners.iter().map(party))
    };
    (actor.what, actor.wait) = (What::new(awaited.noun, awaited.name), has_same_owners.then_some(wait));
    actor.trouble_mut().cycle_cure = cure;
    actor.trouble_mut().cure = (nature == Nature::Lock && awaited.owners == [Owner::Ended]).then_some(UNLOCK);
}

/// Once `main` has returned, its thread waits for every other that is no daemon.
fn await_the_rest(actor: &mut Actor, java: &[(Id, &JavaThread<&str>)]) {
    let others = java.iter().filter(|it| !it.1.is_daemon && it.1.tid != actor.thread.tid).map(|it| Party::Actor(it.0));
    let wait = Wait { needs_all: true, reach: Reach::Anyone, ..Wait::new(Nature::Completion, "join", others) };
    if !wait.parties.is_empty() {
        (actor.what, actor.wait) = (What::new("the program's end", None), Some(wait));
    }
}

fn hold_up_safepoint(facts: &mut Facts, family: usize, late: &[Id]) {
    for id in facts.families[family].threads.clone().take_while(|_| !late.is_empty()) {
        let actor = &mut facts.actors[id];
        if late.contains(&id) {
            actor.wait.take_if(|wait| wait.parties.is_empty());
            actor.trouble_mut().trap = Some(Trap::DelaysSafepoint);
            actor.trouble_mut().cure = actor.frames.first().is_some_and(Frame::is_managed).then_some(COUNTED_LOOP);
        } else if names::awaits_safepoint(actor.frames) {
            let wait = Wait::new(Nature::Delivery, "safepoint", late.iter().copied().map(Party::Actor));
            (actor.what, actor.wait) =
                (What::new("a safepoint", None), Some(Wait { retries: Retries::Freely, ..wait }));
        }
    }
}
