//! Threads that are in the same place, processes that agree, and the order in which they deserve attention.

use std::cmp::Reverse;
use std::hash::{Hash, Hasher};

use model::python::Gil;
use model::{Frame, Holder, Process, Thread, Via};
use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

/// Processes whose threads are all in the same places. The first stands for the others.
pub struct ProcessGroup<'a> {
    pub processes: Vec<&'a Process>,
    pub departure: Option<Departure<'a>>,
}

/// Where a rank's main thread leaves the path that most ranks are on.
pub struct Departure<'a> {
    pub usual_ranks: Vec<u32>,
    /// The outermost frames that differ, of this rank and of the others.
    pub own: &'a Frame,
    pub usual: &'a Frame,
}

/// What two frames share if they are the same place in two processes.
pub fn place(frame: &Frame) -> impl Hash + Eq {
    (&frame.function, &frame.module, &frame.file, frame.line, frame.offset.filter(|_| frame.line.is_none()))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = FxHasher::default();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Sorts items into groups, in order of first appearance.
pub fn group_by<T, K: Hash + Eq>(items: impl IntoIterator<Item = T>, mut key: impl FnMut(&T) -> K) -> Vec<Vec<T>> {
    let (mut groups, mut index) = (Vec::<Vec<T>>::new(), FxHashMap::default());
    for item in items {
        let at = *index.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(at + 1), Vec::new);
        groups[at].push(item);
    }
    groups
}

/// Hashes each shared stack once.
#[derive(Default)]
struct Signatures(FxHashMap<*const Frame, u64>);

impl Signatures {
    fn of(&mut self, thread: &Thread) -> u64 {
        let frames = || {
            // How the interpreter made a call depends on how often it has made it.
            let first_python = thread.frames.iter().position(Frame::is_python).unwrap_or(usize::MAX);
            let matters = |&(index, frame): &(usize, &Frame)| {
                index < first_python || !(frame.module.starts_with("python") || frame.module.starts_with("libpython"))
            };
            let frames = thread.frames.iter().enumerate().filter(matters);
            frames.fold(0, |sum, (_, frame)| hash((sum, place(frame), frame.found_by, &frame.locals)))
        };
        let wait = thread.wait.as_ref().map(|wait| (&wait.syscall, wait.on.as_ref().map(|on| on.via)));
        let gil = thread.python.as_ref().map(|python| python.gil);
        let gpu = thread.gpu_wait.as_ref().and_then(|wait| wait.steps.last()).map(|step| &step.oldest.name);
        let frames = *self.0.entry(thread.frames.as_ptr()).or_insert_with(frames);
        hash((frames, thread.state, &thread.end, wait, gil, &thread.gpu_runtime, gpu))
    }
}

/// The process's threads by where they are and whom they wait for, the unusual first.
pub fn threads(process: &Process) -> Vec<Vec<&Thread>> {
    let mut signatures = Signatures::default();
    let mut groups = group_by(&process.threads, |thread| {
        let python = thread.python.as_ref().and_then(|python| python.wait.as_ref()).map(|wait| (wait.on, wait.owner));
        (signatures.of(thread), lock_of(thread), python)
    });
    let holders: FxHashSet<_> = process.threads.iter().filter_map(lock_of).flat_map(|lock| &lock.holders).collect();
    let urgency = |thread: &Thread| match thread.state {
        _ if thread.gpu_runtime.is_some() => 0,
        'D' => 6,
        _ if holders.contains(&Holder::Thread(thread.tid)) => 5,
        'R' => 4,
        _ if lock_of(thread).is_some() || thread.python.as_ref().is_some_and(|p| p.gil == Some(Gil::Holds)) => 3,
        _ if thread.tid == process.pid => 2,
        _ => 1,
    };
    groups.sort_by_cached_key(|group| (Reverse(group.iter().map(|thread| urgency(thread)).max()), group.len()));
    groups
}

fn lock_of(thread: &Thread) -> Option<&model::Blocker> {
    thread.wait.as_ref()?.on.as_ref().filter(|on| matches!(on.via, Via::Mutex | Via::RwLock | Via::FileLock))
}

/// Ranks that differ from most come first. Only ranks and their workers are ever merged.
pub fn processes(all: &[Process], merge: bool) -> Vec<ProcessGroup<'_>> {
    let ranks: FxHashMap<_, _> = all.iter().map(|process| ((&process.host, process.pid), process.rank)).collect();
    let is_leader = |p: &Process| p.rank.is_some() && ranks.get(&(&p.host, p.parent)) != Some(&p.rank);
    let mut signatures = Signatures::default();
    let groups = group_by(all.iter().enumerate(), |&(index, process)| {
        let mut threads: Vec<_> = process.threads.iter().map(|thread| signatures.of(thread)).collect();
        threads.sort_unstable();
        let tasks = process.python.iter().flat_map(|python| &python.tasks);
        let tasks: Vec<_> = tasks.map(|task| hash(&task.frames)).collect();
        (hash((threads, tasks, is_leader(process))), (!merge || process.rank.is_none()).then_some(index))
    });

    let paths = group_by(all.iter().filter(|process| is_leader(process)), |process| {
        path(process).iter().fold(0, |sum, frame| hash((sum, place(frame))))
    });
    let largest = paths.iter().map(Vec::len).max().unwrap_or(0);
    let mut majorities = paths.iter().filter(|group| group.len() == largest);
    let usual = majorities.next().filter(|_| majorities.next().is_none());
    let departure = |process| {
        let usual = usual.filter(|_| is_leader(process))?;
        let mut pairs = path(process).into_iter().zip(path(usual[0]));
        let (own, other) = pairs.find(|(own, other)| place(own) != place(other))?;
        Some(Departure { usual_ranks: usual.iter().filter_map(|process| process.rank).collect(), own, usual: other })
    };
    let group = |members: Vec<(usize, _)>| ProcessGroup {
        departure: departure(members[0].1),
        processes: members.into_iter().map(|member| member.1).collect(),
    };
    let mut groups: Vec<_> = groups.into_iter().map(group).collect();
    let odd: FxHashSet<_> = groups.iter().filter(|g| g.departure.is_some()).map(|g| g.processes[0].rank).collect();
    groups.sort_by_key(|group| !(odd.contains(&group.processes[0].rank) && group.processes.len() < largest));
    groups
}

/// The main thread's frames, outermost first: Python's if it has any, and none inside a wait that spins.
fn path(process: &Process) -> Vec<&Frame> {
    let Some(main) = process.threads.first() else { return Vec::new() };
    let has_python = main.frames.iter().any(Frame::is_python);
    let mut path: Vec<_> = main.frames.iter().rev().filter(|frame| frame.is_python() == has_python).collect();
    if let Some(call) = path.iter().position(|frame| mpi_call(frame).is_some()) {
        path.truncate(call + 1);
    }
    path
}

/// The name of the MPI function that the frame is, as the standard spells it.
pub fn mpi_call(frame: &Frame) -> Option<&str> {
    let name = frame.function.as_deref()?;
    Some(name.strip_prefix('P').unwrap_or(name)).filter(|name| name.starts_with("MPI_"))
}
