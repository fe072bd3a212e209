//! Jobs made of plain data, for the tests of the rules.

use std::rc::Rc;

use facts::{Actor, Call, Facts, Family, Lexicon, Listens, Log, Nature, Operation, Party, Pose, Wait};
use model::{Failure, Frame, Motion, Process, Snapshot, Thread, Watch};

use super::diagnosis::{Diagnosis, diagnose};
use super::verdict::Verdict;
use crate::motion::Activity;

const WATCH: Watch = Watch { looks: 10, duration_ms: 1000, turnover: false };

type Edit<T> = Box<dyn Fn(&mut T)>;
type ActorEdit = Box<dyn Fn(&mut Actor)>;

/// One thread. The first of a process says what the process is.
pub struct Sketch {
    pid: u32,
    pub thread: Thread,
    actor: Vec<ActorEdit>,
    process: Vec<Edit<Process>>,
    family: Vec<Edit<Family>>,
}

/// It never ran, and rests in a wait for work. Each is in a function of its own.
pub fn thread(pid: u32, tid: u32) -> Sketch {
    let frames = ["wait".into(), format!("loop_{tid}"), "main".into()];
    let frames = frames.into_iter().map(|name: String| Frame::python(name.into(), "job.py".into(), Some(1))).collect();
    let thread = Thread { tid, state: 'S', wait: Some(Default::default()), frames, ..Thread::default() };
    let (actor, process, family) = Default::default();
    Sketch { pid, thread, actor, process, family }.does(Activity::Still).posed(Pose::Parked)
}

/// The main thread of a rank, whose pid and tid are 100 more than its number.
pub fn rank(number: u32, size: u32) -> Sketch {
    let sketch = thread(100 + number, 100 + number);
    sketch.process(move |it| (it.rank, it.world_size, it.parent) = (Some(number), Some(size), 1))
}

impl Sketch {
    pub fn actor(mut self, edit: impl Fn(&mut Actor) + 'static) -> Self {
        self.actor.push(Box::new(edit));
        self
    }

    pub fn process(mut self, edit: impl Fn(&mut Process) + 'static) -> Self {
        self.process.push(Box::new(edit));
        self
    }

    pub fn family(mut self, edit: impl Fn(&mut Family) + 'static) -> Self {
        self.family.push(Box::new(edit));
        self
    }

    pub fn edited(mut self, edit: impl FnOnce(&mut Thread)) -> Self {
        edit(&mut self.thread);
        self
    }

    pub fn does(mut self, activity: Activity) -> Self {
        let still = Motion { steady_frames: 3, same_wait: true, ..Motion::default() };
        let running = Motion { running_looks: 10, cpu_us: 1_000_000, same_wait: false, ..still };
        self.thread.motion = Some(match activity {
            Activity::Polling => Motion { wakeups: 10, ..still },
            Activity::Ticking => Motion { wakeups: 3, ..still },
            Activity::Working => Motion { steady_frames: 0, ..running },
            Activity::BusyWaiting => running,
            Activity::Spinning => Motion { spins: true, ..running },
            Activity::Still | Activity::Unwatched => still,
        });
        match activity {
            Activity::Unwatched => self.process(|it| it.watch = None),
            Activity::Polling => self.edited(|it| it.wait.get_or_insert_default().timeout_ms = Some(100)),
            Activity::Still | Activity::Ticking => self,
            _ => self.edited(|it| (it.state, it.wait) = ('R', None)).posed(Pose::Other),
        }
    }

    pub fn posed(self, pose: Pose) -> Self {
        self.actor(move |it| it.pose = pose)
    }

    pub fn sleeps(self, ms: u64) -> Self {
        self.posed(Pose::Sleeps(ms)).edited(|it| it.wait.get_or_insert_default().timeout_ms = Some(ms))
    }

    pub fn listens(self) -> Self {
        self.posed(Pose::Polls).actor(|it| it.listens = Some(Listens::ForAnyone))
    }

    pub fn waits(self, nature: Nature, parties: &[Party<'static>]) -> Self {
        let parties = parties.to_vec();
        self.actor(move |it| it.wait = Some(Wait::new(nature, "test", parties.clone())))
    }

    /// Its stack shows the operation.
    pub fn calls(self, operation: Operation) -> Self {
        let operation = Rc::new(operation);
        self.actor(move |it| it.call = Some(Call { operation: operation.clone(), depth: 1 }))
    }

    pub fn synchronizes(self) -> Self {
        let device = facts::Device { call: Some("synchronize"), depth: 1, work: None };
        self.does(Activity::BusyWaiting).actor(move |it| it.device = Some(device))
    }

    /// It waits for its device, if it has anything pending.
    pub fn logs(self, log: Log) -> Self {
        let sketch = if log.pending.is_empty() { self } else { self.synchronizes() };
        sketch.family(move |it| (it.log, it.has_joined) = (Some(log.clone().into()), true))
    }

    /// Only its dump was read.
    pub fn dumped(self) -> Self {
        self.does(Activity::Unwatched)
            .process(|it| it.pid = 0)
            .edited(|it| (it.tid, it.wait) = (0, None))
            .actor(|it| it.device = None)
    }
}

#[derive(Default)]
pub struct Job {
    pub threads: Vec<Sketch>,
    pub has_failure: bool,
    pub edit: Option<fn(&mut Facts)>,
}

#[derive(Debug, PartialEq)]
pub struct Answer {
    pub rule: &'static str,
    pub verdict: Verdict,
    /// Of the first finding: each one's rank, or else its tid.
    pub culprits: Vec<u32>,
}

pub fn job(threads: impl IntoIterator<Item = Sketch>) -> Job {
    Job { threads: threads.into_iter().collect(), ..Job::default() }
}

impl Job {
    pub fn diagnose<T>(&self, read: impl FnOnce(&mut Diagnosis) -> T) -> T {
        let families: Vec<_> = self.threads.chunk_by(|a, b| a.pid == b.pid).collect();
        let process = |sketches: &&[Sketch]| {
            let threads = sketches.iter().map(|it| it.thread.clone()).collect();
            let mut process = Process { pid: sketches[0].pid, watch: Some(WATCH), threads, ..Process::default() };
            sketches[0].process.iter().for_each(|edit| edit(&mut process));
            process
        };
        let failure = Failure { host: "far".into(), pid: None, reason: "no answer".into() };
        let failures = Vec::from_iter(self.has_failure.then_some(failure));
        let snapshot = Snapshot { processes: families.iter().map(process).collect(), failures };
        let mut facts = Facts::bare(&snapshot, Lexicon::BLANK);
        for (sketch, actor) in self.threads.iter().zip(&mut facts.actors) {
            sketch.actor.iter().for_each(|edit| edit(actor));
        }
        for (sketches, family) in families.iter().zip(&mut facts.families) {
            sketches[0].family.iter().for_each(|edit| edit(family));
        }
        self.edit.iter().for_each(|edit| edit(&mut facts));
        read(&mut diagnose(facts))
    }

    pub fn answer(&self) -> Answer {
        self.diagnose(|diagnosis| {
            let culprits =
                diagnosis.findings.iter().take(1).flat_map(|it| &it.culprits).map(|&id| &diagnosis.graph.nodes[id]);
            let culprits = culprits.map(|node| node.rank().unwrap_or(node.actor.thread.tid)).collect();
            Answer { rule: diagnosis.rule, verdict: diagnosis.verdict, culprits }
        })
    }
}
