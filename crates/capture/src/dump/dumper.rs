//! Reading many processes by one deadline.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use model::{End, Failure, Process, Snapshot};
use rustc_hash::FxHashSet;
use symbols::Debuginfod;
use sys::descriptors::Shortage;

use super::error::Error;
use super::options::{Options, Selection, Target};
use super::outcome::Outcome;
use super::shared::Shared;
use super::{deadline, departed, liveness, peers, rank, read, reader, tree};

/// After this long without a result another process is begun, so that one that blocks its reader delays no other.
const PATIENCE: Duration = Duration::from_millis(50);
const MOST_AT_ONCE: usize = 512;

/// Keeps what it has learnt of binaries from one dump to the next.
#[derive(Clone)]
pub struct Dumper(pub(super) Arc<Shared>);

struct Request {
    pid: u32,
    threads: Selection,
    /// The user named it, so its exit is a failure.
    is_named: bool,
}

impl Dumper {
    pub fn new(options: Options) -> Self {
        sys::host::raise_file_limit();
        sys::files::limit_patience(options.timeout / 8);
        let servers = Debuginfod::from_environment(options.timeout / 2).filter(|_| options.download);
        let servers = servers.map(|servers| Arc::new(servers.until(sys::signals::asked_to_finish)));
        Self(Arc::new(Shared {
            options,
            servers,
            modules: Arc::default(),
            bpf: OnceLock::new(),
            sockets: Default::default(),
        }))
    }

    pub(crate) fn modules(&self) -> Arc<crate::space::Modules> {
        self.0.modules.clone()
    }

    /// Returns by the timeout, whatever the targets do.
    pub fn dump(&self, targets: &[Target]) -> Snapshot {
        let options = &self.0.options;
        let deadline = Instant::now() + options.timeout + options.watch.unwrap_or_default();
        let mut snapshot = Snapshot::default();
        let mut outcomes = self.read_and_join(targets.into(), true, &[], deadline, &mut snapshot.failures);
        // Those outside the job that it waits for are watched too. A server's descendants may be the whole machine.
        for (find, with_descendants) in
            [(peers::servers as fn(&[Outcome]) -> Vec<u32>, false), (peers::outsiders, true)]
        {
            let targets = find(&outcomes).into_iter().map(Target::process).collect();
            let mut others = self.read_and_join(targets, with_descendants, &outcomes, deadline, &mut snapshot.failures);
            others.iter_mut().for_each(|other| other.process.is_outside = true);
            outcomes.append(&mut others);
        }
        let mut is_interruption_told = false;
        for Outcome { process, mut shortfall, .. } in outcomes {
            if matches!(shortfall, Some(Error::Interrupted)) && std::mem::replace(&mut is_interruption_told, true) {
                shortfall = None;
            }
            let shortfall = shortfall.or_else(|| unread_threads(&process));
            snapshot.failures.extend(shortfall.map(|error| failure(process.pid, &error)));
            snapshot.processes.push(process);
        }
        rank::clear_launchers(&mut snapshot.processes);
        if let (Some(servers), Some(first)) = (&self.0.servers, snapshot.processes.first_mut()) {
            first.notices.extend(servers.take_problems());
        }
        snapshot
    }

    /// If the `job` has been read already, the targets are others that it waits for, and may well have exited since.
    fn read_and_join(
        &self,
        targets: Vec<Target>,
        with_descendants: bool,
        job: &[Outcome],
        deadline: Instant,
        failures: &mut Vec<Failure>,
    ) -> Vec<Outcome> {
        if targets.is_empty() {
            return Vec::new();
        }
        let (mut requests, mut errors) = self.requests_by(targets, deadline);
        requests.retain(|request| request.is_named || with_descendants);
        requests.retain(|request| job.iter().all(|known| known.process.pid != request.pid));
        let named = requests.iter().filter(|request| request.is_named && job.is_empty());
        let roots: Vec<_> = named.map(|request| request.pid).collect();
        errors.retain(|(_, error)| job.is_empty() || !error.is_exit());
        let mut outcomes = Vec::new();
        let mut has_root_exited = false;
        for (request, outcome) in self.read_all(requests, deadline) {
            let has_exited = matches!(outcome, Ok(Outcome { shortfall: Some(Error::ExitedInWatch), .. }));
            if request.is_named {
                has_root_exited = job.is_empty() && (has_exited || outcome.as_ref().is_err_and(Error::is_exit));
            }
            match outcome {
                // In a job that lives on, a process that ends is only turnover.
                Ok(_) if has_exited && !has_root_exited => {}
                Ok(outcome) => outcomes.push(outcome),
                Err(error) if error.is_exit() && !roots.contains(&request.pid) => {}
                Err(error) => errors.push((request.pid, error)),
            }
        }
        departed::join(&mut outcomes);
        peers::join(&mut outcomes, &roots, deadline);
        failures.extend(errors.iter().map(|(pid, error)| failure(*pid, error)));
        outcomes
    }

    fn requests_by(&self, targets: Vec<Target>, deadline: Instant) -> (Vec<Request>, Vec<(u32, Error)>) {
        let (dumper, ids) = (self.clone(), Vec::from_iter(targets.iter().map(|target| target.id)));
        let find = move || {
            let mut errors = Vec::new();
            let requests = dumper.requests(&targets, &mut errors);
            errors.extend(Shortage::take().map(|shortage| (targets[0].id, Error::Short(shortage))));
            (requests, errors)
        };
        let timed_out = |id| (id, self.lateness());
        deadline::by(deadline, find).unwrap_or_else(|| (Vec::new(), ids.into_iter().map(timed_out).collect()))
    }

    fn lateness(&self) -> Error {
        if sys::signals::asked_to_finish() { Error::Abandoned } else { Error::TimedOut(self.0.options.timeout) }
    }

    /// One for each process, with descendants after their ancestors.
    fn requests(&self, targets: &[Target], errors: &mut Vec<(u32, Error)>) -> Vec<Request> {
        let mut requests = Vec::<Request>::new();
        for Target { id, threads } in targets.iter().cloned() {
            let pid = match liveness::owner_of(id) {
                Ok(pid) => pid,
                Err(error) => {
                    errors.push((id, error));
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
        let mut outcomes: Vec<_> = requests.iter().map(|_| None).collect();
        // What is read by then can still be named and reported in time.
        let wind_up = deadline - options.timeout / 4;
        // And joined with the others, even if one never answers.
        let mut deadline = deadline - options.timeout / 8;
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
                    let read = std::panic::AssertUnwindSafe(|| read::process(&shared, pid, &threads, wind_up));
                    let outcome = std::panic::catch_unwind(read).unwrap_or(Err(Error::Bug));
                    let _ = sender.send((index, with_shortage(outcome)));
                };
                match std::thread::Builder::new().name("reader".into()).spawn(read) {
                    Ok(_) => running += 1,
                    Err(error) => outcomes[index] = Some(Err(Error::Other(error))),
                }
            }
            deadline = deadline::hastened(deadline);
            match receiver.recv_timeout(PATIENCE.min(deadline.saturating_duration_since(Instant::now()))) {
                Ok((index, outcome)) => (outcomes[index], running) = (Some(outcome), running - 1),
                Err(_) => room = MOST_AT_ONCE.min(room + 1),
            }
        }
        requests.into_iter().zip(outcomes.into_iter().map(|it| it.unwrap_or_else(|| Err(self.lateness())))).collect()
    }
}

/// A file that could not be opened is easily taken for a thread or a process that has exited.
fn with_shortage(outcome: Result<Outcome, Error>) -> Result<Outcome, Error> {
    let Some(error) = Shortage::take().map(Error::Short) else { return outcome };
    match outcome {
        Ok(outcome) => Ok(Outcome { shortfall: Some(error), ..outcome }),
        Err(_) => Err(error),
    }
}

fn unread_threads(process: &Process) -> Option<Error> {
    let mut unread =
        process.threads.iter().filter(|thread| thread.frames.is_empty()).filter_map(|thread| match &thread.end {
            End::Stopped(reason) if !reader::STACKLESS.contains(&reason.as_str()) => Some((thread.tid, reason)),
            _ => None,
        });
    let (tid, reason) = unread.next()?;
    Some(Error::NoStack { tid, others: unread.count(), reason: reason.clone() })
}

fn failure(pid: u32, error: &Error) -> Failure {
    Failure { host: sys::host::name(), pid: Some(pid), reason: error.to_string() }
}
