//! Stack dumps of live processes.

pub(crate) mod calls;
pub(crate) mod describe;
mod error;
mod file_locks;
mod futex;
mod gpu;
mod gpu_threads;
mod inspect;
mod objects;
mod pause;
mod peers;
mod process;
pub(crate) mod python;
mod python_running;
pub mod rank;
mod reader;
pub(crate) mod reading;
mod running;
mod spin;
pub mod tree;
mod watch;

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

pub use error::Error;
use model::{Failure, Snapshot};
use process::{LiveProcess, Outcome};
use rustc_hash::FxHashSet;
use symbols::Debuginfod;
use sys::bpf::TaskRegisters;

use crate::space::Modules;

/// After this long without a result another process is begun, so that one that blocks its reader delays no other.
const PATIENCE: Duration = Duration::from_millis(50);
const MOST_AT_ONCE: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pause {
    Never,
    #[default]
    IfNeeded,
    All,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub pause: Pause,
    pub locals: bool,
    /// Read the targets' descendants too.
    pub tree: bool,
    pub timeout: Duration,
    /// Ask the servers in `DEBUGINFOD_URLS` for debug files.
    pub download: bool,
    /// Look several times over this long, for each thread's motion and the other ends of pipes and sockets.
    pub watch: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            pause: Pause::default(),
            locals: false,
            tree: false,
            timeout: Duration::from_secs(30),
            download: true,
            watch: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// A pid, or the id of one thread.
    pub id: u32,
    pub threads: Selection,
}

impl Target {
    pub fn process(id: u32) -> Self {
        Self { id, threads: Selection::default() }
    }
}

/// The threads that have one of the ids or one of the states; with neither, all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub tids: Vec<u32>,
    pub states: String,
}

impl Selection {
    fn is_all(&self) -> bool {
        self.tids.is_empty() && self.states.is_empty()
    }

    fn includes(&self, tid: u32, state: char) -> bool {
        self.is_all() || self.tids.contains(&tid) || self.states.contains(state)
    }

    fn add(&mut self, other: Self) {
        if self.is_all() || other.is_all() {
            return *self = Self::default();
        }
        self.tids.extend(other.tids);
        self.states.push_str(&other.states);
    }
}

/// Keeps what it has learnt of binaries from one dump to the next.
pub struct Dumper(Arc<Shared>);

struct Shared {
    options: Options,
    modules: Arc<Modules>,
    servers: Option<Arc<Debuginfod>>,
    bpf: OnceLock<Option<TaskRegisters>>,
}

struct Request {
    pid: u32,
    threads: Selection,
    /// The user named it, so its exit is a failure.
    is_named: bool,
}

impl Dumper {
    pub fn new(options: Options) -> Self {
        sys::host::raise_file_limit();
        let servers = Debuginfod::from_environment(options.timeout / 2).filter(|_| options.download).map(Arc::new);
        Self(Arc::new(Shared { options, servers, modules: Arc::default(), bpf: OnceLock::new() }))
    }

    /// Returns by the timeout, whatever the targets do.
    pub fn dump(&self, targets: &[Target]) -> Snapshot {
        let options = &self.0.options;
        let deadline = Instant::now() + options.timeout + options.watch.unwrap_or_default();
        let mut snapshot = Snapshot::default();
        let requests = self.requests(targets, &mut snapshot.failures);
        let roots: Vec<_> = requests.iter().filter(|request| request.is_named).map(|request| request.pid).collect();
        let mut outcomes = Vec::new();
        for (request, outcome) in self.read_all(requests, deadline) {
            match outcome {
                Ok(outcome) => outcomes.push(outcome),
                Err(Error::Missing | Error::Exited | Error::Zombie(_)) if !request.is_named => {}
                Err(error) => snapshot.failures.push(failure(request.pid, &error)),
            }
        }
        peers::join(&mut outcomes, &roots);
        outcomes.extend(self.read_outsiders(&outcomes, deadline));
        for Outcome { process, shortfall, .. } in outcomes {
            snapshot.failures.extend(shortfall.map(|error| failure(process.pid, &error)));
            snapshot.processes.push(process);
        }
        rank::clear_launchers(&mut snapshot.processes);
        if let (Some(servers), Some(first)) = (&self.0.servers, snapshot.processes.first_mut()) {
            first.notices.extend(servers.take_problems());
        }
        snapshot
    }

    /// Watches those outside the job that it waits for. They were not asked for, so none of them can be a failure.
    fn read_outsiders(&self, job: &[Outcome], deadline: Instant) -> Vec<Outcome> {
        let targets: Vec<_> = peers::outsiders(job).into_iter().map(Target::process).collect();
        let mut requests = self.requests(&targets, &mut Vec::new());
        requests.retain(|request| job.iter().all(|known| known.process.pid != request.pid));
        let deadline = deadline + self.0.options.watch.unwrap_or_default();
        let outcomes = self.read_all(requests, deadline).into_iter().filter_map(|(_, outcome)| outcome.ok());
        let mut outcomes: Vec<_> = outcomes.map(|outcome| Outcome { shortfall: None, ..outcome }).collect();
        peers::join(&mut outcomes, &[]);
        outcomes
    }

    /// One for each process, with descendants after their ancestors.
    fn requests(&self, targets: &[Target], failures: &mut Vec<Failure>) -> Vec<Request> {
        let mut requests = Vec::<Request>::new();
        for Target { id, threads } in targets.iter().cloned() {
            let pid = match process::owner_of(id) {
                Ok(pid) => pid,
                Err(error) => {
                    failures.push(failure(id, &error));
                    continue;
                }
            };
            // A wait-for graph needs the whole process.
            let threads = match self.0.options.watch {
                Some(_) => Selection::default(),
                None if pid != id && threads.is_all() => Selection { tids: vec![id], ..threads },
                None => threads,
            };
            match requests.iter_mut().find(|request| request.pid == pid) {
                Some(request) => request.threads.add(threads),
                None => requests.push(Request { pid, threads, is_named: true }),
            }
        }
        if self.0.options.tree {
            let mut seen: FxHashSet<_> = requests.iter().map(|request| request.pid).collect();
            let with_descendants = |request: Request| {
                let threads = Selection { tids: Vec::new(), states: request.threads.states.clone() };
                let descendants = tree::descendants(request.pid).into_iter().filter(|&pid| seen.insert(pid));
                let descendants = descendants.map(|pid| Request { pid, threads: threads.clone(), is_named: false });
                std::iter::once(request).chain(descendants).collect::<Vec<_>>()
            };
            requests = requests.into_iter().flat_map(with_descendants).collect();
        }
        requests
    }

    /// Each process gets a thread, because a read of /proc can block for as long as the target holds a kernel lock.
    fn read_all(&self, requests: Vec<Request>, deadline: Instant) -> Vec<(Request, Result<Outcome, Error>)> {
        let options = &self.0.options;
        let mut outcomes: Vec<_> = requests.iter().map(|_| Err(Error::TimedOut(options.timeout))).collect();
        // What is read by then can still be named and reported in time.
        let wind_up = deadline - options.timeout / 4;
        let mut room = match options.watch {
            Some(_) => MOST_AT_ONCE,
            None => std::thread::available_parallelism().map_or(1, usize::from).min(8),
        };
        let (sender, receiver) = mpsc::channel();
        let (mut waiting, mut running) = (requests.iter().enumerate().collect::<VecDeque<_>>(), 0);
        while (running > 0 || !waiting.is_empty()) && Instant::now() < deadline {
            while running < room
                && let Some((index, request)) = waiting.pop_front()
            {
                let (shared, sender, pid, threads) =
                    (self.0.clone(), sender.clone(), request.pid, request.threads.clone());
                let read = move || {
                    let read = std::panic::AssertUnwindSafe(|| LiveProcess::read(&shared, pid, &threads, wind_up));
                    let _ = sender.send((index, std::panic::catch_unwind(read).unwrap_or(Err(Error::Bug))));
                };
                match std::thread::Builder::new().spawn(read) {
                    Ok(_) => running += 1,
                    Err(error) => outcomes[index] = Err(Error::Other(error)),
                }
            }
            match receiver.recv_timeout(PATIENCE.min(deadline.saturating_duration_since(Instant::now()))) {
                Ok((index, outcome)) => (outcomes[index], running) = (outcome, running - 1),
                Err(_) => room = MOST_AT_ONCE.min(room + 1),
            }
        }
        requests.into_iter().zip(outcomes).collect()
    }
}

fn failure(pid: u32, error: &Error) -> Failure {
    Failure { host: sys::host::name(), pid: Some(pid), reason: error.to_string() }
}
