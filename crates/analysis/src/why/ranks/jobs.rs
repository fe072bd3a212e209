//! Which processes are one rank, and which ranks are one job.

use std::collections::BTreeMap;

use facts::Id;
use model::Process;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::groups::group_by;
use crate::why::graph::Graph;

/// A job with more ranks is not believed.
const LARGEST: u32 = 1 << 20;

pub struct Rank {
    pub number: u32,
    /// Its processes, the outermost first. A worker inherits its parent's rank.
    pub families: Vec<usize>,
    /// The one that has joined the job, or else the outermost.
    pub home: usize,
    /// That process's main thread.
    pub principal: Id,
    /// The node that waits for other ranks: a thread, or the rank's queue.
    pub waiter: Option<Id>,
    /// Who has to go on for the rank to call anything more.
    pub caller: Id,
    /// The probe shows its device to be held up by work that is no collective.
    pub is_device_busy: bool,
}

pub struct Job {
    pub size: u32,
    pub ranks: BTreeMap<u32, Rank>,
    /// A rank that was not read does not run anywhere.
    pub is_whole: bool,
    /// A launcher has a child that has exited.
    pub has_lost_child: bool,
}

type Places<'a> = FxHashMap<(&'a str, u32), usize>;

pub fn find(graph: &Graph) -> Vec<Job> {
    let processes = &graph.snapshot.processes;
    let read = processes.iter().enumerate().filter(|(_, process)| process.was_read());
    let places: Places = read.map(|(at, process)| ((&*process.host, process.pid), at)).collect();
    let parent = |at: usize| places.get(&(&*processes[at].host, processes[at].parent)).copied();
    // A snapshot may tell of a loop of parents, or of a chain without end.
    let ancestors = |at: usize| {
        let same_rank = move |&child: &usize| parent(child).filter(|&up| processes[up].rank == processes[at].rank);
        std::iter::successors(Some(at), same_rank).take(64)
    };
    let ranked = (0..processes.len()).filter(|&at| processes[at].rank.is_some() && !processes[at].threads.is_empty());
    let rank = |mut families: Vec<usize>| {
        families.sort_by_cached_key(|&at| ancestors(at).count());
        let home = families.iter().copied().find(|&at| graph.families[at].has_joined).unwrap_or(families[0]);
        let principal = graph.principal(graph.families[home].threads.start);
        let number = processes[home].rank.unwrap_or(0);
        Rank { number, families, home, principal, waiter: None, caller: principal, is_device_busy: false }
    };
    let ranks = group_by(ranked, |&at| ancestors(at).last()).into_iter().map(rank).collect();
    split(graph, ranks).into_iter().map(|ranks| job(graph, ranks, &parent)).collect()
}

/// Ranks are one job unless two bear one number, or they disagree on its size. The launchers' own names for it are
/// not always spelt alike on every host, so they serve only to tell jobs apart.
fn split(graph: &Graph, ranks: Vec<Rank>) -> Vec<Vec<Rank>> {
    let process = |rank: &Rank| &graph.snapshot.processes[rank.home];
    let leader = |rank: &Rank| &graph.snapshot.processes[rank.families[0]];
    let is_one = |ranks: &[Rank]| {
        let (mut numbers, mut sizes) = (FxHashSet::default(), ranks.iter().filter_map(|rank| process(rank).world_size));
        let size = sizes.find(|_| process(&ranks[0]).was_read());
        ranks.iter().all(|rank| numbers.insert(rank.number)) && size.is_none_or(|size| sizes.all(|it| it == size))
    };
    let by_key = |ranks| group_by(ranks, |rank: &Rank| (graph.families[rank.home].job, process(rank).world_size));
    let by_launcher = |ranks| group_by(ranks, |rank: &Rank| (&leader(rank).host, leader(rank).parent));
    let by_turn = |ranks| {
        let mut seen = FxHashMap::<u32, usize>::default();
        group_by(ranks, |rank: &Rank| *seen.entry(rank.number).and_modify(|turn| *turn += 1).or_default())
    };
    let ways: [&dyn Fn(Vec<Rank>) -> Vec<Vec<Rank>>; 3] = [&by_key, &by_launcher, &by_turn];
    let all = Vec::from_iter((!ranks.is_empty()).then_some(ranks));
    ways.iter().fold(all, |jobs, way| {
        jobs.into_iter().flat_map(|job| if is_one(&job) { vec![job] } else { way(job) }).collect()
    })
}

fn job(graph: &Graph, ranks: Vec<Rank>, parent: &dyn Fn(usize) -> Option<usize>) -> Job {
    let processes = &graph.snapshot.processes;
    let stated = ranks.iter().filter_map(|rank| processes[rank.home].world_size).max();
    let highest = ranks.iter().map(|rank| rank.number.saturating_add(1)).max();
    // Where no rank states the size, one that is not listed cannot be missed.
    let size = stated.map_or(ranks.len() as u32, |stated| stated.max(highest.unwrap_or(0))).min(LARGEST);

    let launched = group_by(&ranks, |rank| parent(rank.families[0]));
    let launchers: Option<Vec<&Process>> =
        launched.iter().map(|it| Some(&processes[parent(it[0].families[0])?])).collect();
    let is_read = |pid: &u32, host: &str| processes.iter().any(|it| it.pid == *pid && it.host == host);
    let missing = (size as usize).saturating_sub(ranks.len());
    // `dump --save` may have been given a launcher and only some of its children.
    let launchers = launchers.filter(|all| {
        missing > 0 && all.len() == 1 && all[0].children.iter().flatten().all(|pid| is_read(pid, &all[0].host))
    });
    let exited: usize = launchers.iter().flatten().map(|launcher| launcher.exited_children.len()).sum();
    // Hosts get equal shares of the ranks, so a whole host that was not read would leave more of them missing.
    let is_local =
        ranks.iter().all(|rank| graph.families[rank.home].is_job_local) || missing < ranks.len() || missing <= exited;
    Job {
        is_whole: launchers.is_some() && is_local && graph.snapshot.failures.is_empty(),
        has_lost_child: exited > 0,
        ranks: ranks.into_iter().map(|rank| (rank.number, rank)).collect(),
        size,
    }
}
