//! The evidence of all the processes together: who holds each semaphore, and who has each piece of work.

use facts::{Facts, Id, Loss, Party};
use rustc_hash::FxHashMap;

use super::evidence::{Evidence, Hold, On, Pool, RUNTIME, Waiting, Worker};
use crate::kin::Kin;
use crate::runtime::{actor_of, has_run, records};

/// What was read last, and first.
pub type Readings<'a> = (Evidence<&'a str>, Option<Evidence<&'a str>>);
/// A host and an inode.
type Key<'a> = (&'a str, u64);

#[derive(Default)]
struct Semaphore<'a> {
    holders: Vec<Party<'a>>,
    sleepers: Vec<Id>,
    /// A holder may have been missed: it changed hands, or a process that has it was not read whole.
    is_uncertain: bool,
}

pub struct Job<'a> {
    pub readings: Vec<(usize, Readings<'a>)>,
    pub kin: Kin<'a>,
    semaphores: FxHashMap<Key<'a>, Semaphore<'a>>,
    workers: FxHashMap<Key<'a>, Vec<(Id, Worker)>>,
}

fn semaphore(on: &On) -> Option<u64> {
    if let On::Lock(inode) | On::Permit(inode) | On::Turn(inode) | On::Sleepers(inode) = on {
        Some(*inode)
    } else {
        None
    }
}

/// A thread's stack is read before the locks are, so one that seems to wait for what it has newly taken has woken since.
fn is_just_taken(last: &Evidence<&str>, first: Option<&Evidence<&str>>, inode: u64, hold: Hold) -> bool {
    let is_holder =
        |waiting: &Waiting<_>| hold == Hold::Yes(Some(waiting.tid)) && semaphore(&waiting.on) == Some(inode);
    first.is_some_and(|first| !first.contended.contains(&(inode, hold))) && last.waits.iter().any(is_holder)
}

impl<'a> Job<'a> {
    pub fn gather(facts: &Facts<'a>) -> Option<Self> {
        let processes = &facts.snapshot.processes;
        let readings = processes.iter().enumerate().filter_map(|(at, process)| Some((at, records(process, RUNTIME)?)));
        let readings: Vec<(usize, Readings)> = Some(readings.collect::<Vec<_>>()).filter(|all| !all.is_empty())?;
        let kin = Kin::new(facts.snapshot);
        let (mut semaphores, mut workers) = (FxHashMap::<_, Semaphore>::default(), FxHashMap::<_, Vec<_>>::default());
        for &(family, (ref last, ref first)) in &readings {
            let (process, actor) = (&processes[family], |tid| actor_of(facts, family, tid));
            let is_orphan = last.is_child && kin.parent(family).is_none();
            let held_before = |inode| first.as_ref().is_none_or(|first| !first.contended.contains(&(inode, Hold::No)));
            for &(inode, hold) in &last.contended {
                let semaphore = semaphores.entry((&*process.host, inode)).or_default();
                semaphore.is_uncertain |= is_orphan || held_before(inode) || !facts.snapshot.failures.is_empty();
                match hold {
                    _ if is_just_taken(last, first.as_ref(), inode, hold) => semaphore.is_uncertain = true,
                    Hold::Yes(tid) => semaphore.holders.push(tid.map_or(Party::Process(process.pid), Party::Thread)),
                    Hold::Unknown => semaphore.is_uncertain = true,
                    Hold::No => {}
                }
            }
            for waiting in last.waits.iter().chain(first.iter().flat_map(|first| &first.waits)) {
                let Some(inode) = semaphore(&waiting.on) else { continue };
                let has_stayed = actor(waiting.tid).map(|id| facts.actors[id].thread).is_some_and(|thread| {
                    let is_in_every_look =
                        |track: &model::Track| track.scenes.iter().all(|it| it.frames == thread.frames);
                    !has_run(thread)
                        || (thread.timeout_ms().is_some() && thread.track.as_deref().is_some_and(is_in_every_look))
                });
                semaphores.entry((&process.host, inode)).or_default().is_uncertain |= !has_stayed;
            }
            for &(tid, inode) in &last.sleepers {
                semaphores.entry((&process.host, inode)).or_default().sleepers.extend(actor(tid));
            }
            for worker in &last.workers {
                workers
                    .entry((&*process.host, worker.pool))
                    .or_default()
                    .extend(actor(worker.tid).map(|id| (id, *worker)));
            }
        }
        Some(Self { readings, kin, semaphores, workers })
    }

    /// Nothing if there is certainly none alive, and nobody if none is known.
    pub fn holders(&self, key: Key<'a>) -> Option<Vec<Party<'a>>> {
        let Some(semaphore) = self.semaphores.get(&key) else { return Some(Vec::new()) };
        (semaphore.is_uncertain || !semaphore.holders.is_empty()).then(|| semaphore.holders.clone())
    }

    /// The same, of those that a condition is waking.
    pub fn sleepers(&self, key: Key<'a>) -> Option<Vec<Party<'a>>> {
        let Some(semaphore) = self.semaphores.get(&key) else { return Some(Vec::new()) };
        let sleepers = semaphore.sleepers.iter().map(|&id| Party::Actor(id));
        (semaphore.is_uncertain || !semaphore.sleepers.is_empty()).then(|| sleepers.collect())
    }

    /// Who is to bring about these results, and whether they are known to have them; or why nobody will.
    pub fn owers(
        &self,
        facts: &Facts<'a>,
        owner: usize,
        pools: (&Pool, Option<&Pool>),
        jobs: &[u64],
    ) -> Result<(Vec<Party<'a>>, bool), Loss> {
        let ((pool, earlier), process) = (pools, &facts.snapshot.processes[owner]);
        let workers = self.workers.get(&(&process.host, pool.key)).map_or(&[][..], Vec::as_slice);
        let workers =
            || workers.iter().filter(|(id, _)| self.kin.ancestry(facts.actors[*id].family).any(|at| at == owner));
        let are_all_new =
            |earlier: &Pool| !pool.pids.is_empty() && pool.pids.iter().all(|it| !earlier.pids.contains(it));
        if pool.lacks_collector && earlier.is_some_and(|earlier| earlier.lacks_collector) {
            return Err(Loss::CollectorEnded);
        } else if pool.keeps_workers && earlier.is_some_and(are_all_new) {
            return Err(Loss::WorkersKeepDying);
        }
        let those = |test: &dyn Fn(&Worker) -> bool| {
            workers().filter(|it| test(&it.1)).map(|it| Party::Actor(it.0)).collect::<Vec<_>>()
        };
        let at_it = those(&|worker| worker.job.is_some_and(|job| jobs.contains(&job)));
        if !at_it.is_empty() {
            return Ok((at_it, true));
        }
        let mut others = those(&|worker| !worker.is_idle);
        others.extend(pool.busy_helpers.iter().map(|&tid| Party::Thread(tid)));
        let working: rustc_hash::FxHashSet<_> = workers().map(|(id, _)| facts.actors[*id].family).collect();
        for &pid in &pool.pids {
            match self.kin.descendant(owner, pid) {
                Some(family) if working.contains(&family) => {}
                Some(family) => others.push(Party::Process(facts.snapshot.processes[family].pid)),
                None => others.push(Party::Outside),
            }
        }
        let stopped = workers().filter(|(id, _)| facts.actors[*id].is_stopped());
        others.extend(stopped.map(|(id, _)| Party::Actor(*id)));
        let helpers = pool.helpers.iter().filter_map(|&tid| actor_of(facts, owner, tid));
        let is_quiet = workers().map(|it| it.0).chain(helpers).all(|id| !has_run(facts.actors[id].thread));
        // The first workers are started before the pool's own threads, and ids are handed out in order.
        let is_late = |pid: &u32| process.inner_pid.is_none() && pool.helpers.iter().all(|tid| tid < pid);
        match () {
            _ if !others.is_empty() => Ok((others, false)),
            _ if !is_quiet => Ok((vec![Party::Outside], false)),
            _ if pool.keeps_workers && pool.pids.iter().any(is_late) => Err(Loss::WorkerReplaced),
            _ => Err(Loss::Unexplained),
        }
    }
}

#[cfg(test)]
mod tests {
    use model::{Process, RuntimeRecord, Snapshot, Thread};

    use super::*;

    /// The holders of a lock that thread 1 waits for, and has at the last look.
    fn holders(at_first: Hold) -> Option<usize> {
        let record = |hold| {
            let waits = vec![Waiting::<String> { tid: 1, on: On::Lock(7), name: None }];
            RuntimeRecord::new(
                RUNTIME,
                &Evidence { contended: vec![(7, hold)], waits, ..Evidence::default() },
                Vec::new(),
            )
        };
        let records = [at_first, Hold::Yes(Some(1))].into_iter().filter_map(record).collect();
        let process =
            Process { pid: 1, threads: vec![Thread { tid: 1, ..Thread::default() }], records, ..Process::default() };
        let snapshot = Snapshot { processes: vec![process], ..Snapshot::default() };
        Job::gather(&Facts::bare(&snapshot, facts::Lexicon::BLANK))?.holders(("", 7)).map(|holders| holders.len())
    }

    #[test]
    fn a_waiter_that_gets_the_lock_as_it_is_read_does_not_wait_for_itself() {
        assert_eq!([holders(Hold::No), holders(Hold::Yes(Some(1)))], [Some(0), Some(1)]);
    }
}
