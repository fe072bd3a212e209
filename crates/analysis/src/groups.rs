//! Threads that are in the same place, processes that agree, and the order in which they deserve attention.

use std::cmp::Reverse;
use std::hash::{Hash, Hasher};

use facts::{ByStack, Roles};
use model::python::Gil;
use model::{Frame, Holder, Process, Routine, Thread, Via};
use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

use crate::place::{path, place};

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
struct Signatures<'r>(&'r Roles, ByStack<u64>);

impl Signatures<'_> {
    fn of(&mut self, process: &Process, thread: &Thread) -> u64 {
        let frames = || {
            // How the interpreter made a call depends on how often it has made it.
            let first_python = thread.frames.iter().position(Frame::is_python).unwrap_or(usize::MAX);
            let roles = self.0.of(process, &thread.frames);
            let frames = thread.frames.iter().enumerate();
            let frames = frames.filter(|&(index, _)| index < first_python || !roles[index].is_interpreters());
            frames.fold(0, |sum, (_, frame)| hash((sum, place(frame), frame.found_by, &frame.locals)))
        };
        let wait = thread.wait.as_ref().map(|wait| (&wait.syscall, wait.on.as_ref().map(|on| on.via)));
        let gil = thread.python.as_ref().map(|python| python.gil);
        let gpu = thread.gpu_wait.as_deref().and_then(|wait| wait.steps.last()).map(|step| &step.oldest.name);
        let frames = *self.1.get(&thread.frames, frames);
        hash((frames, thread.state, &thread.end, wait, gil, &thread.gpu_runtime, gpu))
    }
}

/// The process's threads by where they are and whom they wait for, the unusual first.
pub fn threads<'a>(process: &'a Process, roles: &Roles) -> Vec<Vec<&'a Thread>> {
    let mut signatures = Signatures(roles, ByStack::default());
    let mut groups = group_by(&process.threads, |thread| {
        let python = thread.python.as_ref().and_then(|python| python.wait.as_ref()).map(|wait| (wait.on, wait.owner));
        (
            signatures.of(process, thread),
            lock_of(thread),
            python,
            thread.managed.as_ref().and_then(|it| it.waits_for.as_ref()),
        )
    });
    let holders: FxHashSet<_> = process.threads.iter().filter_map(lock_of).flat_map(|lock| &lock.holders).collect();
    let has_own_frame =
        |thread: &Thread| thread.managed.is_some() && roles.of(process, &thread.frames).contains(&facts::Role::Own);
    let urgency = |thread: &Thread| match thread.state {
        _ if thread.gpu_runtime.is_some() => 0,
        'D' => 6,
        _ if holders.contains(&Holder::Thread(thread.tid)) => 5,
        'R' => 4,
        _ if lock_of(thread).is_some() || thread.python.as_ref().is_some_and(|p| p.gil == Some(Gil::Holds)) => 3,
        _ if thread.managed.as_ref().is_some_and(|it| it.waits_for.is_some()) => 3,
        _ if thread.tid == process.pid || has_own_frame(thread) => 2,
        _ => 1,
    };
    groups.sort_by_cached_key(|group| (Reverse(group.iter().map(|thread| urgency(thread)).max()), group.len()));
    groups
}

/// The process's routines by where they are and who made them: the program's first, and of those the unusual.
pub fn routines(process: &Process) -> Vec<Vec<&Routine>> {
    let mut places = ByStack::default();
    let mut groups = group_by(&process.routines, |it| {
        let frames = *places.get(&it.frames, || it.frames.iter().fold(0, |sum, frame| hash((sum, place(frame)))));
        (frames, &it.state, &it.end, it.created_by.as_ref().map(|frame| frame.offset))
    });
    groups.sort_by_key(|group| (group[0].is_runtimes, group.len()));
    groups
}

fn lock_of(thread: &Thread) -> Option<&model::Blocker> {
    thread.wait.as_ref()?.on.as_ref().filter(|on| matches!(on.via, Via::Mutex | Via::RwLock | Via::FileLock))
}

/// Ranks that differ from most come first. Only ranks and their workers are ever merged.
pub fn processes<'a>(all: &'a [Process], merge: bool, roles: &Roles) -> Vec<ProcessGroup<'a>> {
    let ranks: FxHashMap<_, _> = all.iter().map(|process| ((&process.host, process.pid), process.rank)).collect();
    let is_leader =
        |p: &Process| p.rank.is_some() && (!p.was_read() || ranks.get(&(&p.host, p.parent)) != Some(&p.rank));
    let mut signatures = Signatures(roles, ByStack::default());
    let groups = group_by(all.iter().enumerate(), |&(index, process)| {
        let mut threads: Vec<_> = process.threads.iter().map(|thread| signatures.of(process, thread)).collect();
        threads.sort_unstable();
        let tasks = process.python.iter().flat_map(|python| &python.tasks);
        let tasks: Vec<_> = tasks.map(|task| hash(&task.frames)).collect();
        (hash((threads, tasks, is_leader(process))), (!merge || process.rank.is_none()).then_some(index))
    });

    let paths = Paths::new(all.iter().filter(|process| is_leader(process)), roles);
    let departure = |process| is_leader(process).then(|| paths.departure(process))?;
    let group = |members: Vec<(usize, _)>| ProcessGroup {
        departure: departure(members[0].1),
        processes: members.into_iter().map(|member| member.1).collect(),
    };
    let mut groups: Vec<_> = groups.into_iter().map(group).collect();
    let odd: FxHashSet<_> = groups.iter().filter(|g| g.departure.is_some()).map(|g| g.processes[0].rank).collect();
    groups.sort_by_key(|group| !(odd.contains(&group.processes[0].rank) && group.processes.len() < paths.usual.len()));
    groups
}

/// The path that the main threads of most ranks are on.
pub struct Paths<'a, 'r> {
    roles: &'r Roles,
    /// Empty if no path has more ranks than every other.
    usual: Vec<&'a Process>,
}

impl<'a, 'r> Paths<'a, 'r> {
    pub fn new(ranks: impl IntoIterator<Item = &'a Process>, roles: &'r Roles) -> Self {
        let (mut known, none) = (ByStack::default(), model::Stack::default());
        let mut paths = group_by(ranks, |process| {
            let sum = || main_path(process, roles).iter().fold(0, |sum, frame| hash((sum, place(frame))));
            *known.get(process.threads.first().map_or(&none, |main| &main.frames), sum)
        });
        paths.sort_by_key(Vec::len);
        let usual = paths.pop().filter(|most| paths.last().is_none_or(|second| second.len() < most.len()));
        Self { roles, usual: usual.unwrap_or_default() }
    }

    pub fn departure(&self, process: &'a Process) -> Option<Departure<'a>> {
        let mut pairs = main_path(process, self.roles).into_iter().zip(main_path(self.usual.first()?, self.roles));
        let (own, usual) = pairs.find(|(own, other)| place(own) != place(other))?;
        Some(Departure { usual_ranks: self.usual.iter().filter_map(|process| process.rank).collect(), own, usual })
    }
}

/// Where the main thread is, by its Python frames if it has any.
fn main_path<'a>(process: &'a Process, roles: &Roles) -> Vec<&'a Frame> {
    let mut path = process.threads.first().map(|main| path(roles, process, &main.frames)).unwrap_or_default();
    if path.iter().any(|frame| frame.is_python()) {
        path.retain(|frame| frame.is_python());
    }
    path
}
