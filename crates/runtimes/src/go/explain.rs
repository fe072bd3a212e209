//! Goroutines as actors. One that is on a thread is that thread.

use std::collections::BTreeMap;

use facts::{Actor, BySignal, Facts, Id, Kind, Listens, Nature, Party, Pose, Purpose, Reach, Trap, Wait, What};
use model::{Frame, Routine};
use rustc_hash::FxHashMap;

use super::evidence::{Evidence, On, Row, Share, Stranded};
use super::names;
use crate::runtime::{actor_of, function};

/// A goroutine that runs this often, and not from a sleep, is serving somebody.
const SERVING_RUNS_PER_SECOND: u64 = 40;
/// Thousands may owe one group its `Done`. Each is an edge from each of its waiters.
const MOST_EDGES: usize = 1 << 20;
const SCHEDULER: [&str; 5] =
    ["runtime.mstart", "runtime.mcall", "runtime.morestack", "runtime.goexit", "runtime.clone"];

const ONE_ORDER: &str =
    "Go's locks are not re-entrant: take each once and in one order, and do not wait on a channel while holding one";
const READ_TWICE: &str = "a waiting writer keeps new readers out, so never take RLock again while holding it";
const DEFER_UNLOCK: &str = "look for a path that returns without Unlock; defer it straight after Lock";
const DEFER_DONE: &str = "look for a path that returns without Done; defer it at the start of each goroutine";

struct Scene<'e, 'a> {
    last: &'e Evidence<&'a str>,
    ids: FxHashMap<u64, Id>,
    holders: FxHashMap<(u64, Share), Vec<Id>>,
    stranded: FxHashMap<u64, &'e Stranded>,
    rows: FxHashMap<u64, On>,
    edges: usize,
}

pub fn add<'a>(facts: &mut Facts<'a>, family: usize, last: &Evidence<&'a str>, first: Option<&Evidence<&'a str>>) {
    let process = &facts.snapshot.processes[family];
    let (routines, leader) = (&process.routines, facts.families[family].threads.start);
    let is_read = !routines.is_empty() && routines.len() == last.rows.len() && !process.threads.is_empty();
    if !is_read || last.is_cut {
        facts.unread.push((leader, "goroutines"));
    }
    if !is_read {
        return;
    }
    let wakeups = mark_scheduler(facts, family);
    let watched_ms = process.watch.map_or(0, |watch| watch.duration_ms);
    let is_often = |times: u64| times.saturating_mul(1000) >= watched_ms.max(1).saturating_mul(SERVING_RUNS_PER_SECOND);
    let first = first.filter(|first| process.watch.is_some() && !first.rows.is_empty());
    let earlier: Option<FxHashMap<_, _>> = first.map(|first| first.rows.iter().map(|row| (row.0, row)).collect());
    // Where runs are not counted, one that came back to the same place with the same variables looks as if it had stayed.
    let is_blind = !last.counts_runs && is_often(wakeups / 4);
    let mut has_moved = first.is_some_and(|first| first.sum_of_ids != last.sum_of_ids || is_blind);

    let (mut ids, mut added) = (FxHashMap::default(), Vec::new());
    for (routine, row @ &Row(id, place, variables, runs, on, _)) in routines.iter().zip(&last.rows) {
        let before = earlier.as_ref().map(|earlier| earlier.get(&id));
        let is_same = |then: &&Row| (then.1, then.2, then.3, then.4) == (place, variables, runs, on);
        let has_stayed = before.map(|then| then.is_some_and(is_same) && on != On::Ready && !is_blind);
        if let Some(then) = before.flatten().filter(|_| !routine.is_runtimes) {
            let is_between_sleeps =
                [then.4, on].contains(&On::Sleep) && [then.4, on].iter().any(|it| matches!(it, On::Ready | On::Thread));
            has_moved |= (then.1 != place && !is_between_sleeps)
                || (on != On::Sleep && is_often(runs.wrapping_sub(then.3).into()));
        }
        let thread = routine.tid.and_then(|tid| actor_of(facts, family, tid));
        if let Some(thread) = thread.filter(|_| on == On::Thread && !routine.is_runtimes) {
            let actor = &mut facts.actors[thread];
            (actor.purpose, actor.is_lead) = (Purpose::Program, actor.is_lead || id == 1);
            ids.insert(id, thread);
        } else if !routine.is_runtimes {
            ids.insert(id, facts.actors.len());
            added.push((facts.actors.len(), row, has_stayed));
            // A thread that has called Go from C waits for the goroutine that runs its call.
            let caller =
                thread.filter(|_| routine.frames.iter().any(|frame| function(frame) == "runtime.cgocallbackg"));
            if let Some(caller) = caller {
                let wait = Wait::new(Nature::Completion, "task", [Party::Actor(facts.actors.len())]);
                let actor = &mut facts.actors[caller];
                (actor.purpose, actor.what, actor.wait) =
                    (Purpose::Program, What::new("a call of Go", None), Some(wait));
                actor.is_lead = actor.is_main();
            }
            let base = Actor::thread(process, family, facts.actors[thread.unwrap_or(leader)].thread);
            facts.actors.push(actor(base, routine, row, has_stayed));
        }
    }
    facts.families[family].have_tasks_moved |= has_moved;
    facts.families[family].has_handlers =
        Some(routines.iter().flat_map(|it| it.frames.iter().rev().take(3)).any(|it| function(it) == "os/signal.loop"));
    facts.families[family].routines = added.first().map_or(0, |it| it.0)..added.last().map_or(0, |it| it.0 + 1);

    let mut holders = FxHashMap::<_, Vec<Id>>::default();
    last.holds.iter().for_each(|hold| holders.entry((hold.object, hold.share)).or_default().extend(ids.get(&hold.by)));
    let stranded = last.stranded.iter().map(|it| (it.id, it)).collect();
    let rows = last.rows.iter().take_while(|_| !last.stranded.is_empty()).map(|row| (row.0, row.4)).collect();
    let (mut scene, names) =
        (Scene { last, ids, holders, stranded, rows, edges: 0 }, FxHashMap::from_iter(last.names.iter().copied()));
    let mut leaked = BTreeMap::new();
    for (id, row, has_stayed) in added {
        let actor = &mut facts.actors[id];
        actor.what.name = names.get(&row.5).copied().filter(|_| row.4.needs().is_some() || row.4 == On::Cond);
        if has_stayed != Some(false) {
            scene.add_wait(actor, row);
        }
        if has_stayed == Some(true) && scene.stranded.contains_key(&row.0) {
            *leaked.entry(names::own_function(actor.frames)).or_insert(0usize) += 1;
        }
    }
    if let Some((place, _)) = leaked.iter().max_by_key(|it| it.1) {
        let notice = match leaked.values().sum() {
            1usize => format!("a goroutine in {place} can never be woken"),
            all => format!("{all} goroutines can never be woken; the commonest place is {place}"),
        };
        facts.families[family].notices.push(notice);
    }
}

/// Returns how often its threads have woken.
fn mark_scheduler(facts: &mut Facts, family: usize) -> u64 {
    let mut wakeups = 0u64;
    for actor in &mut facts.actors[facts.families[family].threads.clone()] {
        let has = |names: &[&str]| actor.frames.iter().any(|frame: &Frame| names.contains(&function(frame)));
        if has(&["runtime.sysmon"]) {
            actor.purpose = Purpose::Housekeeping;
        } else if has(&SCHEDULER) {
            (actor.purpose, actor.is_lead) = (Purpose::Helper, false);
            wakeups = wakeups.saturating_add(actor.thread.track.as_ref().map_or(0, |track| track.runs()));
        }
        // It rests until there is a goroutine to run.
        if has(&["runtime.notesleep", "runtime.notetsleep", "runtime.notetsleepg", "runtime.netpoll"]) {
            actor.wait = None;
        }
    }
    wakeups
}

fn actor<'a>(base: Actor<'a>, routine: &'a Routine, row: &Row, has_stayed: Option<bool>) -> Actor<'a> {
    let &Row(id, .., on, object) = row;
    let noun = match (on, object) {
        (On::Send, 0) => "chan send (nil chan)",
        (On::Receive, 0) => "chan receive (nil chan)",
        _ => on.noun().unwrap_or(&routine.state),
    };
    Actor {
        kind: Kind::Routine { noun: &routine.kind, id, has_stayed },
        frames: &routine.frames,
        is_lead: id == 1,
        what: What::new(noun, None),
        pose: match on {
            On::Sleep => Pose::Sleeps(object),
            On::Nothing => Pose::Sleeps(u64::MAX),
            On::Network | On::Listener => Pose::Polls,
            On::Other | On::Unread | On::Thread | On::Ready => Pose::Other,
            _ => Pose::Parked,
        },
        listens: (on == On::Listener).then_some(Listens::ForAnyone),
        asks_server: matches!(on, On::Network | On::Select) && names::asks_server(&routine.frames),
        ..base
    }
}

impl Scene<'_, '_> {
    /// A receiver that comes back for more is a worker, and it is no news that one has no work.
    fn is_worker(&self, id: u64) -> bool {
        id != 1
            && matches!(self.rows.get(&id), Some(On::Receive | On::Select))
            && self.stranded.get(&id).is_some_and(|it| it.is_in_loop)
    }

    fn add_wait(&mut self, actor: &mut Actor, row: &Row) {
        let &Row(id, .., on, object) = row;
        let stranded = self.stranded.get(&id).copied();
        let (nature, via) = match (on, stranded) {
            (On::Mutex | On::Once, _) => (Nature::Lock, "mutex"),
            (On::WriteLock | On::Readers | On::ReadLock, _) => (Nature::Lock, "rwlock"),
            (On::WaitGroup, _) => (Nature::Completion, "wait-group"),
            (On::Send | On::Cond, Some(_)) => {
                (Nature::Completion, if on == On::Send { "channel" } else { "condition" })
            }
            (On::Send, None) => (Nature::Handover, "channel"),
            (On::Cond, None) => (Nature::Input, "condition"),
            (On::Receive | On::Select, Some(stranded)) if !self.is_worker(id) => {
                (if stranded.has_purpose { Nature::Completion } else { Nature::Signal }, "channel")
            }
            (On::Receive | On::Select, _) => (Nature::Input, "channel"),
            _ => return,
        };
        let holders =
            |object| on.needs().and_then(|share| self.holders.get(&(object, share))).map_or(&[][..], Vec::as_slice);
        let (known, unsure) = (holders(object), holders(0));
        let mut parties: Vec<_> =
            known.iter().take(MOST_EDGES.saturating_sub(self.edges).max(1)).copied().map(Party::Actor).collect();
        self.edges += parties.len();
        let is_missing = on.needs().is_some()
            && known.is_empty()
            && (stranded.is_some() || (unsure.is_empty() && self.last.are_holds_whole));
        // Only a lock's holder is to unlock it, whoever else can reach it.
        if let Some(stranded) = stranded.filter(|_| known.is_empty() && on.needs().is_none()) {
            let wakers = stranded.wakers.iter().filter(|&&it| !(self.is_worker(id) && self.is_worker(it)));
            parties.extend(wakers.filter_map(|it| self.ids.get(it)).copied().map(Party::Actor));
        }
        if on == On::WaitGroup && known.is_empty() && !is_missing {
            parties.push(Party::Outside);
        }
        actor.wait = Some(Wait {
            needs_all: known.len() > 1 && matches!(on, On::WaitGroup | On::Readers),
            reach: if stranded.is_some() { Reach::Nobody } else { Reach::Anyone },
            by_signal: BySignal::Never,
            is_inferred: true,
            ..Wait::new(nature, via, parties)
        });
        if is_missing {
            actor.trouble_mut().trap = Some(Trap::NobodyReleases);
            actor.trouble_mut().cure = Some(if on == On::WaitGroup { DEFER_DONE } else { DEFER_UNLOCK });
        } else if nature == Nature::Lock {
            actor.trouble_mut().cycle_cure =
                Some(if on == On::ReadLock { READ_TWICE } else { ONE_ORDER }).filter(|_| on != On::Readers);
        }
    }
}
