//! The words of a verdict.

use std::time::Duration;

use analysis::why::{Activity, Cause, Diagnosis, Finding, Id, Kind, Node, Verdict};
use model::python::Awaited;
use model::{Holder, Via};
use rustc_hash::FxHashSet;

use crate::terminal::{count, duration};
use crate::words;

/// How many members of a cycle its headline names.
const LONGEST_NAMED_CYCLE: usize = 4;

/// What the thread's runtime keeps to itself.
fn unread_waits(node: &Node) -> Option<&'static str> {
    node.thread.frames.iter().find_map(|frame| match frame.function.as_deref()? {
        "runtime.mstart" | "runtime.mcall" => Some("goroutines are not read"),
        "Unsafe_Park" => Some("the locks of java.util.concurrent are not read"),
        _ => None,
    })
}

pub struct Narrator<'d, 'a> {
    pub diagnosis: &'d Diagnosis<'a>,
    has_processes: bool,
    pub has_hosts: bool,
    rank_count: usize,
}

impl<'d, 'a> Narrator<'d, 'a> {
    pub fn new(diagnosis: &'d Diagnosis<'a>) -> Self {
        let processes = &diagnosis.snapshot.processes;
        let seen = processes.iter().filter_map(|process| process.rank).collect::<FxHashSet<_>>().len();
        Self {
            diagnosis,
            has_processes: processes.len() > 1,
            has_hosts: processes.iter().any(|process| process.host != processes[0].host),
            rank_count: processes
                .iter()
                .filter_map(|process| process.world_size)
                .fold(seen, |most, size| most.max(size as usize)),
        }
    }

    fn node(&self, id: Id) -> &Node<'a> {
        &self.diagnosis.nodes[id]
    }

    pub fn summary(&self) -> String {
        let diagnosis = self.diagnosis;
        let span = diagnosis.watched.map(|time| match time.as_millis() {
            950..1150 => "1 s".into(),
            _ => duration(time),
        });
        let Some(finding) = diagnosis.findings.first() else { return self.unhindered(span) };
        let headline = self.headline(finding);
        match (diagnosis.verdict, span) {
            (Verdict::Stuck, Some(span)) => format!("{headline} (no progress in {span})"),
            (Verdict::Unknown, Some(span)) => format!("{headline} (watched for {span}; try a longer --duration)"),
            (Verdict::Unknown, None) => format!("{headline} (one look cannot tell for how long)"),
            _ => headline,
        }
    }

    fn unhindered(&self, span: Option<String>) -> String {
        let nodes = &self.diagnosis.nodes;
        let working = nodes.iter().filter(|node| node.activity == Activity::Working).count();
        match (self.diagnosis.verdict, span) {
            (Verdict::Progressing, _) if working > 0 => {
                let verb = if working == 1 { "is" } else { "are" };
                format!("{working} of {} {verb} busy, and nobody is held up", count(nodes.len(), "thread"))
            }
            (Verdict::Progressing, _) => "the job moves on with little processor time, and nobody is held up".into(),
            (Verdict::Idle, Some(span)) => match nodes.iter().find_map(unread_waits) {
                Some(unread) => {
                    format!("every thread waits, and none is seen to be held up; {unread} (watched for {span})")
                }
                None => format!("every thread waits for work, and nobody is held up (watched for {span})"),
            },
            (_, None) => "no deadlock is visible, and one look cannot tell whether the job moves".into(),
            _ => format!("what was read is idle, but {}", self.failures()),
        }
    }

    fn failures(&self) -> String {
        let failures = &self.diagnosis.snapshot.failures;
        let hosts = words::some_of(failures.iter().filter(|failure| failure.pid.is_none()).map(|f| f.host.clone()), 3);
        match hosts.is_empty() {
            true => format!(
                "{} could not be read",
                words::numbered("pid", failures.iter().filter_map(|failure| failure.pid))
            ),
            false => format!("{hosts} did not answer"),
        }
    }

    pub fn is_about_ranks(&self, finding: &Finding) -> bool {
        finding.waiters.iter().chain(&finding.culprits).any(|&id| self.node(id).collective.is_some())
    }

    fn ranks_of<'i>(&self, ids: impl IntoIterator<Item = &'i Id>) -> Vec<u32> {
        ids.into_iter().filter_map(|&id| self.node(id).process.rank).collect()
    }

    pub fn headline(&self, finding: &Finding) -> String {
        let Finding { culprits, waiters, cause, .. } = finding;
        let in_collective: Vec<_> = waiters.iter().copied().filter(|&id| self.node(id).collective.is_some()).collect();
        let share = format!(
            "{} of {} ranks wait{}",
            in_collective.len(),
            self.rank_count,
            if in_collective.len() == 1 { "s" } else { "" }
        );
        let operation = || in_collective.first().map(|&id| self.awaited(id)).unwrap_or_default();
        match cause {
            Cause::AllRanksAgree => {
                format!(
                    "all {} wait in {} and none is missing, so look at the network and the sizes",
                    count(waiters.len(), "rank"),
                    operation()
                )
            }
            Cause::RanksNotRead(ranks) if self.diagnosis.snapshot.failures.is_empty() => {
                let ranks = words::numbered("rank", ranks.iter().copied());
                format!("{share} in {}; not read: {ranks} (exited, or under another launcher or host)", operation())
            }
            Cause::RanksNotRead(ranks) => {
                format!("{share} for {}, and {}", words::numbered("rank", ranks.iter().copied()), self.failures())
            }
            Cause::TaskCycle(names) => format!(
                "the asyncio tasks {} await each other",
                words::some_of(names.iter().map(|name| format!("\"{name}\"")), 4)
            ),
            Cause::PoolAsleep(pool) => {
                format!(
                    "{} has {} queued, and all its workers sleep",
                    pool.name,
                    count(pool.queued.unwrap_or(0) as usize, "job")
                )
            }
            Cause::Cycle if culprits.iter().all(|&id| self.node(id).collective.is_some()) => {
                let calls = culprits.iter().map(|&id| format!("{} in {}", self.name(id), self.awaited(id)));
                format!("the ranks are in different collectives: {}", words::some_of(calls, LONGEST_NAMED_CYCLE))
            }
            Cause::Cycle => self.cycle(culprits),
            _ if !in_collective.is_empty() => {
                let absent = in_collective.iter().filter_map(|&id| self.node(id).need.as_ref()).take(1);
                let absent = words::numbered("rank", self.ranks_of(absent.flat_map(|need| need.targets.iter())));
                let state = if finding.verdict >= Verdict::Stuck { "" } else { ", which may only be slow" };
                format!("{share} for {absent}{state}")
            }
            Cause::Server if waiters.is_empty() && culprits.len() > 1 => {
                let (name, reason) = (self.name(culprits[0]), self.reason(finding, culprits[0]));
                format!("{} wait for servers; {name} {reason}", count(culprits.len(), "thread"))
            }
            _ if waiters.is_empty() && culprits.len() > 1 => {
                format!("each of {} {}", count(culprits.len(), "thread"), self.reason(finding, culprits[0]))
            }
            _ if waiters.is_empty() => format!("{} {}", self.name(culprits[0]), self.reason(finding, culprits[0])),
            _ => {
                let who = match waiters[..] {
                    [only] => format!("{} waits", self.name(only)),
                    _ => format!("{} wait", count(waiters.len(), "thread")),
                };
                format!("{who} for {}, which {}", self.name(culprits[0]), self.reason(finding, culprits[0]))
            }
        }
    }

    fn cycle(&self, members: &[Id]) -> String {
        let through = words::some_of(members.iter().map(|&id| self.awaited(id)), LONGEST_NAMED_CYCLE);
        let through =
            through.rsplit_once(", ").map_or(through.clone(), |(others, last)| format!("{others} and {last}"));
        let names: Vec<_> = members.iter().take(LONGEST_NAMED_CYCLE + 1).map(|&id| self.name(id)).collect();
        match &names[..] {
            [only] => format!("{only} waits for itself, through {through}"),
            [others @ .., last] if members.len() <= LONGEST_NAMED_CYCLE => {
                format!("{} and {last} wait for each other, through {through}", others.join(", "))
            }
            _ => format!("{} wait for each other in a cycle, through {through}", count(members.len(), "thread")),
        }
    }

    /// Whether the thread is the main one of a rank's own process, as opposed to a worker's.
    pub fn is_rank(&self, id: Id) -> bool {
        let node = self.node(id);
        node.process.rank.is_some()
            && node.thread.tid == node.process.pid
            && (node.collective.is_some() || node.is_first_of_rank)
    }

    pub fn is_process(&self, id: Id) -> bool {
        self.has_processes && self.node(id).thread.tid == self.node(id).process.pid
    }

    pub fn name(&self, id: Id) -> String {
        let Node { process, thread, .. } = self.node(id);
        let python = thread.python.as_ref().and_then(|python| python.name.as_ref());
        let name = match () {
            _ if self.is_rank(id) => words::numbered("rank", process.rank),
            _ if self.is_process(id) => format!("pid {} \"{}\"", process.pid, process.name),
            _ => format!("thread {} \"{}\"", thread.tid, python.unwrap_or(&thread.name)),
        };
        if self.has_hosts { format!("{name} on {}", process.host) } else { name }
    }

    /// What the thread waits for or in, in a word or two.
    pub fn awaited(&self, id: Id) -> String {
        let node = self.node(id);
        let python = node.thread.python.as_ref().and_then(|python| python.wait.as_ref());
        let on = node.thread.wait.as_ref().and_then(|wait| wait.on.as_ref());
        let named = |kind: &str, name: Option<&String>| name.map_or(kind.into(), |name| format!("{kind} {name}"));
        if let Some(collective) = &node.collective {
            let backend = collective.backend.filter(|backend| !collective.operation.starts_with(backend));
            return backend
                .map_or(collective.operation.into(), |backend| format!("{} ({backend})", collective.operation));
        }
        if let Some(call) = node.thread.gpu_wait.as_ref().and_then(|wait| wait.call.as_deref()) {
            return call.into();
        }
        let call = node.syscall();
        match (node.need.as_ref().map(|need| need.kind), python, on.map(|on| on.via)) {
            _ if matches!(node.thread.state, 'T' | 't' | 'Z' | 'X') && node.need.is_none() => {
                words::state(node.thread.state).into()
            }
            (Some(Kind::Gil), ..) => "the GIL".into(),
            (_, Some(wait), _) if wait.on == Awaited::Batch => wait.on.label().into(),
            (_, Some(wait), _) => named(wait.on.label(), wait.name.as_ref()),
            (.., Some(Via::Mutex)) => named("mutex", on.and_then(|on| on.name.as_ref())),
            (.., Some(Via::RwLock)) => named("rwlock", on.and_then(|on| on.name.as_ref())),
            (.., Some(Via::FileLock)) => named("file lock", on.and_then(|on| on.name.as_ref())),
            (.., Some(Via::Join)) => "join".into(),
            (.., Some(Via::Condition | Via::SharedCondition)) => "condition or semaphore".into(),
            (.., Some(Via::PipeRead | Via::PipeWrite)) => format!("{call}(pipe)"),
            (.., Some(Via::SocketRead | Via::SocketWrite)) => format!("{call}(socket)"),
            (.., Some(Via::Child)) => format!("{call}(child)"),
            _ if node.activity == Activity::Spinning => "spinning".into(),
            _ if call.is_empty() => words::state(node.thread.state).into(),
            _ => call.into(),
        }
    }

    /// Why a culprit is one: what it holds, and why it does not let go.
    pub fn reason(&self, finding: &Finding, id: Id) -> String {
        let is_held = |waiter: &Id| {
            let node = self.node(*waiter);
            let holds = |kind| {
                use {Awaited::*, Via::*};
                matches!(
                    kind,
                    Kind::Gil | Kind::Native(Mutex | RwLock | FileLock) | Kind::Python(Lock | RLock | Import)
                )
            };
            node.next == Some(id) && node.need.as_ref().is_some_and(|need| holds(need.kind))
        };
        match finding.culprits.iter().chain(&finding.waiters).copied().find(is_held) {
            Some(waiter) => format!("holds {} and {}", self.awaited(waiter), self.state(finding, id)),
            None => self.state(finding, id),
        }
    }

    pub fn state(&self, finding: &Finding, id: Id) -> String {
        let node = self.node(id);
        let (awaited, wait) = (self.awaited(id), node.thread.wait.as_ref());
        let blocked = || match wait.map(|wait| (&wait.object, wait.timeout_ms, &wait.on)) {
            Some((None, Some(_), None)) if node.activity != Activity::Still => "only wakes to sleep again".into(),
            Some((None, Some(ms), None)) => format!("sleeps for up to {}", duration(Duration::from_millis(ms))),
            Some((Some(object), ..)) if node.native_via() != Some(Via::FileLock) => {
                format!("waits in {} on {object}", node.syscall())
            }
            _ if node.native_via() == Some(Via::Condition) && awaited.starts_with("condition") => {
                format!("waits on a {awaited}")
            }
            _ => format!("waits in {awaited}"),
        };
        let holders = wait.and_then(|wait| wait.on.as_ref()).map_or(&[][..], |on| &on.holders);
        // Further absent ranks are culprits for reasons of their own.
        let is_further =
            Some(&id) != finding.culprits.first() && self.is_about_ranks(finding) && node.collective.is_none();
        match &finding.cause {
            _ if is_further && wait.is_none() => "is running, outside the collective".into(),
            _ if is_further => format!("{}, outside the collective", blocked()),
            Cause::Cycle => {
                format!("waits for {}, through {awaited}", node.next.map(|next| self.name(next)).unwrap_or_default())
            }
            Cause::Busy if finding.verdict == Verdict::Unknown => {
                "is busy in one function: slow, or in an endless loop".into()
            }
            Cause::Busy => "is busy".into(),
            Cause::Creeping => format!("wakes now and then in {awaited}, and may only be slow"),
            Cause::HasBusySibling => format!("{} while another thread works", blocked()),
            Cause::Blocked | Cause::Unwakeable if holders == [Holder::Process(node.process.pid)] => {
                format!("{}, whose other end only its own process has", blocked())
            }
            Cause::Unwakeable => format!("{}, with no thread left to wake it", blocked()),
            Cause::Server => format!("{}: a server that is slow to answer, or has no work for it", blocked()),
            Cause::BlocksEventLoop => format!("blocks its asyncio event loop: it {}", blocked()),
            Cause::Blocked | Cause::AllRanksAgree | Cause::RanksNotRead(_) => blocked(),
            Cause::Stopped if node.thread.state == 't' => "is stopped by a debugger or a tracer".into(),
            Cause::Stopped => "is stopped by a signal, until it gets SIGCONT".into(),
            Cause::Uninterruptible => {
                let function =
                    wait.and_then(|wait| wait.kernel_stack.first()).map(|name| format!(", in the kernel's {name}"));
                format!("{} and cannot be interrupted{}", blocked(), function.unwrap_or_default())
            }
            Cause::Spins => {
                "spins, waiting for a value that does not change; who should change it cannot be known".into()
            }
            Cause::Exited => "has exited".into(),
            Cause::OwnerGone(Some(tid)) => {
                format!("waits for {awaited}, whose owner, thread {tid}, has exited or was left behind by a fork")
            }
            Cause::OwnerGone(None) => {
                format!("waits for {awaited}, whose owner has exited or was left behind by a fork")
            }
            Cause::OwnerUnknown => format!("waits for {awaited}, whose owner cannot be known"),
            Cause::Departs => {
                match finding.waiters.iter().find(|&&id| self.node(id).collective.is_some()).map(|&id| self.awaited(id))
                {
                    Some(usual) if usual != awaited => format!("is in {awaited} while the others are in {usual}"),
                    _ => format!("is in another call of {awaited} than the others"),
                }
            }
            Cause::PoolAsleep(pool) => format!("sleeps while {} has work queued", pool.name),
            Cause::TaskCycle(_) => "runs the event loop of tasks that await each other".into(),
            Cause::Gpu => node.thread.gpu_wait.as_ref().map(crate::gpu::wait::sentence).unwrap_or_default(),
            Cause::Unread => "is running, and its stack could not be read".into(),
        }
    }
}
