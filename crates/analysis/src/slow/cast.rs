//! The sampled threads: what each spends its time in, and how they are related.

use facts::Meaning;
use model::Name;
use model::profile::{Awaiting, Gauge, Location, Process, Profile, StackId, ThreadId};
use rustc_hash::FxHashMap;

use super::states::{Meanings, State, States};

/// A thread that has something in hand for less of its time only stands by.
pub const ENGAGED: f64 = 0.01;
const DEEPEST_TREE: usize = 32;
/// What is assumed of files that were sampled at different rates.
const USUAL_PERIOD: f64 = 0.01;

/// Some time in one stack of one thread.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub thread: ThreadId,
    pub stack: StackId,
    pub weight: f64,
}

#[derive(Clone, Default)]
pub struct Member {
    /// Their weights are shares of `seconds`.
    pub parts: Vec<Part>,
    pub seconds: f64,
    shares: [f64; State::COUNT],
    /// The shares in which it wanted a processor, and in which it wanted one in vain, whatever it wanted it for.
    pub awake: f64,
    pub queueing: f64,
    pub post: Option<Meaning>,
    /// It was seen to run or to wake.
    pub is_lively: bool,
    /// How many of its waits were ended by someone unknown, and who had run just before how many of those.
    pub anonymous_wakes: f64,
    pub wakers: FxHashMap<ThreadId, f64>,
}

impl Member {
    pub fn share(&self, state: State) -> f64 {
        self.shares[state as usize]
    }

    pub fn work(&self) -> f64 {
        self.shares[..State::Sleeps as usize].iter().sum()
    }

    pub fn is_programs(&self) -> bool {
        self.seconds > 0.0 && !matches!(self.post, Some(Meaning::Housekeeping | Meaning::Helper))
    }

    pub fn is_engaged(&self) -> bool {
        self.is_programs() && self.is_lively && self.work() >= ENGAGED
    }
}

pub struct Cast<'a> {
    pub profile: &'a Profile,
    pub states: States,
    pub labels: Vec<Name>,
    /// In seconds, both.
    pub span: f64,
    pub period: f64,
    members: Vec<Member>,
    /// By process: the threads that have time, the children, and the gauges.
    pub threads: Vec<Vec<ThreadId>>,
    pub children: Vec<Vec<usize>>,
    pub gauges: Vec<Vec<&'a Gauge>>,
    pub roots: Vec<usize>,
    by_tid: FxHashMap<(&'a str, u32), ThreadId>,
    by_pid: FxHashMap<(&'a str, u32), usize>,
}

impl<'a> Cast<'a> {
    pub fn new(profile: &'a Profile, meanings: Meanings, seconds_per_weight: f64) -> Self {
        let states = States::new(&profile.stacks, meanings);
        let processes = profile.processes.len();
        let mut cast = Self {
            members: members(profile, &states, seconds_per_weight),
            labels: profile.labels(),
            span: profile.span_us() as f64 / 1e6,
            period: profile.measure.period_ns.map_or(USUAL_PERIOD, |period| period.max(1000) as f64 / 1e9),
            threads: vec![Vec::new(); processes],
            children: vec![Vec::new(); processes],
            gauges: vec![Vec::new(); processes],
            roots: Vec::new(),
            by_tid: FxHashMap::default(),
            by_pid: FxHashMap::default(),
            profile,
            states,
        };
        cast.relate();
        profile.gauges.iter().for_each(|gauge| cast.add_gauge(gauge));
        cast
    }

    fn relate(&mut self) {
        let profile = self.profile;
        for id in (0..self.members.len() as u32).map(ThreadId).filter(|id| self.members[id.0 as usize].seconds > 0.0) {
            let thread = profile.thread(id);
            self.threads[thread.process.0 as usize].push(id);
            self.by_tid.insert((&profile.process_of(id).host, thread.tid), id);
        }
        let sampled = || profile.processes.iter().enumerate().filter(|(index, _)| !self.threads[*index].is_empty());
        self.by_pid = sampled().map(|(index, process)| ((&*process.host, process.pid), index)).collect();
        for (index, process) in sampled() {
            match self.by_pid.get(&(&*process.host, process.parent)).filter(|_| process.parent != process.pid) {
                Some(&parent) => self.children[parent].push(index),
                None => self.roots.push(index),
            }
        }
    }

    fn add_gauge(&mut self, gauge: &'a Gauge) {
        let Some(process) = self.profile.processes.get(gauge.process as usize) else { return };
        self.gauges[gauge.process as usize].push(gauge);
        let thread = |tid| self.by_tid.get(&(&*process.host, tid)).copied();
        for wakes in &gauge.wakes {
            let Some(member) = thread(wakes.tid).map(|id| &mut self.members[id.0 as usize]) else { continue };
            member.is_lively |= wakes.count > 0;
            member.anonymous_wakes += f64::from(wakes.anonymous);
            for (waker, count) in wakes.after.iter().filter_map(|&(tid, count)| Some((thread(tid)?, count))) {
                *member.wakers.entry(waker).or_default() += f64::from(count);
            }
        }
    }

    pub fn member(&self, id: ThreadId) -> &Member {
        &self.members[id.0 as usize]
    }

    pub fn all(&self) -> impl Iterator<Item = ThreadId> + '_ {
        self.threads.iter().flatten().copied()
    }

    pub fn family(&self, id: ThreadId) -> usize {
        self.profile.thread(id).process.0 as usize
    }

    pub fn process(&self, id: ThreadId) -> &'a Process {
        self.profile.process_of(id)
    }

    pub fn state(&self, stack: StackId) -> State {
        self.states.of(stack).state
    }

    pub fn leaf(&self, stack: StackId) -> Option<&'a Location> {
        self.profile.stacks.split(stack).map(|(_, leaf)| self.profile.stacks.location(leaf))
    }

    pub fn awaiting(&self, stack: StackId) -> Option<&'a Awaiting> {
        self.leaf(stack)?.awaiting.as_deref()
    }

    /// The lock, queue, peer or file of a wait.
    pub fn object(&self, stack: StackId) -> Option<Name> {
        match self.states.of(stack) {
            digest if digest.state == State::Disk && digest.is_blocked => {
                self.leaf(stack)?.call_and_object().1.map(Name::from)
            }
            _ => self.awaiting(stack)?.name.clone(),
        }
    }

    pub fn thread_beside(&self, id: ThreadId, tid: u32) -> Option<ThreadId> {
        self.by_tid.get(&(&*self.process(id).host, tid)).copied()
    }

    pub fn process_beside(&self, id: ThreadId, pid: u32) -> Option<usize> {
        self.by_pid.get(&(&*self.process(id).host, pid)).copied()
    }

    pub fn is_main(&self, id: ThreadId) -> bool {
        self.profile.thread(id).tid == self.process(id).pid
    }

    /// The first thread, or what is left of a process whose first thread has exited.
    pub fn lead(&self, family: usize) -> Option<ThreadId> {
        let threads = self.threads[family].iter().copied();
        let key = |&id: &ThreadId| (self.is_main(id), self.member(id).seconds * (ENGAGED + self.member(id).work()));
        threads.max_by(|a, b| key(a).0.cmp(&key(b).0).then(key(a).1.total_cmp(&key(b).1)))
    }

    /// The process's descendants, itself included.
    pub fn tree(&self, family: usize) -> Vec<usize> {
        let (mut all, mut start) = (vec![family], 0);
        for _ in 0..DEEPEST_TREE {
            let level: Vec<_> =
                all[start..].iter().flat_map(|&at| &self.children[at]).filter(|&&it| it != family).collect();
            start = all.len();
            all.extend(level);
        }
        all
    }

    /// Whether two threads were started for the same thing, in one process or in siblings.
    pub fn are_alike(&self, one: ThreadId, other: ThreadId) -> bool {
        let (ours, theirs) = (self.process(one), self.process(other));
        match (self.is_main(one), self.is_main(other)) {
            (true, true) => (&ours.host, ours.parent, &ours.name) == (&theirs.host, theirs.parent, &theirs.name),
            (false, false) => {
                let entry = |id| &self.profile.thread(id).entry;
                self.family(one) == self.family(other) && entry(one).is_some() && entry(one) == entry(other)
            }
            _ => false,
        }
    }

    /// Whether a first thread spends its time in the function that another of its process was started for.
    pub fn runs_entry_of(&self, main: ThreadId, other: ThreadId) -> bool {
        let (stacks, entry) = (&self.profile.stacks, self.profile.thread(other).entry.as_ref());
        let is_in = |part: &Part| stacks.frames(part.stack).any(|id| Some(&stacks.location(id).name) == entry);
        self.is_main(main)
            && self.family(main) == self.family(other)
            && self.member(main).parts.first().is_some_and(is_in)
    }

    /// Three standard errors of a share, were the samples independent.
    pub fn noise(&self, share: f64) -> f64 {
        let share = share.clamp(0.0, 1.0);
        3.0 * (share * (1.0 - share) * self.period / self.span.max(self.period)).sqrt()
    }
}

fn members(profile: &Profile, states: &States, seconds_per_weight: f64) -> Vec<Member> {
    let mut members = vec![Member::default(); profile.threads.len()];
    for (thread, stack, weight) in profile.totals().filter(|total| total.2 > 0) {
        members[thread.0 as usize].parts.push(Part { thread, stack, weight: weight as f64 });
    }
    for member in &mut members {
        member.parts.sort_by(|a, b| b.weight.total_cmp(&a.weight).then(a.stack.cmp(&b.stack)));
        let total: f64 = member.parts.iter().map(|part| part.weight).sum();
        for part in &mut member.parts {
            let digest = states.of(part.stack);
            part.weight /= total;
            member.shares[digest.state as usize] += part.weight;
            member.is_lively |= !digest.is_blocked;
            member.awake += if digest.is_blocked { 0.0 } else { part.weight };
            member.queueing += if digest.is_queued { part.weight } else { 0.0 };
            member.post = member.post.or(digest.post);
        }
        member.seconds = total * seconds_per_weight;
    }
    members
}

/// The sums by key, the heaviest first, and in the order of their first terms where they tie.
pub fn summed<K: Clone + Eq + std::hash::Hash>(terms: impl IntoIterator<Item = (K, f64)>) -> Vec<(K, f64)> {
    let (mut sums, mut places) = (Vec::<(K, f64)>::new(), FxHashMap::default());
    for (key, weight) in terms {
        let place = *places.entry(key.clone()).or_insert(sums.len());
        match sums.get_mut(place) {
            Some(sum) => sum.1 += weight,
            None => sums.push((key, weight)),
        }
    }
    sums.sort_by(|a, b| b.1.total_cmp(&a.1));
    sums
}
